"""Photos whose names tell nothing."""

from datetime import timedelta

import numpy as np
import pytest
from data.test_sequences import video
from playwright.sync_api import expect

from soyops.core.images import decode_image, encode_jpeg
from soyops.data.dataset import source_of
from soyops.inference.detector import Detector
from soyops.inference.identity import Identity
from soyops.inference.options import PredictOptions
from soyops.reviews.capture import Capturer, PredictedPhoto, describe
from soyops.reviews.field_split import split_of_upload
from soyops.reviews.records import Labelled
from soyops.reviews.settings import EvolutionSettings
from soyops.reviews.uploads import UploadSequences


@pytest.mark.parametrize("name", ["image.jpg", None])
def test_ten_trays_of_one_name_all_wait_and_are_drawn_one_by_one(field, reviewer, bundle, trays, name):
    detector = Detector(bundle, identity=Identity(bundle_hash="", model="beans", version=1))
    capturer, ids = Capturer(field.store, EvolutionSettings(), None, lambda outcome: None), []
    for path in sorted((trays / "images").iterdir())[:10]:
        image = detector.decode(path, PredictOptions())
        predicted = PredictedPhoto(path.read_bytes(), name, image, detector.detect(image, PredictOptions()), detector)
        ids.append(capturer.offer(field.subject.field, predicted))
    capturer.close()
    expect(reviewer().page.locator("#progress-text")).to_have_text(
        "0 of 50 reviews to the next fine-tuning · 10 waiting"
    )
    assert len({source_of(capture.group) for capture in field.captures(ids).values()}) == 10


def sequences_of(queue, frames):
    """The first upload of each frame's sequence. A frame is its pixels, its boxes and the seconds since the last."""
    firsts, elapsed = [], 0
    for pixels, boxes, pause in frames:
        content, review_id, elapsed = encode_jpeg(pixels, 90), queue.new_id(), elapsed + pause
        detections = [Labelled(label="soy", xyxy=xyxy) for _, *xyxy in boxes]
        capture = describe(content, decode_image(content), "", version=1, classes=("soy",), detections=detections)
        capture = capture.model_copy(update={"time": capture.time + timedelta(seconds=elapsed)})
        firsts.append(UploadSequences().place(queue, review_id, capture, content).first)  # each on another replica
        queue.add(review_id, capture, content)
    return firsts


def test_frames_that_overlap_are_one_sequence_however_slowly_they_come(field):
    frames = [(pixels, boxes, 60) for seed in (1, 2) for pixels, boxes in video(seed)]
    assert sequences_of(field, frames) == [1] * 8 + [9] * 8


@pytest.mark.parametrize(("pause", "first"), [(1, 1), (60, 5)])
def test_a_stream_goes_on_past_a_frame_that_cannot_be_aligned_unless_it_has_paused(field, pause, first):
    frames = [(pixels, boxes, 1) for pixels, boxes in video(1)]
    frames.insert(4, (np.full_like(frames[0][0], 90), [], pause))
    assert sequences_of(field, frames) == [1] * 4 + [first] + [1] * 4


def test_a_long_sequence_is_cut_as_a_video_is_and_stays_one_piece_of_evidence():
    groups, splits = zip(*(split_of_upload("q", 7, frame, 90) for frame in range(540)), strict=True)
    assert [splits.count(split) for split in ("train", "test", "gap")] == [270, 90, 180]
    assert len(set(map(source_of, groups))) == 1
    singles = [split_of_upload("q", first, 0, 90)[1] for first in range(800)]
    assert (set(singles), singles.count("test") / 800) == ({"train", "test"}, pytest.approx(0.25, abs=0.04))
