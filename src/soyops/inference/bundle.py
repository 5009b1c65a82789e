"""A bundle: the folder that is gated, registered and served."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError

from soyops.core.errors import InputError
from soyops.core.files import file_sha256, write_atomically
from soyops.core.schema import Frozen, describe_invalid, require_known_format
from soyops.inference.conventions import Conventions
from soyops.inference.count_errors import HeldOutCounts
from soyops.inference.drift import Reference
from soyops.inference.learned import Learned
from soyops.inference.processing import Processing

FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"
ONNX_FILE = "model.onnx"
WEIGHTS_FILE = "weights.safetensors"
PROBE_FILE = "probe.safetensors"
LEARNED_FILE = "learned.json"
INT8_FILE = "model.int8.onnx"
INT8_PROBE_FILE = "probe.int8.safetensors"
APPEARANCE_FILE = "appearance.safetensors"
INT8_APPEARANCE_FILE = "appearance.int8.safetensors"

Precision = Literal["fp32", "bf16", "int8"]


class Lineage(Frozen):
    """An imported model has no steps and no settings, and its data is what its thresholds were chosen on."""

    data_hash: str
    code_version: str
    seed: int
    steps: int
    settings: dict[str, Any]  # in the shape of soyops.yaml; they rebuild the model
    parent: str | None = None  # the hash of the bundle that training started from
    teacher: str | None = None


class Imported(Frozen):
    """A network that was trained elsewhere. Its bundle has the ONNX file as it came, and no weights to train from."""

    file: str
    conventions: Conventions

    def __str__(self) -> str:
        return f"{self.file}: {self.conventions.output}; {self.conventions.input}"


class Manifest(Frozen):
    format_version: int = FORMAT_VERSION
    arch: str
    backbone: str | None
    parameters: int
    gflops: float | None  # at 640 × 640; unknown for an imported model
    classes: tuple[str, ...]
    processing: Processing
    thresholds: dict[str, float]
    precisions: tuple[Precision, ...]  # all are gated; the last is the fastest
    lineage: Lineage
    # Format 1 has neither of these two.
    photo_size: int | None = None  # the training photos' usual longer side
    reference: Reference | None = None
    held_out_counts: HeldOutCounts | None = Field(default=None, exclude_if=lambda counts: counts is None)
    imported: Imported | None = Field(default=None, exclude_if=lambda imported: imported is None)
    # The ground that one pixel covers in a training photo of `photo_size`, where the data set records it.
    mm_per_pixel: float | None = Field(default=None, gt=0, exclude_if=lambda unknown: unknown is None)
    files: dict[str, str] = {}  # SHA-256 of each

    @property
    def content_files(self) -> tuple[str, ...]:
        quantised = (INT8_FILE, INT8_PROBE_FILE) if "int8" in self.precisions else ()
        appearances = {name: None for precision in self.precisions if (name := self.appearance_file(precision))}
        weights = () if self.imported else (WEIGHTS_FILE,)
        return ONNX_FILE, *weights, PROBE_FILE, LEARNED_FILE, *quantised, *appearances

    def appearance_file(self, precision: Precision) -> str | None:
        """Formats 1 and 2 and imported models have none. Quantising shifts the features, so INT8 has its own."""
        if self.format_version < 3 or self.imported:
            return None
        return INT8_APPEARANCE_FILE if precision == "int8" else APPEARANCE_FILE


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    sha256: str  # of the manifest, which holds the other files' hashes

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Checks every file against its hash."""
        path = folder / MANIFEST_FILE
        try:
            content = path.read_bytes()
            require_known_format(path, json.loads(content)["format_version"], FORMAT_VERSION)
            manifest = Manifest.model_validate_json(content)
        except FileNotFoundError:
            raise InputError(f"{folder} is not a bundle: it has no {MANIFEST_FILE}. Check the path.") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{path} is damaged ({cause}). Copy the bundle again.") from None
        for name in manifest.content_files:
            if not (folder / name).is_file() or file_sha256(folder / name) != manifest.files.get(name):
                raise InputError(f"{folder / name} is missing or does not match its hash. Copy the bundle again.")
        return cls(folder, manifest, hashlib.sha256(content).hexdigest())

    @classmethod
    def seal(cls, folder: Path, manifest: Manifest) -> Self:
        """Writes the manifest, with the hashes of the files that are in the folder."""
        files = {name: file_sha256(folder / name) for name in manifest.content_files}
        write_atomically(folder / MANIFEST_FILE, manifest.model_copy(update={"files": files}).model_dump_json(indent=2))
        return cls.open(folder)

    def copy_to(self, folder: Path) -> "Bundle":
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*self.manifest.content_files, MANIFEST_FILE):
            shutil.copyfile(self.folder / name, folder / name)
        return Bundle.open(folder)

    def network_and_probe(self, precision: Precision) -> tuple[Path, Path]:
        network, probe = (INT8_FILE, INT8_PROBE_FILE) if precision == "int8" else (ONNX_FILE, PROBE_FILE)
        return self.folder / network, self.folder / probe

    def require_trainable(self, purpose: str, remedy: str) -> None:
        if imported := self.manifest.imported:
            raise InputError(
                f"The model that was imported from {imported.file} cannot be {purpose}: SoyOps can run its ONNX file, "
                f"but cannot train with it. {remedy}"
            )

    @property
    def learned(self) -> Learned:
        return Learned.model_validate_json((self.folder / LEARNED_FILE).read_bytes())

    @property
    def onnx_megabytes(self) -> float:
        return (self.folder / ONNX_FILE).stat().st_size / 1e6
