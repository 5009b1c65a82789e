"""From an ONNX file and a data set to a bundle."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.core.images import decode_image
from soyops.core.provenance import code_version
from soyops.core.text import some
from soyops.data.dataset import Dataset
from soyops.importing.onnx_file import OnnxFile
from soyops.importing.search import Attempt, find_conventions, processing_for
from soyops.inference import bundle as layout
from soyops.inference.bundle import Bundle, Imported, Lineage, Manifest
from soyops.inference.conventions import Tensor
from soyops.inference.learned import Learned, Seen
from soyops.inference.probe import Probe
from soyops.inference.processing import network_input
from soyops.inference.runtimes import Engine, ImportedRuntime, Session, default_engine, open_session
from soyops.training.plan import usual_mm_per_pixel, usual_photo_size
from soyops.training.thresholds import calibrate

_CHECKED_PHOTOS = 12


@dataclass(frozen=True)
class Made:
    bundle: Bundle
    checked_photos: int
    checked_ap50: float
    notes: list[str]


def make_bundle(
    path: Path, dataset: Dataset, data_hash: str, folder: Path, classes: Sequence[str] | None, image_size: int | None
) -> Made:
    """The test split is never read. `classes` and `image_size` replace what the file says."""
    file = OnnxFile.open(path)
    given, labels = file.input_format(image_size), _labels(file, classes, dataset)
    known = dataset.with_classes([name for name in dataset.classes if name in labels])
    checked = _photos_to_check(known.subset("validation"))
    if not checked.photos:
        raise InputError(
            f"{path} knows {some(labels)}, and the validation photos show {some(dataset.classes)}. "
            "Name its classes as the data set does, in the model's order, with --classes."
        )
    (onnx := folder / layout.ONNX_FILE).write_bytes(file.model.SerializeToString())
    session = _ExplainingSession(path, onnx, default_engine())
    attempt, notes = find_conventions(file, session, given, labels, checked)
    conventions, processing = attempt.conventions, processing_for(attempt.conventions)
    runtime = ImportedRuntime(session, conventions, known.classes)

    other = ImportedRuntime(_ExplainingSession(path, onnx, "onnxruntime"), conventions, known.classes)
    pixels = network_input(decode_image(_clearest(checked, attempt), processing.image_size), processing)
    probe = Probe(pixels, *other(pixels))
    if not probe.agrees_in_any_order(runtime):
        raise InputError(f"{path} gives other boxes on OpenVINO than on ONNX Runtime. Export it in 32-bit floats.")
    probe.save(folder / layout.PROBE_FILE)

    thresholds, reference, held_out_counts = calibrate(known, runtime, processing)
    learned = Learned(train=Seen(), validation=Seen.of(dataset.subset("validation").photos))
    write_atomically(folder / layout.LEARNED_FILE, learned.model_dump_json())
    manifest = Manifest(
        arch="imported",
        backbone=None,
        parameters=file.parameters,
        gflops=None,
        classes=known.classes,
        processing=processing,
        thresholds=thresholds,
        photo_size=usual_photo_size(dataset),
        mm_per_pixel=usual_mm_per_pixel(dataset),
        reference=reference,
        held_out_counts=held_out_counts,
        precisions=("fp32",),
        lineage=Lineage(data_hash=data_hash, code_version=code_version(), seed=0, steps=0, settings={}),
        imported=Imported(file=path.name, conventions=conventions),
    )
    if unjudged := [name for name in labels if name not in known.classes]:
        notes.append(f"The data set has no {some(unjudged)} to judge it on, so its answers leave that out.")
    if unknown := [name for name in dataset.classes if name not in labels]:
        notes.append(f"It does not know {some(unknown)}, which the gate will count as missed.")
    return Made(Bundle.seal(folder, manifest), len(checked.photos), attempt.ap50, notes)


def _labels(file: OnnxFile, classes: Sequence[str] | None, dataset: Dataset) -> tuple[str, ...]:
    if not (labels := tuple(classes or file.labels or ())):
        raise InputError(
            f"{file.path} does not name its classes. Give them all, in the model's order, as in "
            f"--classes {','.join(dataset.classes)}."
        )
    if repeated := [name for name, count in Counter(labels).items() if count > 1 and name in dataset.classes]:
        raise InputError(f"Two of the model's classes are called {repeated[0]}. Name each once with --classes.")
    return labels


def _photos_to_check(validation: Dataset) -> Dataset:
    """The classes take turns, so that a rare one is there too. Hashes stand in for a shuffle."""
    photos, count = sorted(validation.photos, key=lambda photo: photo.sha256), len(validation.classes)
    shown = [photo.boxes.counts(count) for photo in photos]
    showing = [[place for place, counts in enumerate(shown) if counts[class_id]] for class_id in range(count)]
    in_turn = dict.fromkeys(place for turn in itertools.zip_longest(*showing) for place in turn if place is not None)
    return Dataset(validation.classes, tuple(photos[place] for place in list(in_turn)[:_CHECKED_PHOTOS]))


def _clearest(checked: Dataset, attempt: Attempt) -> Path:
    strengths = [float((found.scores**2).sum()) for found in attempt.detections]
    return checked.photos[strengths.index(max(strengths))].path


class _ExplainingSession(Session):
    """An engine's failure on a user's file is bad input."""

    def __init__(self, path: Path, onnx: Path, engine: Engine) -> None:
        self._path, self._engine = path, engine
        with self._explained():
            self._session = open_session(onnx, engine, "fp32", parallel=True)

    def infer(self, inputs: Sequence[Tensor], any_shape: bool = False, first: int | None = None) -> list[Tensor]:
        with self._explained():
            return self._session.infer(inputs, any_shape, first)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors share no other base
            cause = " ".join(re.sub(r"(?m)^(Exception from|Check .* failed at) .*", "", str(error)).split())[-300:]
            raise InputError(
                f"{self._engine} cannot run {self._path} ({cause}). Export it with a fixed size and standard operators."
            ) from None
