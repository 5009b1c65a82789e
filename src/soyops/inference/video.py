"""A video's frames."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from soyops.errors import InputError
from soyops.files import require_file
from soyops.images import Pixels

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".mpg", ".mpeg", ".wmv"})
# A container's length includes its sound, which may run on after the last frame.
_SPARE_SECONDS = 0.5


class Frame(NamedTuple):
    number: int  # from 0
    seconds: float
    pixels: Pixels


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_frames(path: Path) -> Iterator[Frame]:
    """Upright, in RGB. A video that breaks off raises after its last good frame."""
    require_file(path)
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        stated, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
        count, seconds = 0, 0.0
        while (read := capture.read())[0]:
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield Frame(count, round(seconds, 3), np.asarray(cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB), np.uint8))
            count += 1
    finally:
        capture.release()
    if not count:
        raise InputError(f"{path} is empty or not a video that can be read. Copy it again, or save it as H.264 MP4.")
    # Both tests, since phones vary their frame rate and the stated count is then an estimate.
    if count < stated and rate > 0 and seconds + _SPARE_SECONDS < (stated - 1) / rate:
        raise InputError(f"{path} breaks off after {count} of {stated:.0f} frames. Copy it again from its origin.")
