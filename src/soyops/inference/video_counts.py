"""Counting each object in a video once."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from soyops.core.boxes import Boxes, above_thresholds
from soyops.core.errors import InputError
from soyops.core.text import some
from soyops.core.threads import map_in_threads
from soyops.inference.checks import PhotoWarning
from soyops.inference.keyframes import CameraPath, Gap, Placement
from soyops.inference.motion import Matrix
from soyops.inference.options import KeyframeOptions
from soyops.inference.prediction import Prediction
from soyops.inference.sizes import Sizes
from soyops.inference.totals import significant
from soyops.inference.tracking import View, carried, is_cut, track
from soyops.inference.video import Frame

_HARMLESS_GAP_SECONDS = 0.25
_WARNED_SHARE = 1 / 3  # of the keyframes, for their warning to be the video's
_MAX_FLEETING_SHARE, _FEW_DETECTIONS = 0.4, 20


@dataclass(frozen=True, repr=False)
class VideoPrediction(Prediction):
    """`boxes` has each object once, in the pixels of the frame that shows it best."""

    frames: Sequence[Prediction] = ()  # the keyframes
    best_frames: Sequence[int] = ()  # for each object, its place in `frames`
    duration: float = 0
    ground: float = 1  # how much was seen, in frames
    failure: str | None = None  # why it broke off
    links: Sequence[dict[int, Matrix]] = field(default=(), compare=False)  # these two are in the frames' pixels
    placements: Sequence[Placement | None] = field(default=(), compare=False)  # of every frame

    @property
    def has_intervals(self) -> bool:
        return False

    @cached_property
    def sizes(self) -> Sizes | None:
        """Each object is measured among its neighbours in its own frame, since only they can hide it."""
        if self.boxes.outlines is None or not self.boxes:
            return super().sizes
        places, parts = np.array(self.best_frames), []
        for place in np.unique(places).tolist():
            own, frame = self.boxes[places == place], self.frames[place]
            others = frame.boxes[~np.isin(np.asarray(frame.boxes.tracks), np.asarray(own.tracks))]
            among = replace(frame, boxes=Boxes.join([own, others])).sizes
            assert among
            parts.append(among[np.arange(len(own))])
        return Sizes.join(parts)[np.argsort(np.argsort(places, kind="stable"))]

    @property
    def totals(self) -> dict[str, Any]:
        """Areas are of all the ground that was seen, and a cover is the mean over the keyframes."""
        totals, of_frames = super().totals, [frame.totals for frame in self.frames]

        def over_all(density: float) -> float | None:
            return significant(density / self.ground)

        for name, value in totals.items():
            if name.endswith("cover"):
                totals[name] = significant(fmean(one[name] for one in of_frames))
            elif name.endswith("square_metres"):
                totals[name] = significant(fmean(one[name] for one in of_frames) * self.ground)
            elif name.endswith("per_square_metre"):
                is_by_class = isinstance(value, dict)
                totals[name] = (
                    {label: over_all(one) for label, one in value.items()} if is_by_class else over_all(value)
                )
        return totals

    def to_dict(self) -> dict[str, Any]:
        """Its entry in `videos`. The detections are in those of its frames."""
        answer = {key: value for key, value in super().to_dict().items() if key != "detections"}
        return answer | {"frames": len(self.placements), "keyframes": len(self.frames), "seconds": self.duration}

    @property
    def columns(self) -> dict[str, Any]:
        frames = np.array([self.frames[place].frame for place in self.best_frames], int)
        return {"file": self.file, "frame": frames} | super().columns

    def plot(self, **options: Any) -> Image.Image:
        """The keyframe with the most objects."""
        return max(self.frames, key=lambda frame: len(frame.boxes)).plot(**options)

    def boxes_by_frame(self) -> Iterator[Boxes]:
        """For every frame, the objects that it shows, moved there from the keyframes around it."""
        latest, around = None, Boxes()
        for placement in self.placements:
            if placement and placement.keyframe != latest:
                latest, around = placement.keyframe, self._around(placement.keyframe)
            boxes = carried(around, np.linalg.inv(placement.matrix)).clipped(self.size_wh) if placement else Boxes()
            yield boxes[boxes.areas > 0]

    def _around(self, keyframe: int) -> Boxes:
        """Each object from the nearest keyframe that shows it whole."""
        links = {keyframe: np.eye(3), **self.links[keyframe]}
        order = sorted(links, key=lambda index: np.hypot(*links[index][:2, 2]))
        boxes = Boxes.join([carried(self.frames[index].boxes, np.linalg.inv(links[index])) for index in order])
        cut = np.concatenate([is_cut(self.frames[index].boxes, self.size_wh) for index in order])
        boxes = boxes[np.argsort(cut, kind="stable")]
        return boxes[np.unique(np.asarray(boxes.tracks), return_index=True)[1]]


def count_video(frames: Iterable[Frame], answer: Callable[[Frame, int | None], Prediction]) -> VideoPrediction:
    """A video that breaks off is counted as far as it goes.

    `answer` runs on the keyframes, in threads. If the first with objects was a mosaic, it gets that one's tile size,
    since a search for the scale takes longer than the detection.
    """
    path, failures = CameraPath(), []

    def readable() -> Iterator[Frame]:
        try:
            yield from frames
        except InputError as error:
            if not path.keyframes:
                raise
            failures.append(str(error))

    keyframes, found, tile_size = path.choose(readable()), [], None
    for frame in keyframes:
        found.append(first := answer(frame, None))
        if first.boxes:
            tile_size = round(max(first.size_wh) / first.zoom) if first.is_mosaic and not first.warnings else None
            break
    with closing(map_in_threads(lambda frame: answer(frame, tile_size), keyframes)) as answers:
        found += answers
    return replace(counted_once(path, found), failure=next(iter(failures), None))


def counted_once(path: CameraPath, found: Sequence[Prediction]) -> VideoPrediction:
    """From the answers for the path's keyframes."""
    size_wh = found[0].size_wh
    enlarge = np.diag([*np.divide(size_wh, path.keyframes[0].thumbnail.size_wh), 1])
    shrink = np.linalg.inv(enlarge)
    links = [{index: enlarge @ matrix @ shrink for index, matrix in one.links.items()} for one in path.keyframes]
    thresholds = np.array(found[0].thresholds)
    candidates = (Boxes.join([one.boxes] if one.near_misses is None else [one.boxes, one.near_misses]) for one in found)
    views = [
        View(above_thresholds(boxes, KeyframeOptions.LEAST_SHARE * thresholds), own, bool(one.warnings))
        for boxes, own, one in zip(candidates, links, found, strict=True)
    ]
    tracks = track(views, thresholds, size_wh)

    frames = [replace(one, boxes=boxes, near_misses=None) for one, boxes in zip(found, tracks.views, strict=True)]
    warnings = _frequent_warnings(found)
    for gaps, consequence in _gaps_by_consequence(path, found):
        warnings.append(_motion_lost(gaps, consequence))
        for gap in gaps:
            one = frames[index := gap.before if gap.after is None else gap.after]
            frames[index] = replace(one, warnings=(*one.warnings, _motion_lost([gap], consequence)))
    if tracks.fleeting_share > _MAX_FLEETING_SHARE and sum(len(one.boxes) for one in found) >= _FEW_DETECTIONS:
        message = (
            f"{tracks.fleeting_share:.0%} of the detections were not found again in the same place, and are not "
            "counted. The objects must stand still, and be filmed from above."
        )
        warnings.append(PhotoWarning("unsteady", message))
    shared = {one.name: getattr(found[0], one.name) for one in fields(Prediction)}
    whole: dict[str, Any] = {"boxes": tracks.objects, "warnings": tuple(warnings), "is_mosaic": False}
    whole |= dict.fromkeys(("frame", "seconds", "near_misses", "review"))
    return VideoPrediction(
        **shared | whole,
        frames=frames,
        best_frames=tracks.best_views,
        duration=path.seconds,
        ground=sum(one.new_ground for one in path.keyframes),
        links=links,
        placements=[one and one._replace(matrix=enlarge @ one.matrix @ shrink) for one in path.placements],
    )


def _frequent_warnings(found: Sequence[Prediction]) -> list[PhotoWarning]:
    """A few spoiled frames are outvoted by the others."""
    every = [warning for one in found for warning in one.warnings]
    if len(every) < _WARNED_SHARE * len(found):
        return []
    kind, _ = Counter(warning.kind for warning in every).most_common(1)[0]
    message = next(warning.message for warning in every if warning.kind == kind)
    return [PhotoWarning(kind, f"{len(every)} of {len(found)} keyframes have a warning, mostly this one. {message}")]


def _gaps_by_consequence(path: CameraPath, found: Sequence[Prediction]) -> list[tuple[list[Gap], str]]:
    areas, broken, unseen = path.areas(), [], []
    first_objects = next((index for index, one in enumerate(found) if one.boxes), math.inf)
    for gap in path.gaps:
        if gap.before < first_objects and gap.start <= path.keyframes[0].seconds:  # as when a video fades in
            continue
        if gap.after is not None and areas[gap.before] != areas[gap.after]:
            broken.append(gap)
        elif gap.end - gap.start > _HARMLESS_GAP_SECONDS:
            unseen.append(gap)
    consequences = ("Objects there may be missed, or counted twice.", "Objects that were seen only then are missed.")
    return [(gaps, text) for gaps, text in zip((broken, unseen), consequences, strict=True) if gaps]


def _motion_lost(gaps: Sequence[Gap], consequence: str) -> PhotoWarning:
    spans: list[list[float]] = []
    for gap in gaps:
        if spans and spans[-1][1] == gap.start:
            spans[-1][1] = gap.end
        else:
            spans.append([gap.start, gap.end])
    times = some((f"from {start:.2f} to {end:.2f} s" for start, end in spans), 10)
    remedy = "Film in one take, move slowly, and keep the ground in view."
    return PhotoWarning("motion_lost", f"The camera's motion was lost {times}. {consequence} {remedy}")
