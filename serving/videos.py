"""Counting an uploaded video, within limits."""

import re
import shutil
import tempfile
import threading
import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from fastapi import HTTPException

from soyops.core.errors import InputError
from soyops.inference.batch import keyframe_answerer
from soyops.inference.detector import Detector
from soyops.inference.video import Frame, read_frames, stated_shape
from soyops.inference.video_counts import count_video
from soyops.serving import metrics
from soyops.serving.limits import MAX_FRAME_PIXELS, MAX_FRAMES, MAX_VIDEO_WORK_SECONDS
from soyops.serving.schemas import DetectQuery
from soyops.serving.uploads import Upload

# FFmpeg would also take a playlist, and open the files and addresses in it. HEIC and AVIF photos start as MP4 does.
_VIDEO_START = re.compile(rb"\0\0..ftyp(?!hei|hev|avi|mif|msf)|\x1aE\xdf\xa3|RIFF....AVI ", re.DOTALL)
_AT_THE_COMMAND_LINE = "Cut it up, or count it with `soyops predict`."
_turn = threading.Lock()


def is_video(upload: Upload) -> bool:
    start = upload.file.read(16)
    upload.file.seek(0)
    return bool(_VIDEO_START.match(start))


def answer_video(detector: Detector, uploads: list[Upload], query: DetectQuery) -> dict[str, Any]:
    if len(uploads) > 1:
        raise HTTPException(400, "Send a video by itself, with no other file.")
    if query.field or query.preview or query.row:
        raise HTTPException(400, "This is a video. field, preview, row and the counting page are for photos.")
    if not _turn.acquire(blocking=False):
        raise HTTPException(429, "Another video is being counted. Try again shortly.", {"Retry-After": "5"})
    name = uploads[0].name or query.file
    try:
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, "upload")).open("wb") as file:
                shutil.copyfileobj(uploads[0].file, file)
            try:
                answer = keyframe_answerer(detector.answer, query.for_keyframes(), name)
                with closing(_frames_within_limits(path)) as frames:
                    video = count_video(frames, answer)
                if video.failure:
                    raise InputError(video.failure)
            except InputError as error:
                raise HTTPException(400, str(error).replace(str(path), name or "The upload")) from None
    finally:
        _turn.release()
    metrics.note_prediction(str(detector.identity.model), video)
    return {"images": [frame.to_dict() for frame in video.frames], "failed": [], "videos": [video.to_dict()]}


def _frames_within_limits(path: Path) -> Generator[Frame, None, None]:
    """The header is checked first, and the frames too, since a header may say anything."""
    deadline = time.monotonic() + MAX_VIDEO_WORK_SECONDS
    _require_within_limits(*stated_shape(path))
    with closing(read_frames(path)) as frames:
        for frame in frames:
            _require_within_limits(frame.number + 1, frame.pixels.size // 3)
            if time.monotonic() > deadline:
                raise HTTPException(413, f"Counting took over {MAX_VIDEO_WORK_SECONDS} s. {_AT_THE_COMMAND_LINE}")
            yield frame


def _require_within_limits(frames: int, pixels: int) -> None:
    if frames > MAX_FRAMES:
        raise HTTPException(413, f"The video has over {MAX_FRAMES:,} frames. {_AT_THE_COMMAND_LINE}")
    if pixels > MAX_FRAME_PIXELS:
        raise HTTPException(413, "The video is larger than 4K. Scale it down, or count it with `soyops predict`.")
