"""Finding the same object in overlapping frames, given how the camera moved between them. Objects stand still."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.inference.motion import Matrix, project

# Shares of the frame's longer side.
_SWAY = 0.008  # boxes are compared with this margin, since a seedling's parallax can exceed its size
_EDGE = 0.005

_MIN_IOU = 0.3
_MIN_SHARE_TO_MATCH, _MIN_SHARE_TO_SHOW = 0.15, 0.8  # of a box that lies inside the other frame
_BEST_SHARE = 0.25  # of an object's views. Blur and compression lower scores far more often than they raise them
_PART_OF = 0.7  # of a box that lies inside another
_DOUBTFUL_WEIGHT = 0.25


class View(NamedTuple):
    """A keyframe's detections, with its near misses."""

    boxes: Boxes
    links: Mapping[int, Matrix]  # from its pixels to those of each view that it overlaps
    is_doubtful: bool = False


class Tracks(NamedTuple):
    objects: Boxes  # each as it was seen best, with its class and mean score over the track
    best_views: list[int]
    views: list[Boxes]  # their detections above the thresholds, each with its track and the track's class
    fleeting_share: float  # of the detections that no edge cuts, those that belong to no object


def carried(boxes: Boxes, matrix: Matrix) -> Boxes:
    """Into another frame, without outlines. Each is taken for an ellipse, so that it does not grow as it is turned."""
    centres, halves = (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2, boxes.sizes_wh / 2
    moved = project(centres, matrix)
    reach = np.hypot(*(project(centres + halves * axis, matrix) - moved for axis in np.eye(2)))
    return Boxes(np.hstack([moved - reach, moved + reach]), boxes.class_ids, boxes.scores, tracks=boxes.tracks)


def is_cut(boxes: Boxes, size_wh: tuple[int, int]) -> NDArray[np.bool_]:
    margin = _EDGE * max(size_wh)
    return ((boxes.xyxy[:, :2] < margin) | (boxes.xyxy[:, 2:] > np.subtract(size_wh, margin))).any(axis=1)


def track(views: Sequence[View], thresholds: NDArray[np.float64], size_wh: tuple[int, int]) -> Tracks:
    """An object counts if the best quarter of its views reach the threshold on average. Tracks are numbered from 1."""
    boxes = Boxes.join([view.boxes for view in views])
    starts = np.cumsum([0, *(len(view.boxes) for view in views)])
    view_of = np.repeat(np.arange(len(views)), np.diff(starts))
    margins = boxes.scores - thresholds[boxes.class_ids]
    members = [rows for rows in _joined(views, starts, view_of.tolist(), size_wh) if margins[rows].max() >= 0]
    cut, centrality = is_cut(boxes, size_wh), _centrality(boxes, size_wh)
    trust = np.array([_DOUBTFUL_WEIGHT if view.is_doubtful else 1 for view in views])
    # A whole view near the centre is best, and then the one that shows the most of it.
    quality = np.where(cut, boxes.areas / np.prod(size_wh), 1 + centrality * trust[view_of])
    best = np.array([rows[quality[rows].argmax()] for rows in members], np.int64)
    showing = _views_that_show(views, boxes[best], view_of[best], size_wh)
    confirmed = [
        place
        for place, (rows, shown) in enumerate(zip(members, showing, strict=True))
        if _is_confirmed(margins[rows[np.isin(view_of[rows], shown)]], trust[shown].sum())
    ]
    found_in = [set(view_of[members[place][margins[members[place]] >= 0]].tolist()) for place in confirmed]
    rivals = _rivals(views, boxes[best[confirmed]], view_of[best[confirmed]], found_in)
    counted = np.array(confirmed, np.int64)[_most_often_found(rivals, found_in)]

    weights = boxes.scores * centrality * trust[view_of] * np.where(cut, _DOUBTFUL_WEIGHT, 1)
    tracks, class_ids, scores = np.zeros(len(boxes), np.int64), boxes.class_ids.copy(), []
    for number, place in enumerate(counted, 1):
        rows = members[place]
        tracks[rows], class_ids[rows] = number, np.bincount(boxes.class_ids[rows], weights[rows]).argmax()
        scores.append(boxes.scores[rows].mean())
    tracked = boxes.replace(class_ids=class_ids, tracks=tracks)
    answered, whole = (tracks > 0) & (margins >= 0), ~cut & (margins >= 0)
    return Tracks(
        tracked[best[counted]].replace(scores=scores),
        view_of[best[counted]].tolist(),
        [tracked[start + np.flatnonzero(answered[start:end])] for start, end in pairwise(starts)],
        float((~answered[whole]).mean()) if whole.any() else 0.0,
    )


def _centrality(boxes: Boxes, size_wh: tuple[int, int]) -> NDArray[np.float64]:
    """From 1 at the centre to a half at the edge."""
    return 1 - np.abs((boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2 / size_wh - 0.5).max(axis=1).clip(0, 0.5)


def _share_inside(boxes: Boxes, size_wh: tuple[int, int]) -> NDArray[np.float64]:
    return boxes.clipped(size_wh).areas / np.maximum(boxes.areas, 1e-9)


def _pairs(ours: Boxes, theirs: Boxes, matrix: Matrix, size_wh: tuple[int, int]) -> list[tuple[float, int, int]]:
    """The strength and the rows of each pair that may be one object. Only what both frames show is compared."""
    moved, back = carried(ours, matrix), carried(theirs, np.linalg.inv(matrix))
    shares = np.minimum.outer(_share_inside(moved, size_wh), _share_inside(back, size_wh))
    margin = _SWAY * max(size_wh) * np.array([-1, -1, 1, 1])
    common = moved.clipped(size_wh), carried(back.clipped(size_wh), matrix)
    overlaps = pairwise_iou(*(one.moved_to(one.xyxy + margin) for one in common))
    rows, columns = np.nonzero((overlaps >= _MIN_IOU) & (shares >= _MIN_SHARE_TO_MATCH))
    strengths = overlaps[rows, columns] * np.sqrt(shares[rows, columns])
    return list(zip(strengths.tolist(), rows.tolist(), columns.tolist(), strict=True))


def _joined(
    views: Sequence[View], starts: NDArray[np.int64], view_of: list[int], size_wh: tuple[int, int]
) -> list[NDArray[np.int64]]:
    """The rows of each track, in order of first sight. The surest pairs join first, and a track has one box a view."""
    pairs = [
        (strength, int(starts[index]) + row, int(starts[other]) + column)
        for index, view in enumerate(views)
        for other, matrix in view.links.items()
        if other < index
        for strength, row, column in _pairs(view.boxes, views[other].boxes, matrix, size_wh)
    ]
    track_of = [{view: row} for row, view in enumerate(view_of)]
    for _, first, second in sorted(pairs, reverse=True):
        smaller, larger = sorted((track_of[first], track_of[second]), key=len)
        if smaller is not larger and larger.keys().isdisjoint(smaller):
            larger.update(smaller)
            for row in smaller.values():
                track_of[row] = larger
    return [np.array(sorted(one.values())) for one in {id(one): one for one in track_of}.values()]


def _views_that_show(
    views: Sequence[View], best: Boxes, best_views: NDArray[np.int64], size_wh: tuple[int, int]
) -> list[list[int]]:
    """For each of these boxes, the views that have its place in the picture, whether or not they found it."""
    showing = [[index] for index in best_views.tolist()]
    for index in np.unique(best_views).tolist():
        rows = np.flatnonzero(best_views == index)
        for other, matrix in views[index].links.items():
            for row in rows[_share_inside(carried(best[rows], matrix), size_wh) >= _MIN_SHARE_TO_SHOW]:
                showing[row].append(other)
    return showing


def _is_confirmed(margins: NDArray[np.float64], views: float) -> bool:
    needed = math.ceil(_BEST_SHARE * views)
    return len(margins) >= needed and bool(np.sort(margins)[-needed:].sum() >= 0)


def _rivals(
    views: Sequence[View], best: Boxes, best_views: NDArray[np.int64], found_in: Sequence[set[int]]
) -> list[set[int]]:
    """For each track, the other readings of its place, as when a clump is one box in some views and two in others.

    One lies inside the other, and they are seldom found together, which tells them from a weed under a crop plant.
    """
    rivals: list[set[int]] = [set() for _ in found_in]
    rows_in = {index: np.flatnonzero(best_views == index) for index in np.unique(best_views).tolist()}
    for index, rows in rows_in.items():
        for other, matrix in {index: np.eye(3), **views[index].links}.items():
            if (others := rows_in.get(other)) is None:
                continue
            inside = pairwise_iou(carried(best[rows], matrix), best[others].replace(ignore=np.ones(len(others))))
            for row, column in np.argwhere(inside >= _PART_OF):
                ours, theirs = found_in[part := int(rows[row])], found_in[whole := int(others[column])]
                if 2 * len(ours & theirs) <= min(len(ours), len(theirs)):
                    rivals[part].add(whole)
                    rivals[whole].add(part)
    return rivals


def _most_often_found(rivals: Sequence[set[int]], found_in: Sequence[set[int]]) -> list[int]:
    kept: set[int] = set()
    for place in sorted(range(len(rivals)), key=lambda place: -len(found_in[place])):
        if kept.isdisjoint(rivals[place]):
            kept.add(place)
    return sorted(kept)
