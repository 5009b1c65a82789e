import csv
import json
import math
from itertools import pairwise

import av
import cv2
import numpy as np
import pytest
from harness import soyops

from soyops import Workspace
from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.images import decode_image
from soyops.core.outlines import Outlines
from soyops.core.roles import Roles
from soyops.inference.batch import keyframe_answerer
from soyops.inference.checks import PhotoWarning
from soyops.inference.detector import Detector
from soyops.inference.options import PredictOptions
from soyops.inference.prediction import Prediction
from soyops.inference.video import Frame, read_frames
from soyops.inference.video_counts import count_video

SIZE, RATE, CLASSES = (320, 240), 10, ("soy", "weed")


def soil(seed, size=(1400, 900)):
    random = np.random.default_rng(seed)
    layers = [cv2.resize(random.normal(size=(size[1] // n, size[0] // n)), size) for n in (3, 10, 30)]
    return (128 + 25 * sum(layers)).clip(0, 255).astype(np.uint8)[..., None].repeat(3, axis=2)


GROUND = soil(0)
CENTRES = np.array([(x, y) for x in range(45, 1400, 50) for y in range(40, 900, 80)], float)
PLANTS = Boxes(np.hstack([CENTRES - 12, CENTRES + 12]), np.arange(len(CENTRES)) % 3 == 0)


def line(*points, step=25):
    """The camera's places, from each point to the next. A point that is given twice is a stop."""
    legs = pairwise(points)
    return np.vstack([np.linspace(a, b, math.ceil(math.dist(a, b) / step) or 15) for a, b in legs])


def walk(places, spoil=lambda number, pixels: pixels, detect=lambda number, boxes: boxes, zoom=lambda place: 1):
    """The count of a shaky camera and a perfect detector, and the plants that were in view."""
    random, matrices, seen = np.random.default_rng(1), [], np.zeros(len(PLANTS))
    for place in places:
        turn, scale = random.normal(0, 1), random.normal(1, 0.005) * zoom(place)
        matrices.append(matrix := cv2.getRotationMatrix2D(place, turn, scale))
        matrix[:, 2] += np.divide(SIZE, 2) - place + random.normal(0, 1.5, 2)
        moved = PLANTS.transformed(matrix)
        seen = np.maximum(seen, moved.clipped(SIZE).areas / moved.areas)

    def answer(frame, _):
        moved = PLANTS.transformed(matrices[frame.number]).replace(scores=np.full(len(PLANTS), 0.9))
        boxes = detect(frame.number, moved.clipped(SIZE)[moved.clipped(SIZE).areas > moved.areas / 3])
        place = {"frame": frame.number, "seconds": frame.seconds}
        return Prediction("walk", SIZE, CLASSES, boxes, Roles(crop=("soy",)), 1, thresholds=(0.5, 0.5), **place)

    frames = (Frame(n, n / RATE, spoil(n, cv2.warpAffine(GROUND, one, SIZE))) for n, one in enumerate(matrices))
    return count_video(frames, answer), PLANTS[seen > 1 / 3]


A, B, C = (170, 120), (620, 120), (1070, 120)
WALKS = {
    "on": line(A, C),
    "stop": line(A, B, B, C),
    "step back": line(A, B, (370, 120), C),
    "there and back": line(A, C, A),
    "next row": line(A, B, (620, 280), (170, 280)),
    "around": line(A, B, (620, 600), (170, 600), A, B),
    "still": line(A, A),
}


@pytest.mark.parametrize("name", WALKS)
def test_each_plant_counts_once_however_the_camera_moves(name):
    video, plants = walk(WALKS[name])
    assert (list(video.counts.values()), video.warnings) == (plants.counts(2).tolist(), ())
    tracks = {(one["track"], one["label"]) for frame in video.frames for one in frame.detections}
    assert sorted(track for track, _ in tracks) == list(range(1, len(plants) + 1))


def test_old_ground_is_recognised_after_a_loop_that_misleads_dead_reckoning():
    """The camera is lower on the way back, which therefore seems longer by two pictures."""
    places = line(A, (1220, 120), (1220, 640), (170, 640), A, (420, 120), step=35)
    video, plants = walk(places, zoom=lambda place: np.interp(place[1], (250, 600), (1, 1.6)))
    assert (len(video.boxes), video.warnings) == (len(plants), ())


def test_frames_that_show_nothing_new_are_skipped_and_the_area_is_that_of_the_ground():
    (on, _), (back, _), (still, _) = (walk(WALKS[name]) for name in ("on", "there and back", "still"))
    assert len(still.frames) <= 3 and len(back.frames) <= len(on.frames) + 4 < 0.75 * len(on.placements)
    assert back.totals["square_metres"] == pytest.approx((900 + 320) * 240 / 320**2, rel=0.05)
    assert back.totals["weeds_per_square_metre"] == pytest.approx(
        back.counts["weed"] / back.totals["square_metres"], 1e-4
    )
    drawn = list(back.boxes_by_frame())
    assert len(drawn) == len(WALKS["there and back"])
    assert set(drawn[-1].tracks) == set(drawn[0].tracks) and len(drawn[0]) == 18


def test_the_whole_track_decides_the_class_and_a_passing_detection_does_not_count():
    calls = iter(range(1000))

    def erring(number, boxes):
        if not 8 < number < 28:
            return boxes
        call = next(calls)
        boxes = boxes.replace(class_ids=1 - boxes.class_ids) if call == 3 else boxes[:0] if call == 6 else boxes
        return Boxes.join([boxes, Boxes([[150, 72, 166, 88]], [1], [0.99])]) if call == 4 else boxes

    video, plants = walk(WALKS["on"], detect=erring)
    assert list(video.counts.values()) == plants.counts(2).tolist()
    assert len({(one["track"], one["label"]) for frame in video.frames for one in frame.detections}) == len(plants)


def test_a_clump_that_is_sometimes_one_box_does_not_count_beside_its_plants():
    calls = iter(range(1000))

    def merging(_, boxes):
        """In every third keyframe, the upper two rows of plants are one row of boxes."""
        if next(calls) % 3 != 1:
            return boxes
        upper, lower = boxes[boxes.xyxy[:, 1] < 70], boxes[boxes.xyxy[:, 1] > 150]
        return Boxes.join([upper.moved_to(np.add(upper.xyxy, (0, 0, 0, 80))), lower])

    video, _ = walk(line(A, C), detect=merging)
    middle = [200 < frame.frame * 25 < 700 for frame in (video.frames[place] for place in video.best_frames)]
    assert sum(middle) > 20 and video.boxes.sizes_wh[middle].max() < 30


@pytest.mark.parametrize(("dark", "warned"), [(range(2), False), (range(20, 21), False), (range(20, 24), True)])
def test_dark_frames_add_nothing_and_a_long_stretch_is_named(dark, warned):
    video, plants = walk(
        line(A, A, C), lambda n, pixels: pixels * (n not in dark), lambda n, boxes: boxes[:0] if n in dark else boxes
    )
    assert len(video.boxes) == len(plants)
    assert ["from 1.90 to 2.40 s" in warning.message for warning in video.warnings] == [True] * warned


def test_a_cut_to_other_ground_is_named_and_a_cut_back_adds_nothing():
    first, second = line(A, B), line((170, 680), (620, 680))
    video, plants = walk(np.vstack([first, second, first]))
    assert len(video.boxes) == len(plants)
    (warning,) = video.warnings
    assert warning.kind == "motion_lost" and "from 1.70 to 1.90 s" in warning.message
    assert [frame.frame for frame in video.frames if frame.warnings] == [19, 37]


def test_only_a_neighbour_in_the_same_frame_can_hide_an_object():
    def outlined(_, boxes):
        """A soy plant's outline is a bar of 20 by 6 pixels, and a weed's one of 20 by 3."""
        centres, widths = (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2, np.where(boxes.class_ids, 3, 6)
        corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
        rings = [[centre + corners * (20, width)] for centre, width in zip(centres, widths, strict=True)]
        return boxes.replace(outlines=Outlines.of(rings))

    video, plants = walk(WALKS["next row"], detect=outlined)
    assert not video.sizes.hidden.any()
    assert video.sizes.area == pytest.approx(np.where(video.boxes.class_ids, 60, 120) * (1000 / 320) ** 2)
    assert video.totals["measured"] == (~video.sizes.cut_by_edge).sum() > 0.8 * len(plants)


def test_objects_that_move_are_warned_of():
    random = np.random.default_rng(0)
    video, _ = walk(WALKS["on"], detect=lambda _, boxes: boxes[:4].shifted(*random.uniform(0, 160, 2)))
    assert [warning.kind for warning in video.warnings] == ["unsteady"]


def test_the_first_keyframes_scale_serves_the_others_while_it_fits():
    asked = []

    def detect(pixels, options):
        asked.append(options.tile_size)
        warnings = (PhotoWarning("scale", "Too far."),) * bool(options.tile_size and not pixels.any())
        one = Boxes([[9, 9, 30, 30]], [0])
        return Prediction(
            None, SIZE, CLASSES, one, Roles(), warnings=warnings, thresholds=(0, 0), zoom=4, is_mosaic=True
        )

    frames = [Frame(n, n, GROUND[:240, 60 * n : 60 * n + 320] * (n < 2)) for n in range(3)]
    video = count_video(frames, keyframe_answerer(detect, PredictOptions(), "walk"))
    assert (asked[0], asked.count(80), asked.count(None)) == (None, 2, 2)
    assert "scale" not in {warning.kind for frame in video.frames for warning in frame.warnings}


def test_the_command_gives_a_row_a_video_and_draws_a_video(bundle, trays, tmp_path):
    first, second = (decode_image(trays / "images" / f"tray_000{n}.jpg").pixels for n in (1, 2))
    ground, path = np.hstack([first, second]), tmp_path / "plot7.mp4"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), RATE, (768, 576))
    for left in (*range(0, 769, 64), 704, 640, 640):
        writer.write(np.ascontiguousarray(ground[:, left : left + 768, ::-1]))
    writer.release()
    options = ["--model", bundle.folder, "--names", "plot{plot}", "--out", out := tmp_path / "out.csv", "--json"]
    answer = soyops(tmp_path, "predict", path, *options, "--draw", tmp_path / "drawn").json
    (video,), (row,) = answer["videos"], csv.DictReader(out.read_text("utf-8-sig").splitlines())
    tracks = {one["track"] for image in answer["images"] for one in image["detections"]}
    assert len(tracks) == sum(video["counts"].values()) == int(row["total"])
    assert (video["frames"], video["columns"], row["plot"]) == (16, {"plot": "7"}, "7")
    detector = Detector(bundle, parallel=True)
    assert len(tracks) == pytest.approx(sum(len(one.boxes) for one in detector([first, second])), rel=0.15)
    batch = detector.batch(path)
    assert json.loads(json.dumps(batch.to_dict()["images"])) == answer["images"]
    assert sorted(batch.to_pandas()["track"]) == sorted(tracks)

    drawn = tmp_path / "drawn" / "plot7.mp4.boxes.mp4"
    with av.open(str(drawn)) as container:
        assert container.streams.video[0].cctx.name == "h264"
    pairs = list(zip(read_frames(drawn), read_frames(path), strict=True))
    assert all(ours.seconds == theirs.seconds for ours, theirs in pairs)
    assert 0.02 < (cv2.absdiff(pairs[-1][0].pixels, pairs[-1][1].pixels).max(axis=2) > 60).mean() < 0.5

    space, other = Workspace(None), tmp_path / "other.mp4"
    other.write_bytes(path.read_bytes())
    for draw, words in ((path, "the video itself"), (other, "not a drawn video"), (tmp_path / "a.avi", "ends in .mp4")):
        with pytest.raises(InputError, match=words):
            space.predict(path, model=bundle.folder, draw=draw)
    with space.stream(path, model=bundle.folder, draw=drawn, out=tmp_path / "objects.csv", format="objects"):
        assert len((tmp_path / "objects.csv").read_text().splitlines()) == len(tracks) + 1


def test_a_video_that_breaks_off_has_one_row_with_its_error_and_is_in_no_sum(bundle, photo, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    writer = cv2.VideoWriter(str(whole := videos / "a_1.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 2, (768, 576))
    for _ in range(8):
        writer.write(np.ascontiguousarray(decode_image(photo).pixels[..., ::-1]))
    writer.release()
    (cut := videos / "a_2.avi").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    space, options = Workspace(None, quiet=True), {"model": bundle.folder, "names": "{genotype}_{rep}"}
    space.predict(videos, out=(out := tmp_path / "out.csv"), **options)
    first, second = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert (first["error"], "breaks off" in second["error"], int(second["total"]) > 0) == ("", True, True)
    for source, expected in ((videos, (1, int(first["total"]))), (cut, (0, None))):
        (row,) = space.predict(source, by="genotype", **options).rows
        assert (row["videos"], row["total"], row["error"]) == (*expected, "1 could not be read.")
