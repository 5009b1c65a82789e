"""Ranking a folder's unlabelled photos by what they would add for a model's weak classes."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.files import name_within
from soyops.core.images import find_photos
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Photo
from soyops.data.grouping import assign_groups
from soyops.data.inspection import PhotoFacts
from soyops.data.store import INDEX_FILE, load_dataset
from soyops.gate.verdict import Verdict
from soyops.inference.bundle import Bundle
from soyops.inference.detector import Detector
from soyops.versioning.versions import DATA_FOLDER
from soyops.workflows.add_data import workspace_inspector
from soyops.workspace.context import Context, is_bundle_path

_ORDER_KEY = "suggested-photos.txt"
_LEAST_SHARE_OF_THRESHOLD = 0.5  # a weak class is often nearly detected
_LEAST_VALUE = 0.05  # so that photos in which nothing is seen are still spread over the groups
_NEIGHBOURS, _NEIGHBOUR_SHARE = 2, 0.3


@dataclass(frozen=True)
class Suggestion:
    path: Path
    group: str
    score: float
    likely: dict[str, float]  # about how many objects of each weak class it shows
    held_out: bool  # it would join a validation or test group, so nothing would be learned from it


@dataclass(frozen=True)
class Suggested:
    model: str
    classes: list[str]
    photos: list[Suggestion]
    unreadable: list[str]


def suggest_photos(context: Context, folder: Path, model: str | os.PathLike[str] | None) -> Suggested:
    """Also keeps the order for `suggested_order`."""
    photos, held_out, unreadable = _new_photos(context, folder)
    name, bundle, verdict = _open(context, model)
    classes = _weak_classes(verdict, bundle.manifest.classes)
    detector = Detector(bundle, parallel=True)
    likely = np.array(list(map_in_threads(lambda photo: _likely_counts(detector, photo.path, classes), photos)))
    scores = _spread_scores(photos, np.sqrt(likely).sum(axis=1) + _LEAST_VALUE)
    order = sorted(range(len(photos)), key=lambda place: (photos[place].group in held_out, -scores[place]))
    context.local_store.write(_ORDER_KEY, "\n".join(photos[place].sha256 for place in order).encode())
    suggestions = [
        Suggestion(
            photos[place].path,
            photos[place].group,
            round(float(scores[place]), 3),
            dict(zip(classes, likely[place].round(1).tolist(), strict=True)),
            photos[place].group in held_out,
        )
        for place in order
    ]
    return Suggested(name, classes, suggestions, unreadable)


def suggested_order(context: Context) -> Mapping[str, int]:
    """Each photo's place in the latest suggestion, by its hash."""
    hashes = (context.local_store.read(_ORDER_KEY) or b"").decode(errors="replace").split()
    return {sha256: place for place, sha256 in enumerate(hashes)}


def _new_photos(context: Context, folder: Path) -> tuple[list[Photo], set[str], list[str]]:
    """In the groups that they would have in the data set. Then the groups that are held out, and the bad files."""
    data = context.folder / DATA_FOLDER
    if not folder.is_dir() or not (paths := find_photos(folder)):
        raise InputError(f"{folder} is not a folder with photos in it. Check the path.")
    stored = load_dataset(data).photos if (data / INDEX_FILE).exists() else ()
    inspector, known = workspace_inspector(context.folder), {photo.sha256 for photo in stored}
    inspector.inspect([str(photo.path) for photo in stored])
    new: dict[str, Photo] = {}
    unreadable = []
    for path, facts in zip(paths, inspector.inspect(list(map(str, paths))), strict=True):
        if not isinstance(facts, PhotoFacts):
            unreadable.append(f"{path}: {facts}")
        elif facts.sha256 not in known:
            name = name_within(folder, path)
            new.setdefault(facts.sha256, Photo(facts.sha256, name, path, (facts.width, facts.height), Boxes(), ""))
    if not new:
        raise InputError(f"Every photo in {folder} is in the data set already, or unreadable. Give another folder.")
    grouped = assign_groups([*stored, *new.values()], inspector, context.settings.data)
    inspector.save()
    return grouped[len(stored) :], {one.group for one in grouped[: len(stored)] if one.split != "train"}, unreadable


def _open(context: Context, model: str | os.PathLike[str] | None) -> tuple[str, Bundle, Verdict | None]:
    """By default the newest base version, since a refused one is never the champion."""
    if model and is_bundle_path(model):
        return str(model), context.open_model(model)[0], None
    registry = context.registry
    if model:
        version = registry.resolve(str(model))
    elif bases := [one for one in registry.versions(context.model_name) if not one.field]:
        version = max(bases, key=lambda one: one.number)
    else:
        raise InputError("There is no model to rank the photos with. `soyops label DIR` offers them group by group.")
    return str(version), registry.bundle(version), version.verdict


def _weak_classes(verdict: Verdict | None, known: Sequence[str]) -> list[str]:
    """Those that the gate blocked by name, or else those behind its other refusals, or else all."""
    blocked = [rule.label for rule in verdict.rules if rule.blocks] if verdict else []
    for names in (blocked, verdict.weak_classes if verdict else []):
        if classes := [name for name in known if name in names]:
            return classes
    return list(known)


def _likely_counts(detector: Detector, path: Path, classes: Sequence[str]) -> list[float]:
    thresholds = detector.bundle.manifest.thresholds
    least = _LEAST_SHARE_OF_THRESHOLD * min(thresholds[name] for name in classes)
    found = detector(path, least, outlines=False).boxes
    shares = (found.scores[found.class_ids == detector.classes.index(name)] / thresholds[name] for name in classes)
    return [float((one[one >= _LEAST_SHARE_OF_THRESHOLD].clip(0, 1) ** 2).sum()) for one in shares]


def _spread_scores(photos: Sequence[Photo], values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each photo that is taken lowers the rest of its group, and most of all the frames next to it."""
    members, scores = defaultdict(list), np.zeros(len(photos))
    for place, photo in enumerate(photos):
        members[photo.group].append(place)
    for places in members.values():
        left = values[places]
        for turn in range(1, len(places) + 1):
            best = int(left.argmax())
            scores[places[best]] = left[best] / turn**0.5
            left[max(0, best - _NEIGHBOURS) : best + _NEIGHBOURS + 1] *= _NEIGHBOUR_SHARE
            left[best] = -np.inf
    return scores
