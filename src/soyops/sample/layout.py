"""Where pods lie: scattered, clumped and touching, but with every seed in view."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from soyops.sample.exact import Sampler
from soyops.sample.pods import Pod, PodStyle, draw_pod

MARGIN = 14  # keeps pods and their shadows inside the photo
MAX_OVERLAP = 0.06  # of a pod's pixels, on the pods under it
_TAKEN, _KEPT_CLEAR = 1, 2
_SLIDE_STEPS = np.arange(72.0)


@dataclass(frozen=True)
class PlacedPod:
    pod: Pod
    left: int
    top: int

    @property
    def window(self) -> tuple[slice, slice]:
        height, width = self.pod.alpha.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    @property
    def xyxy(self) -> tuple[int, int, int, int]:
        rows, columns = np.nonzero(self.pod.mask)
        xs, ys = columns + self.left, rows + self.top
        return int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1


def scatter_pods(rng: Sampler, style: PodStyle, size_wh: tuple[int, int]) -> list[PlacedPod]:
    """From the bottom pod to the top one."""
    floor = np.zeros(size_wh[::-1], np.uint8)
    crowding = rng.between(0.3, 0.7)
    placed: list[PlacedPod] = []
    centres = np.zeros((35 + rng.below(76), 2))
    for count in range(len(centres)):
        pod = draw_pod(rng, style)
        marks = _marks(pod)
        half = np.array(marks.shape[::-1]) / 2
        footprint = _Footprint(marks, floor)
        corner = footprint.free_corner(rng)
        if count and rng.chance(crowding):
            ways = centres[:count] - (corner + half)
            distances = np.sqrt(np.square(ways[:, 0]) + np.square(ways[:, 1]))
            way = ways[distances.argmin()] / max(distances.min(), 1)
            corner = footprint.slide(corner, way, MAX_OVERLAP * rng.between(0.3, 1))
        centres[count] = corner + half
        placed.append(PlacedPod(pod, *corner.tolist()))
        floor[placed[-1].window] |= marks
    return placed


def _marks(pod: Pod) -> NDArray[np.uint8]:
    """Seeds stay clear so that they can be counted, and the outermost pixels so that the box fits what is seen."""
    mask, clear = pod.mask, pod.seed_masks.max(axis=0)
    rows, columns = np.nonzero(mask)
    outermost = [rows.argmin(), rows.argmax(), columns.argmin(), columns.argmax()]
    clear[rows[outermost], columns[outermost]] = True
    return mask * np.uint8(_TAKEN) | clear * np.uint8(_KEPT_CLEAR)


class _Footprint:
    """Tries one pod at many top-left corners at once."""

    def __init__(self, marks: NDArray[np.uint8], floor: NDArray[np.uint8]) -> None:
        rows, columns = np.nonzero(marks)
        self._floor = floor
        self._offsets = rows * floor.shape[1] + columns
        self._last_corner = np.array(floor.shape[::-1]) - marks.shape[::-1] - MARGIN

    def _under(self, corners: NDArray[np.int64]) -> NDArray[np.uint8]:
        return self._floor.take((corners[..., 1] * self._floor.shape[1] + corners[..., 0])[..., None] + self._offsets)

    def free_corner(self, rng: Sampler) -> NDArray[np.int64]:
        # Pods cover under a fifth of a tray, so a few tries find room.
        while True:
            corner = np.array([int(rng.between(MARGIN, last)) for last in self._last_corner.tolist()])
            if not self._under(corner).any():
                return corner

    def slide(self, start: NDArray[np.int64], way: NDArray[np.float64], overlap: float) -> NDArray[np.int64]:
        """Pushes the pod from a free corner until other pods stop it."""
        corners = (start + _SLIDE_STEPS[:, None] * way).astype(np.int64).clip(MARGIN, self._last_corner)
        under = self._under(corners)
        blocked = (under.max(axis=1) >= _KEPT_CLEAR) | (under.sum(axis=1) > overlap * len(self._offsets))
        return corners[blocked.argmax() - 1]  # the last corner if nothing is in the way
