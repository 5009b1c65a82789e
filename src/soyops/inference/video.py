"""A video's frames."""

import contextlib
import os
import struct
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np

from soyops.core.errors import InputError
from soyops.core.files import require_file
from soyops.core.images import Pixels

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".mpg", ".mpeg", ".wmv"})
# A container's length includes its sound, which may run on after the last frame.
_SPARE_SECONDS = 0.5


class Frame(NamedTuple):
    number: int  # from 0
    seconds: float
    pixels: Pixels


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _open(path: Path) -> cv2.VideoCapture:
    require_file(path)
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    return cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)


def stated_shape(path: Path) -> tuple[int, int]:
    """How many frames its header states, and how many pixels in each."""
    capture = _open(path)
    properties = cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT
    count, width, height = (int(capture.get(one)) for one in properties)
    capture.release()
    return count, width * height


def read_frames(path: Path, first: int = 0) -> Generator[Frame, None, None]:
    """Upright, in RGB. A video that breaks off raises after its last good frame."""
    capture = _open(path)
    try:
        stated, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
        count, seconds = 0, 0.0
        while capture.grab():
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if count >= first:
                if not (read := capture.retrieve())[0]:
                    break
                pixels = cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB, dst=read[1])
                yield Frame(count, round(seconds, 3), np.asarray(pixels, np.uint8))
            count += 1
    finally:
        capture.release()
    if not count:
        raise InputError(f"{path} is empty or not a video that can be read. Copy it again, or save it as H.264 MP4.")
    if count < stated and (shown := _edited_seconds(path)):
        stated = min(stated, round(shown * rate))
    # Both tests, since phones vary their frame rate and the stated count is then an estimate.
    if count < stated and rate > 0 and seconds + _SPARE_SECONDS < (stated - 1) / rate:
        raise InputError(f"{path} breaks off after {count} of {stated:.0f} frames. Copy it again from its origin.")


def _edited_seconds(path: Path) -> float | None:
    """How long an MP4 or MOV plays. One that was trimmed without re-encoding holds more frames than it shows."""
    with path.open("rb") as file, contextlib.suppress(struct.error, KeyError, ZeroDivisionError):
        movie = list(_boxes(file, *dict(_boxes(file, 0, path.stat().st_size))[b"moov"]))
        (ticks_per_second,) = _fields(file, dict(movie)[b"mvhd"][0], ">8xI", ">16xI")
        for track in (dict(_boxes(file, *span)) for kind, span in movie if kind == b"trak"):
            ticks, width = _fields(file, track[b"tkhd"][0], ">16xI52xI", ">24xQ52xI")
            if width:  # sound has none
                return ticks / ticks_per_second
    return None


def _boxes(file: IO[bytes], start: int, end: int) -> Iterator[tuple[bytes, tuple[int, int]]]:
    """The kind of each MP4 box between two offsets, and where its content starts and ends."""
    while start + 16 <= end:
        file.seek(start)
        size, kind, large_size = struct.unpack(">I4sQ", file.read(16))
        header, size = (16, large_size) if size == 1 else (8, size)
        if size < header:
            return
        yield kind, (start + header, start + size)
        start += size


def _fields(file: IO[bytes], start: int, *layout_by_version: str) -> tuple[int, ...]:
    file.seek(start)
    (version,) = struct.unpack(">B3x", file.read(4))
    layout = layout_by_version[bool(version)]
    return struct.unpack(layout, file.read(struct.calcsize(layout)))
