"""The one box type, for labels and detections alike."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soyops.core.outlines import Outlines, Points
from soyops.core.schema import Frozen

_ARRAYS = ("class_ids", "ignore", "scores", "xyxy")


class Boxes:
    """Parallel arrays, one row per box.

    `xyxy` is in pixels of the photo as it is shown. Labels have a score of 1. `ignore` marks crowd and difficult
    regions: nothing is learned from them, and a detection inside one is neither right nor wrong. `outlines` is None
    where no box has one. `tracks` is None but in a video, where the boxes of one object share a number.
    """

    __slots__ = ("class_ids", "ignore", "outlines", "scores", "tracks", "xyxy")

    def __init__(
        self,
        xyxy: ArrayLike = (),
        class_ids: ArrayLike = (),
        scores: ArrayLike | None = None,
        ignore: ArrayLike | None = None,
        outlines: Outlines | None = None,
        tracks: ArrayLike | None = None,
    ) -> None:
        self.xyxy: NDArray[np.float64] = np.asarray(xyxy, np.float64).reshape(-1, 4)
        count = len(self.xyxy)
        self.class_ids: NDArray[np.int64] = np.asarray(class_ids, np.int64)
        self.scores: NDArray[np.float64] = np.ones(count) if scores is None else np.asarray(scores, np.float64)
        self.ignore: NDArray[np.bool_] = np.zeros(count, bool) if ignore is None else np.asarray(ignore, bool)
        self.outlines = outlines
        self.tracks: NDArray[np.int64] | None = None if tracks is None else np.asarray(tracks, np.int64)
        if not self.class_ids.shape == self.scores.shape == self.ignore.shape == (count,):
            raise ValueError(f"{count} boxes need {count} class ids, scores and ignore flags")
        if outlines is not None and len(outlines) != count:
            raise ValueError(f"{count} boxes need {count} outlines")
        if self.tracks is not None and self.tracks.shape != (count,):
            raise ValueError(f"{count} boxes need {count} tracks")

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "Boxes":
        outlines = None if self.outlines is None else self.outlines[rows]
        tracks = None if self.tracks is None else self.tracks[rows]
        return Boxes(self.xyxy[rows], self.class_ids[rows], self.scores[rows], self.ignore[rows], outlines, tracks)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Boxes)
            and all(np.array_equal(getattr(self, field), getattr(other, field)) for field in _ARRAYS)
            and self.all_outlines == other.all_outlines
            and np.array_equal(np.asarray(self.tracks), np.asarray(other.tracks))
        )

    def __repr__(self) -> str:
        arrays = ", ".join(f"{field}={getattr(self, field).tolist()}" for field in _ARRAYS)
        return f"Boxes({arrays})" if self.outlines is None else f"Boxes({arrays}, outlines={self.outlines})"

    @classmethod
    def join(cls, parts: Sequence["Boxes"]) -> "Boxes":
        if not parts:
            return cls()
        arrays = {field: np.concatenate([getattr(part, field) for part in parts]) for field in _ARRAYS}
        outlined = any(part.outlines is not None for part in parts)
        if len(tracks := [part.tracks for part in parts if part.tracks is not None]) == len(parts):
            arrays["tracks"] = np.concatenate(tracks)
        return cls(**arrays, outlines=Outlines.join([part.all_outlines for part in parts]) if outlined else None)

    def replace(self, **changes: Any) -> "Boxes":
        return Boxes(**{field: getattr(self, field) for field in self.__slots__} | changes)

    @property
    def all_outlines(self) -> Outlines:
        """One for each box, with no ring where it has none."""
        return Outlines.absent(len(self)) if self.outlines is None else self.outlines

    @property
    def has_outlines(self) -> bool:
        return self.outlines is not None and bool(self.outlines.present.any())

    @property
    def sizes_wh(self) -> NDArray[np.float64]:
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @property
    def areas(self) -> NDArray[np.float64]:
        return self.sizes_wh.prod(axis=1)

    def moved_to(self, xyxy: ArrayLike) -> "Boxes":
        """Other boxes around the same objects, whose outlines stay where they are."""
        return Boxes(xyxy, self.class_ids, self.scores, self.ignore, self.outlines, self.tracks)

    def scaled(self, x: float, y: float) -> "Boxes":
        return self._mapped(self.xyxy * (x, y, x, y), lambda points: points * (x, y))

    def shifted(self, x: float, y: float) -> "Boxes":
        return self._mapped(np.add(self.xyxy, (x, y, x, y)), lambda points: np.add(points, (x, y)))

    def transformed(self, matrix: NDArray[np.float64]) -> "Boxes":
        """By an affine matrix of 2 × 3 or 3 × 3. Each box becomes the upright one around its moved corners."""

        def move(points: Points) -> Points:
            return points @ matrix[:2, :2].T + matrix[:2, 2]

        corners = move(self.xyxy[:, [[0, 1], [2, 1], [0, 3], [2, 3]]])
        return self._mapped(np.hstack([corners.min(axis=1), corners.max(axis=1)]), move)

    def _mapped(self, xyxy: ArrayLike, move: Callable[[Points], Points]) -> "Boxes":
        outlines = None if self.outlines is None else self.outlines.moved_to(move(self.outlines.points))
        return Boxes(xyxy, self.class_ids, self.scores, self.ignore, outlines, self.tracks)

    def clipped(self, size_wh: tuple[int, int]) -> "Boxes":
        """Outlines stay whole."""
        return self.moved_to(self.xyxy.clip(0, size_wh * 2))

    def counts(self, class_count: int) -> NDArray[np.int64]:
        """Objects per class. Ignore regions are not objects."""
        return np.bincount(self.class_ids[~self.ignore], minlength=class_count)


def pairwise_iou(boxes: Boxes, others: Boxes) -> NDArray[np.float64]:
    """A row for each of `boxes`. Against an ignore region it is the share of the box inside, as in COCO."""
    first, second = boxes.xyxy.T[:, :, None], others.xyxy.T[:, None, :]
    width = (np.minimum(first[2], second[2]) - np.maximum(first[0], second[0])).clip(0)
    height = (np.minimum(first[3], second[3]) - np.maximum(first[1], second[1])).clip(0)
    shared = width * height
    own = boxes.areas[:, None]
    union = np.where(others.ignore, own, own + others.areas - shared)
    return shared / np.maximum(union, 1e-12)


class StoredBoxes(Frozen):
    xyxy: list[list[float]]
    class_ids: list[int]
    scores: list[float]

    @classmethod
    def of(cls, boxes: Boxes) -> Self:
        return cls(xyxy=boxes.xyxy.tolist(), class_ids=boxes.class_ids.tolist(), scores=boxes.scores.tolist())

    def boxes(self) -> Boxes:
        return Boxes(self.xyxy, self.class_ids, self.scores)


def above_thresholds(boxes: Boxes, thresholds: NDArray[np.float64]) -> Boxes:
    return boxes[boxes.scores >= thresholds[boxes.class_ids]]
