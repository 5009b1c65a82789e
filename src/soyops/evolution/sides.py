"""Which captures test a field's model. It is drawn by lot as they arrive, before anything is known of them."""

import hashlib

from soyops.data.grouping import frame_of, series_named
from soyops.evolution.records import Side

TEST_SHARE = 1 / 4
# A video is cut into blocks, which take these sides in turn.
_BLOCKS: tuple[Side, ...] = ("test", "gap", "train", "train", "train", "gap")
_UPLOADS = "uploads"


def side_of_named(queue_key: str, file: str, sha256: str, group_by: str | None, gap_frames: int) -> tuple[str, Side]:
    """Its group and side. A group that is more than one video, such as a plot, is never cut."""
    title, reason = series_named(file, [group_by])
    if (frame := frame_of(file)) and frame.video == title:
        return _stretch(queue_key, title, frame.number // gap_frames)
    group = title if reason else sha256[:16]
    return group, "test" if _lot(queue_key, group) % 1000 < 1000 * TEST_SHARE else "train"


def side_of_upload(queue_key: str, number: int) -> tuple[str, Side]:
    """Photos with no name may be a camera's stream, so they are cut as one video is, a block each."""
    return _stretch(queue_key, _UPLOADS, number)


def _stretch(queue_key: str, video: str, block: int) -> tuple[str, Side]:
    cycle, place = divmod(block + _lot(queue_key, video) % len(_BLOCKS), len(_BLOCKS))
    return f"{video}, {_BLOCKS[place]} stretch {cycle + 1}", _BLOCKS[place]


def _lot(queue_key: str, group: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{queue_key} {group}".encode(errors="replace")).digest()[:4])
