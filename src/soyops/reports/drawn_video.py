"""A video with its objects' boxes and tracks, as H.264 in MP4."""

import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np

from soyops.core.drawing import draw_boxes
from soyops.core.errors import InputError, optional_library
from soyops.core.outputs import OutputKind
from soyops.inference.batch import folder_of
from soyops.inference.video import is_video, read_frames
from soyops.inference.video_counts import VideoPrediction
from soyops.reports.predictions import require_apart

_MARK = "Drawn by SoyOps"
_DRAWN_VIDEO = OutputKind("a drawn video", rb".{4}ftyp.{0,16000000}?" + _MARK.encode())
_TICK = Fraction(1, 1000)
_ENCODING = {"preset": "superfast", "crf": "25"}


def video_drawer(source: Path, files: Sequence[Path], place: Path) -> Callable[[VideoPrediction], None]:
    """`place` is a folder or, for one video, the name of an MP4 file."""
    optional_library("av")
    if is_video(place) and not place.is_dir():
        if source.is_dir() or place.suffix.lower() != ".mp4":
            raise InputError(f"{place}: --draw takes a folder or, for a single video, a name that ends in .mp4.")
        if os.path.realpath(place) == os.path.realpath(source):
            raise InputError(f"{place} is the video itself. Draw into another file.")
        targets = {str(source): place}
    else:
        require_apart(source, files, place)
        targets = {str(file): place / f"{file.relative_to(folder_of(source))}.boxes.mp4" for file in files}
    for target in targets.values():
        _DRAWN_VIDEO.require_replaceable(target)
    return lambda video: _write(video, targets[str(video.file)])


def _write(video: VideoPrediction, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        _encode(video, partial)
        _DRAWN_VIDEO.require_replaceable(target)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _encode(video: VideoPrediction, path: Path) -> None:
    """Every frame keeps its time, since phones vary their frame rate. Sound and metadata are left out."""
    av, tick = optional_library("av"), -1
    width, height = (side + side % 2 for side in video.size_wh)  # H.264 needs even sides
    rate = round((len(video.placements) - 1) / video.duration) if video.duration > 0 else 1
    with (
        av.open(str(path.absolute()), "w", "mp4", options={"movflags": "faststart"}) as container,
        closing(read_frames(Path(str(video.file)))) as frames,
    ):
        container.metadata["comment"] = _MARK
        stream = container.add_stream("libx264", max(1, rate), _ENCODING, width=width, height=height, time_base=_TICK)
        for boxes, frame in zip(video.boxes_by_frame(), frames, strict=False):
            drawn = np.ascontiguousarray(draw_boxes(frame.pixels, boxes, video.classes))
            picture = av.VideoFrame.from_ndarray(drawn, "rgb24")
            picture.pts = tick = max(tick + 1, round(frame.seconds / _TICK))
            picture.time_base = _TICK
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
