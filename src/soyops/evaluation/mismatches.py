"""Signs that results score low for the way they were saved, and not for what the detector found."""

from collections.abc import Sequence

import numpy as np

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.evaluation.matching import MIN_IOU

_BEST_PER_PHOTO = 10
_PHOTOS_TRACED = 12  # each is compared with all the labels
_CLOSE_IOU = 0.6  # among all the photos' labels, a looser fit comes by chance
_CUT_SCORE = 0.1


def find_mismatches(
    classes: Sequence[str], photos: Sequence[str], truths: Sequence[Boxes], detections: Sequence[Boxes]
) -> dict[str, str]:
    """A message for each kind of doubt. The evidence is where the strongest detections lie."""
    best = [_strongest(boxes) for boxes in detections]
    pairs = [_class_pairs(found, truth) for found, truth in zip(best, truths, strict=True)]
    on_labels = sum(map(len, pairs)) / sum(map(len, best)) if any(best) else 1
    doubts = {
        "image_ids": _other_photos(photos, truths, best, [len(matched) for matched in pairs]),
        "class_ids": _other_classes(classes, np.concatenate(pairs)) if on_labels > 0.2 else None,
        "cut_results": _cut(np.concatenate([boxes.scores for boxes in detections])),
    }
    if not doubts["image_ids"] and on_labels < 0.05:
        doubts["no_overlap"] = (
            "Hardly any detection lies on a label. Check that the results use the annotations' image ids, and that "
            "each bbox is x, y, width and height, in pixels of the full-size photo."
        )
    return {kind: message for kind, message in doubts.items() if message}


def _strongest(boxes: Boxes) -> Boxes:
    boxes = boxes[np.argsort(-boxes.scores, kind="stable")[:_BEST_PER_PHOTO]]
    return boxes[boxes.scores >= boxes.scores.max(initial=0) / 2]


def _class_pairs(found: Boxes, truth: Boxes) -> np.ndarray:
    """For each detection that lies on a label of any class: its own class, and the label's."""
    truth = truth[~truth.ignore]
    if not (found and truth):
        return np.empty((0, 2), np.int64)
    iou = pairwise_iou(found, truth)
    return np.column_stack([found.class_ids, truth.class_ids[iou.argmax(axis=1)]])[iou.max(axis=1) >= MIN_IOU]


def _other_photos(photos: Sequence[str], truths: Sequence[Boxes], best: list[Boxes], hits: list[int]) -> str | None:
    labels, owners = Boxes.join(truths), np.repeat(np.arange(len(truths)), [len(boxes) for boxes in truths])
    labels, owners = labels[~labels.ignore], owners[~labels.ignore]
    astray = [place for place, found in enumerate(best) if found and hits[place] <= len(found) / 3]
    # One box fits some other photo by chance, so it counts only where most photos are astray.
    least = 1 if len(astray) > sum(map(bool, best)) / 2 else 3
    traced = [place for place in astray if len(best[place]) >= least]
    traced = traced[:: len(traced) // _PHOTOS_TRACED + 1]
    moved = []
    for place in traced:
        fits = np.zeros(len(truths))
        for row in range(len(best[place])):
            fits[owners[pairwise_iou(best[place][row : row + 1], labels)[0] >= _CLOSE_IOU]] += 1
        if fits.max() >= max(least, 0.6 * len(best[place])):
            moved.append((photos[place], photos[int(fits.argmax())]))
    if len(moved) < max(min(least, 2), len(traced) / 2):
        return None
    return (
        f"The image ids seem shifted or mixed up: the detections given for {moved[0][0]} lie on the labels of "
        f"{moved[0][1]}. The scores are then too low. Give each result the id that its photo has in the annotations."
    )


def _other_classes(classes: Sequence[str], pairs: np.ndarray) -> str | None:
    """A weak class is mistaken for another at times. With a wrong id it stands in for the other, nearly always."""
    table = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(table, tuple(pairs.T), 1)
    least = 5 if table.trace() else 1
    stands_in = (table >= least) & (table > 0.6 * table.sum(axis=1, keepdims=True)) & (table > 0.6 * table.sum(axis=0))
    swaps = [f"{classes[said]} lies on {classes[true]}" for said, true in np.argwhere(stands_in) if said != true]
    if not swaps:
        return None
    return (
        f"The class ids seem shifted or mixed up: what the results call {', and '.join(swaps[:3])}. "
        "The scores are then too low. Give each result the category id that its class has in the annotations."
    )


def _cut(scores: np.ndarray) -> str | None:
    if len(np.unique(scores)) < 20 or scores.min() < _CUT_SCORE:
        return None
    return (
        f"No result scores under {scores.min():.2f}, so they seem cut at a threshold, and mAP may be too low. "
        "Save the detections again down to a score of 0.005."
    )
