import json
import struct

import cv2
import numpy as np
import pytest

from soyops.core.images import decode_image
from soyops.inference.detector import Detector
from soyops.serving import schemas
from soyops.serving.limits import MAX_FRAMES
from soyops.workspace.context import Context

DETECT = "/v1/models/pods/detect"


def written(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path.read_bytes()


@pytest.fixture
def video(photo, tmp_path):
    pixels = decode_image(photo).pixels
    return written(tmp_path / "walk.mp4", [np.roll(pixels, shift, axis=0) for shift in (0, 40, 80, 120, 80)])


def test_a_video_gets_pythons_answer(client, video, first_run, tmp_path):
    bundle, identity = Context.open(first_run[0]).open_model("pods:1")
    expected = Detector(bundle, identity=identity, parallel=True).batch(path := tmp_path / "walk.mp4").to_dict()
    answer = client.post(DETECT, content=video, params={"file": str(path)}).json()
    assert answer == {"model": "pods", "version": 1, **json.loads(json.dumps(expected))}
    assert schemas.OneVideo.model_validate(answer).videos[0].totals.pods > 30
    assert client.post(DETECT, files={"file": (str(path), video)}).json() == answer


def test_what_is_past_the_limits_or_no_video_is_refused(client, video, jpeg, tmp_path):
    long = written(tmp_path / "long.mp4", [np.zeros((16, 16, 3), np.uint8)] * (MAX_FRAMES + 1))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{tmp_path / 'walk.mp4'}\n#EXT-X-ENDLIST\n".encode()
    for request, status, words in (
        ({"content": long}, 413, "over 3,600 frames"),
        ({"content": video[:2000]}, 400, "The upload is empty or not a video"),
        ({"content": struct.pack(">I4s", 8, b"ftyp") + playlist}, 400, "not a video"),
        ({"content": playlist}, 400, "image"),
        ({"files": [("file", ("a", video)), ("file", ("b", jpeg))]}, 400, "by itself"),
        ({"content": video, "params": {"preview": True}}, 400, "are for photos"),
        ({"content": video, "params": {"marker": True}}, 400, "its own scale"),
    ):
        response = client.post(DETECT, **request)
        assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text
