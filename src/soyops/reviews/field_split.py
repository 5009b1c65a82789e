"""Which captures test a field's model. It is drawn at random as they arrive, before anything is known of them."""

import hashlib
from collections.abc import Sequence

from soyops.data.grouping import frame_of, series_named
from soyops.reviews.records import CaptureSplit

TEST_SHARE = 1 / 4
# A video is cut into blocks, which take these splits in turn.
_BLOCKS: tuple[CaptureSplit, ...] = ("test", "gap", "train", "train", "train", "gap")


def split_of_named(
    queue_key: str, file: str, sha256: str, patterns: Sequence[str | None], gap_frames: int
) -> tuple[str, CaptureSplit]:
    """Its group and split."""
    if whole := whole_group(queue_key, file, patterns):
        return whole
    if frame := frame_of(file):
        return _stretch(queue_key, frame.video, frame.number // gap_frames)
    return draw_group(queue_key, sha256[:16])


def whole_group(queue_key: str, file: str, patterns: Sequence[str | None]) -> tuple[str, CaptureSplit] | None:
    """A group that is anything but one video, such as a plot, is never cut."""
    title, reason = series_named(file, patterns)
    frame = frame_of(file)
    return draw_group(queue_key, title) if reason and not (frame and frame.video == title) else None


def split_of_upload(queue_key: str, first: int, frame: int, gap_frames: int) -> tuple[str, CaptureSplit]:
    """A sequence of unnamed uploads is cut as a video is. A photo by itself is a sequence of one frame."""
    sequence = f"upload {first}"
    stretch, split = _stretch(queue_key, sequence, block := frame // gap_frames)
    # Until it is cut, it is an ordinary group, which a fine-tuning may still find to be part of a longer video.
    return stretch if block else sequence, split


def draw_group(queue_key: str, group: str) -> tuple[str, CaptureSplit]:
    return group, "test" if _stable_random(queue_key, group) % 1000 < 1000 * TEST_SHARE else "train"


def _stretch(queue_key: str, video: str, block: int) -> tuple[str, CaptureSplit]:
    starts = [place for place, split in enumerate(_BLOCKS) if split != "gap"]  # or a short video could be all gap
    cycle, place = divmod(block + starts[_stable_random(queue_key, video) % len(starts)], len(_BLOCKS))
    return f"{video}, {_BLOCKS[place]} stretch {cycle + 1}", _BLOCKS[place]


def _stable_random(queue_key: str, group: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{queue_key} {group}".encode(errors="replace")).digest()[:4])
