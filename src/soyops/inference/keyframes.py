"""Following the camera through a video, and choosing the frames that show new ground.

Each keyframe is linked to those that it overlaps. No common plane is fitted, so errors do not add up along a walk, and
a camera that comes back over old ground is placed on the old keyframes again.
"""

import cmath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from soyops.inference.motion import Matrix, Thumbnail, follow, is_inside, is_plausible, match, project, shared_keypoints
from soyops.inference.video import Frame

# Shares of a frame.
_NEW_GROUND = 0.14  # so an object that crosses the picture is seen about seven times
_LEAST_NEW_GROUND, _TURNED_BACK = 0.02, 0.05
_MIN_OVERLAP, _MAX_DISTANCE, _NEARER = 0.1, 0.35, 0.03

_CHANGED_LIKENESS = 0.7
_CHANGE_SECONDS, _WAIT_SECONDS = 0.25, 0.5
_MAX_LINKS, _LOOP_CANDIDATES, _SEARCHED_KEYFRAMES = 24, 2, 120
_DRIFT, _FAR_CANDIDATES = 0.3, 24  # dead reckoning may be off by this share of the way that was travelled
# Evenly spread over the unit square, and on no grid, so that a small shift already changes how many are covered.
_SAMPLES = (np.arange(1, 513)[:, None] * (0.7548776662, 0.5698402910)) % 1


@dataclass
class Keyframe:
    thumbnail: Thumbnail
    seconds: float
    links: dict[int, Matrix] = field(default_factory=dict)  # to each keyframe that it overlaps
    new_ground: float = 1
    # By dead reckoning, which only says where to look for a loop.
    position: complex = 0
    heading: complex = 1
    travelled: float = 0


class Placement(NamedTuple):
    keyframe: int
    matrix: Matrix  # from the frame's thumbnail to the keyframe's


class Gap(NamedTuple):
    """A time in which the camera could not be followed."""

    start: float
    end: float
    before: int  # keyframes
    after: int | None


class _Seen(NamedTuple):
    frame: Frame
    thumbnail: Thumbnail
    placement: Placement | None
    new_ground: float = 0


class CameraPath:
    def __init__(self) -> None:
        self.keyframes: list[Keyframe] = []
        self.placements: list[Placement | None] = []  # of every frame
        self.gaps: list[Gap] = []
        self.seconds = 0.0
        self._previous: _Seen | None = None
        self._placed: _Seen | None = None  # the latest frame that has a placement
        self._farthest: _Seen | None = None  # it becomes a keyframe if the camera turns back or stops here

    def choose(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """The keyframes, in order."""
        for frame in frames:
            yield from self._step(frame)
        yield from self._keep_farthest()
        if self._placed and self._placed.placement and self._placed is not self._previous:
            self.gaps.append(Gap(self._placed.frame.seconds, self.seconds, self._placed.placement.keyframe, None))

    def areas(self) -> list[int]:
        """For each keyframe, the first of those that it is joined to by links."""
        area = [-1] * len(self.keyframes)
        for first in range(len(area)):
            pending = [first]
            while pending:
                if area[index := pending.pop()] < 0:
                    area[index] = first
                    pending += self.keyframes[index].links
        return area

    def _step(self, frame: Frame) -> Iterator[Frame]:
        thumbnail, placed, previous = Thumbnail(frame.pixels), self._placed, self._previous
        placement, is_stale = self._place(thumbnail, frame.seconds)
        was_lost = placed is not previous or not placement
        if not placement:
            yield from self._keep_farthest()
            # One spoiled frame is passed over. A new start needs two that agree, or else a long wait.
            waited = not placed or abs(frame.seconds - placed.frame.seconds) >= _WAIT_SECONDS
            if waited or (previous and previous is not placed and follow(previous.thumbnail, thumbnail, np.eye(3))):
                placement = self._add(_Seen(frame, thumbnail, self._search(thumbnail)))
                yield frame
        else:
            nearest = self._nearest(thumbnail, placement)
            seen = _Seen(frame, thumbnail, nearest, self._new_ground(thumbnail, nearest))
            receded = self._farthest and seen.new_ground < self._farthest.new_ground - _TURNED_BACK
            if receded or nearest is not placement:
                yield from self._keep_farthest()
                seen = seen._replace(new_ground=self._new_ground(thumbnail, nearest))
            placement, is_stale = nearest, is_stale and nearest is placement
            if is_stale or seen.new_ground >= _NEW_GROUND or _distance(thumbnail, nearest.matrix) > _MAX_DISTANCE:
                placement, self._farthest = self._add(seen), None
                yield frame
            elif seen.new_ground > (self._farthest.new_ground if self._farthest else _LEAST_NEW_GROUND):
                self._farthest = seen
        self.placements.append(placement)
        self._previous, self.seconds = _Seen(frame, thumbnail, placement), frame.seconds
        if placement:
            self._placed = self._previous
            if was_lost and placed and placed.placement:
                self.gaps.append(
                    Gap(placed.frame.seconds, frame.seconds, placed.placement.keyframe, placement.keyframe)
                )

    def _place(self, thumbnail: Thumbnail, seconds: float) -> tuple[Placement | None, bool]:
        """On the keyframe of the latest placed frame. Also whether that keyframe no longer looks like this frame."""
        if not (self._placed and self._placed.placement):
            return None, False
        (index, matrix), latest = self._placed.placement, self._placed.thumbnail
        keyframe = self.keyframes[index].thumbnail
        if motion := follow(keyframe, thumbnail, np.linalg.inv(matrix)):
            has_changed = motion.likeness < _CHANGED_LIKENESS and seconds > self.keyframes[-1].seconds + _CHANGE_SECONDS
            return Placement(index, np.linalg.inv(motion.matrix)), has_changed
        if motion := match(keyframe, thumbnail):
            return Placement(index, np.linalg.inv(motion.matrix)), False
        if latest is not keyframe and (motion := follow(latest, thumbnail, np.eye(3)) or match(latest, thumbnail)):
            return Placement(index, matrix @ np.linalg.inv(motion.matrix)), True
        return None, False

    def _search(self, thumbnail: Thumbnail) -> Placement | None:
        """Among the latest keyframes, and a sample of all."""
        count, half = len(self.keyframes), _SEARCHED_KEYFRAMES // 2
        for index in dict.fromkeys([*range(count - 1, -1, -3)[:half], *range(0, count, max(3, count // half))]):
            if motion := match(thumbnail, self.keyframes[index].thumbnail):
                return Placement(index, motion.matrix)
        return None

    def _nearest(self, thumbnail: Thumbnail, placement: Placement) -> Placement:
        if not (links := self.keyframes[placement.keyframe].links):
            return placement
        guesses = np.array(list(links.values())) @ placement.matrix
        distances = _distance(thumbnail, guesses)
        index, guess = list(links)[best := int(distances.argmin())], guesses[best]
        is_nearer = distances[best] < _distance(thumbnail, placement.matrix) - _NEARER
        if is_nearer and (motion := follow(self.keyframes[index].thumbnail, thumbnail, np.linalg.inv(guess))):
            return Placement(index, np.linalg.inv(motion.matrix))
        return placement

    def _new_ground(self, thumbnail: Thumbnail, placement: Placement) -> float:
        links = self.keyframes[placement.keyframe].links
        return 1 - _covered(thumbnail, np.array([np.eye(3), *links.values()]) @ placement.matrix)

    def _keep_farthest(self) -> Iterator[Frame]:
        if farthest := self._farthest:
            self._farthest = None
            self._add(farthest)
            yield farthest.frame

    def _add(self, seen: _Seen) -> Placement:
        new, tried = Keyframe(seen.thumbnail, seen.frame.seconds), set[int]()
        if seen.placement:
            self._link(new, seen.placement, tried)
        self._reckon(new)
        if self.keyframes:
            new.travelled = self.keyframes[-1].travelled + abs(new.position - self.keyframes[-1].position)
        reach = max(new.thumbnail.size_wh)
        near = [(abs(one.position - new.position), index) for index, one in enumerate(self.keyframes)]
        for distance, index in sorted(one for one in near if one[1] not in tried)[:_LOOP_CANDIDATES]:
            if (
                distance < reach
                and index not in tried
                and (motion := match(new.thumbnail, self.keyframes[index].thumbnail))
            ):
                self._link(new, Placement(index, motion.matrix), tried)
                self._reckon(new)
        if far := self._across_a_long_loop(new, tried):
            self._link(new, far, tried)
            self._reckon(new)
        if new.links:
            new.new_ground = 1 - _covered(new.thumbnail, np.array(list(new.links.values())))
        for index, matrix in new.links.items():
            self.keyframes[index].links[len(self.keyframes)] = np.linalg.inv(matrix)
        self.keyframes.append(new)
        return Placement(len(self.keyframes) - 1, np.eye(3))

    def _across_a_long_loop(self, new: Keyframe, tried: set[int]) -> Placement | None:
        """The likeliest of those that drift may have hidden. It must look the same, since all rows look alike."""
        possible = [
            (distance, index)
            for index, one in list(enumerate(self.keyframes))[::3]
            if index not in tried
            and (distance := abs(one.position - new.position)) < _DRIFT * (new.travelled - one.travelled)
        ]
        if not (nearest := [index for _, index in sorted(possible)[:_FAR_CANDIDATES]]):
            return None
        best = max(nearest, key=lambda index: shared_keypoints(new.thumbnail, self.keyframes[index].thumbnail))
        motion = match(new.thumbnail, self.keyframes[best].thumbnail)
        return Placement(best, motion.matrix) if motion and motion.likeness >= _CHANGED_LIKENESS else None

    def _link(self, new: Keyframe, start: Placement, tried: set[int]) -> None:
        """To that keyframe and on to its neighbours. A link that cannot be measured goes by way of the others."""
        new.links[start.keyframe], reached = start.matrix, [start.keyframe]
        tried.add(start.keyframe)
        for index in reached:
            for other, onward in reversed(self.keyframes[index].links.items()):
                if other in tried or len(new.links) >= _MAX_LINKS:
                    continue
                tried.add(other)
                guess = onward @ new.links[index]
                if is_plausible(guess, new.thumbnail.size_wh) and _covered(new.thumbnail, guess[None]) >= _MIN_OVERLAP:
                    motion = follow(new.thumbnail, self.keyframes[other].thumbnail, guess)
                    new.links[other] = motion.matrix if motion else guess
                    reached += [other] * bool(motion)

    def _reckon(self, new: Keyframe) -> None:
        """From the oldest link, which takes back the drift of a loop. Without a link, the camera is probably nearby."""
        if not new.links:
            if self._placed and self._placed.placement:
                new.position = self.keyframes[self._placed.placement.keyframe].position
            return
        old, centre = self.keyframes[index := min(new.links)], np.array(new.thumbnail.size_wh) / 2
        moved = project(centre + np.array([[0, 0], [1, 0]]), new.links[index]) - centre
        offset, beside = (complex(*point) for point in moved)
        new.position = old.position + old.heading * offset
        new.heading = old.heading * cmath.rect(1, cmath.phase(beside - offset))


def _covered(thumbnail: Thumbnail, matrices: Matrix) -> float:
    """The share of a frame that lies inside any of the frames that these lead to."""
    return float(is_inside(project(_SAMPLES * thumbnail.size_wh, matrices), thumbnail.size_wh).any(axis=0).mean())


def _distance(thumbnail: Thumbnail, matrix: Matrix) -> Matrix:
    """Between the frames' centres, in frames."""
    centre = np.array([thumbnail.size_wh]) / 2
    return np.linalg.norm((project(centre, matrix) - centre) / thumbnail.size_wh, axis=(-2, -1))
