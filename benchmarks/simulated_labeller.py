"""A person at the labelling page who knows the true labels, and counts every click and key.

A drag is two clicks, one for each corner. Saving a photo is one, and so is choosing another class.
"""

import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from safetensors.numpy import load_file, save_file

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.core.outlines import Points
from soyops.data.dataset import Photo
from soyops.sam.embedding import Embedding
from soyops.sam.network import Sam
from soyops.sam.outlining import outline_prompt, sizes_of
from soyops.sam.prompts import Click, Prompt
from soyops.sam.similar import EXAMPLES_TO_START, Example, Features, find_similar
from soyops.sam.windows import whole

_AIM = 0.1  # a click or a rough box's edge misses by up to this share of the object's size
_GRID = 64


def embedding_of(sam: Sam, photo: Photo, cache: Path) -> Embedding:
    file, window = cache / f"{photo.sha256}.safetensors", whole(photo.size_wh)
    if not file.exists():
        made = sam.embed(photo.path, window)
        cache.mkdir(parents=True, exist_ok=True)
        arrays = enumerate([made.pixels, *made.maps])
        save_file({str(place): np.ascontiguousarray(array) for place, array in arrays}, file)
    pixels, *maps = (array for _, array in sorted(load_file(file).items()))
    return Embedding(window, pixels, maps)


@dataclass
class Labeller:
    """Without `sam`, the person draws boxes. A box is left alone once its IoU with the true one is `least_iou`."""

    sam: Sam | None
    cache: Path
    least_iou: float
    finds_similar: bool = False
    clicks: Counter[str] = field(default_factory=Counter)  # by what they were for
    first_clicks: list[bool] = field(default_factory=list)  # whether each was right
    _examples: list[Example] = field(default_factory=list)
    _class_id: int = 0

    def label(self, photo: Photo, proposed: Boxes | None = None) -> Boxes:
        """The labels that the person saves. `proposed` are a model's boxes."""
        truth = photo.boxes[~photo.boxes.ignore]
        embedding = embedding_of(self.sam, photo, self.cache) if self.sam else None
        labels, missing = self._check(proposed or Boxes(), truth)
        may_search = self.finds_similar and proposed is None
        while missing:
            known = Boxes.join([labels, *(one.boxes for one in self._examples)])
            is_known = np.isin(missing.class_ids, known.class_ids)
            if self.sam and embedding and may_search and len(known) >= EXAMPLES_TO_START and is_known.all():
                found, missing = self._search(find_similar(self.sam, embedding, labels, self._examples), missing)
                labels, may_search = Boxes.join([labels, found]), False
                continue
            # Class by class, except that a search first needs an example of each.
            missing = missing[np.lexsort([missing.class_ids != self._class_id, is_known & may_search])]
            one, missing = missing[:1], missing[1:]
            self._choose_class(int(one.class_ids[0]))
            added = self._click(self.sam, embedding, one, labels, known) if self.sam and embedding else self._draw(one)
            labels = Boxes.join([labels, added.replace(class_ids=one.class_ids)])
        self.clicks["save"] += 1
        if embedding:
            self._examples.append(Example(Features.of(embedding), labels))
        return labels

    def _search(self, found: Boxes, missing: Boxes) -> tuple[Boxes, Boxes]:
        self.clicks["find similar"] += 1
        if 2 * (pairwise_iou(found, missing) >= self.least_iou).any(axis=1).sum() < len(found):
            self.clicks["undo"] += 1  # since most are wrong
            return Boxes(), missing
        return self._check(found, missing)

    def _check(self, proposed: Boxes, missing: Boxes) -> tuple[Boxes, Boxes]:
        """Deletes the wrong boxes and mends the wrong classes. Returns those that stay, and what is still missing."""
        overlaps, pairs = pairwise_iou(proposed, missing), {}
        while overlaps.max(initial=0) >= self.least_iou:
            row, column = np.unravel_index(overlaps.argmax(), overlaps.shape)
            pairs[row] = column
            overlaps[row] = overlaps[:, column] = 0
        rows, columns = np.array(list(pairs), int), np.array(list(pairs.values()), int)
        # Among the click tools, a right click deletes. Without them, it takes a click and a key.
        self.clicks["delete"] += (len(proposed) - len(rows)) * (1 if self.sam else 2)
        if len(wrong := missing.class_ids[columns][proposed.class_ids[rows] != missing.class_ids[columns]]):
            self.clicks["class"] += 2 * len(wrong) + 1  # the last is to let go of the selection
            self._class_id = int(wrong[-1])
        kept = proposed[rows].replace(class_ids=missing.class_ids[columns], scores=None)
        return kept, missing[np.setdiff1d(np.arange(len(missing)), columns)]

    def _choose_class(self, class_id: int) -> None:
        self.clicks["class"] += class_id != self._class_id
        self._class_id = class_id

    def _draw(self, one: Boxes) -> Boxes:
        self.clicks["box"] += 2
        return one.replace(outlines=None)

    def _click(self, sam: Sam, embedding: Embedding, one: Boxes, labels: Boxes, known: Boxes) -> Boxes:
        """A click, then a rough box, and at last Undo, which leaves that box as it was drawn."""
        aim = random.Random(str(one.xyxy)).uniform
        point = _middle(one) + one.sizes_wh[0] * [aim(-_AIM, _AIM) for _ in "xy"] / 2
        clicked = Boxes()
        if not _holds(labels, point):  # or the click would select that object
            self.clicks["click"] += 1
            usual = sizes_of(known[known.class_ids == one.class_ids[0]]).tolist()
            clicked = outline_prompt(sam, embedding, Prompt(clicks=[Click(xy=tuple(point))]), usual)
            self.first_clicks.append(self._fits(clicked, one))
            if self.first_clicks[-1]:
                return clicked
        rough = one.xyxy[0] + np.tile(one.sizes_wh[0], 2) * [aim(-_AIM, _AIM) for _ in range(4)]
        rough = (rough.reshape(2, 2).clip(embedding.window[:2], embedding.window[2:])).ravel()
        self.clicks["box"] += 2
        boxed = outline_prompt(sam, embedding, Prompt(box=tuple(rough)))
        self.clicks["delete"] += bool(clicked) and not _holds(boxed, point)  # otherwise it takes the other's place
        if self._fits(boxed, one):
            return boxed
        self.clicks["undo"] += bool(boxed)
        return Boxes(rough, one.class_ids)

    def _fits(self, found: Boxes, true: Boxes) -> bool:
        return bool(pairwise_iou(found, true).max(initial=0) >= self.least_iou)


def _middle(one: Boxes) -> Points:
    """The place deepest inside its outline, or else the middle of its box."""
    if not one.all_outlines.present[0]:
        return one.xyxy[0].reshape(2, 2).mean(axis=0)
    mask = np.pad(one.all_outlines.masks(one.xyxy, (_GRID, _GRID))[0], 1).astype(np.uint8)
    row, column = divmod(int(cv2.distanceTransform(mask, cv2.DIST_L2, 3).argmax()), _GRID + 2)
    return one.xyxy[0, :2] + one.sizes_wh[0] * (column - 0.5, row - 0.5) / _GRID


def _holds(boxes: Boxes, point: Points) -> bool:
    in_outline = boxes.all_outlines.masks([*(point - 0.5), *(point + 0.5)], (1, 1))[:, 0, 0]
    in_box = ((boxes.xyxy[:, :2] <= point) & (point <= boxes.xyxy[:, 2:])).all(axis=1)
    return bool(np.where(boxes.all_outlines.present, in_outline, in_box).any())
