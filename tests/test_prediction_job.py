import csv
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from harness import eventually, snapshot, soyops

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.roles import Roles
from soyops.inference.checks import PhotoWarning
from soyops.inference.detector import Detector
from soyops.inference.options import PredictOptions
from soyops.inference.prediction import Prediction
from soyops.inference.video import read_frames
from soyops.reports.predictions import CountsCsv
from soyops.workflows import predict_shards as shards
from soyops.workflows.predict import PredictionJob
from soyops.workspace.context import Context

FORMATS = ["csv", "json", "coco", "label-studio"]


@pytest.fixture(scope="module")
def detector(bundle):
    return Detector(bundle, parallel=True)


@pytest.fixture
def job(bundle, trays, tmp_path):
    """On five photos and a broken one."""
    (photos := tmp_path / "photos").mkdir()
    for path in sorted((trays / "images").iterdir())[:5]:
        shutil.copy(path, photos)
    (photos / "empty.jpg").touch()
    return PredictionJob(Context(), photos, str(bundle.folder), PredictOptions(), tmp_path / "out.csv")


def run(job, also=()):
    """What it said."""
    notes = []
    with job.run(notes.append, also) as results:
        return "\n".join(notes + results.warnings())


@pytest.fixture
def stop(monkeypatch):
    """Runs a job, and presses Ctrl-C once it has three answers."""
    from soyops.workflows.predict import Results

    def run_and_stop(job):
        add = Results.add

        def add_three(results, prediction):
            if len(results) == 3:
                raise KeyboardInterrupt
            return add(results, prediction)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Results, "add", add_three)
            run(job)

    return run_and_stop


def unbroken(job):
    run(other := replace(job, out=job.out.with_stem("unbroken")))
    return other.out.read_bytes()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_stopped_job_goes_on_past_a_torn_line_and_ends_as_an_unbroken_one(job, stop, kind):
    stop(job := replace(job, format=kind))
    unfinished = job.out.with_name("out.csv.unfinished")
    assert job.out.read_bytes().count(b"\n") == 4 if kind == "csv" else not job.out.exists()
    for torn in filter(os.path.exists, (job.out, unfinished)):
        os.truncate(torn, torn.stat().st_size - 7)
    assert "2 answered before" in run(job)
    assert (job.out.read_bytes(), unfinished.exists()) == (unbroken(job), False)


def test_changed_added_and_removed_photos_are_not_taken_from_before_the_stop(job, stop, trays):
    stop(job)
    shutil.copy(trays / "images" / "tray_0009.jpg", job.source / "tray_0001.jpg")
    (job.source / "tray_0002.jpg").rename(job.source / "a new one.jpg")
    assert "1 answered before" in run(job)
    assert job.out.read_bytes() == unbroken(job)


def test_other_options_or_another_model_start_anew(job, stop, bundle, tmp_path):
    stop(job)
    assert "starts anew" in run(other := replace(job, options=PredictOptions(min_score=0.9)))
    assert job.out.read_bytes() == unbroken(other)
    stop(job)
    other = shutil.copytree(bundle.folder, tmp_path / "other")
    (other / "manifest.json").write_text(bundle.manifest.model_copy(update={"parameters": 1}).model_dump_json())
    assert "starts anew" in run(replace(job, model=str(other)))


def write_video(path, count):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 4, (96, 64))
    for number in range(count):
        writer.write(np.random.default_rng(number).integers(0, 256, (64, 96, 3), np.uint8))
    writer.release()
    return path


def test_a_video_goes_on_from_its_frame(job, stop, tmp_path):
    stop(job := replace(job, source=write_video(tmp_path / "row.mp4", 6), every_frame=True))
    assert "3 answered before" in run(job)
    assert job.out.read_bytes() == unbroken(job)


def test_tracked_videos_go_on_from_the_last_whole_one(job, stop, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    for number in range(4):
        write_video(videos / f"{number}.mp4", 3)
    stop(job := replace(job, source=videos))
    assert "3 answered before" in run(job)
    assert job.out.read_bytes() == unbroken(job)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_the_command_goes_on_after_a_kill(job, tmp_path):
    for number in range(40):
        os.link(job.source / f"tray_000{number % 5 + 1}.jpg", job.source / f"{number}.jpg")
    arguments = ["predict", job.source, "--model", job.model, "--out", job.out]
    with subprocess.Popen([sys.executable, "-m", "soyops", *arguments]) as process:
        eventually(job.out.exists, pause=0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "Going on" in soyops(tmp_path, *arguments, expect=2).stderr
    assert job.out.read_bytes() == unbroken(job)


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_memory_does_not_grow_with_the_boxes(job, monkeypatch, kind):
    def crowded(detector, source, options):
        if source.name == "0.jpg":
            tracemalloc.clear_traces()  # the model is no part of it
        return Prediction(str(source), (9, 9), ("pod",), Boxes(np.ones((200, 4)), np.zeros(200)), Roles())

    monkeypatch.setattr(Detector, "answer", crowded)
    for number in range(400):
        (job.source / f"{number}.jpg").touch()
    run(replace(job, source=job.source / "0.jpg", format=kind))  # the imports
    tracemalloc.start()
    run(replace(job, format=kind))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 200 * 25  # the bare arrays take 49 bytes per box


def test_an_output_replaces_only_an_earlier_one_of_its_kind(job, trays, tmp_path):
    one = replace(job, source=job.source / "tray_0001.jpg")
    for kind in FORMATS * 2:
        run(replace(one, format=kind, out=tmp_path / f"earlier-{kind}"))
    (tmp_path / "labels").write_text("file,class,xmin,ymin,xmax,ymax\r\na.jpg,pod,1,2,3,4\r\n", "utf-8-sig")
    (tmp_path / "by hand").write_bytes((tmp_path / "earlier-csv").read_bytes().replace(b"error", b"error,by hand"))
    tasks = json.loads((tmp_path / "earlier-label-studio").read_text())
    (tmp_path / "corrected").write_text(json.dumps([task | {"annotations": []} for task in tasks]))
    (tmp_path / "peer").write_text(json.dumps([{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1}]))
    (tmp_path / "tasks.interface.xml").write_text("<View><Header value='Our own'/></View>")
    (tmp_path / "drawn").mkdir()
    (tmp_path / "drawn" / "tray_0001.jpg.boxes.jpg").write_text("notes")
    shutil.copy(trays / "annotations.json", tmp_path)
    before = snapshot(tmp_path)
    for kind in FORMATS:
        others = [f"earlier-{other}" for other in FORMATS if other != kind]
        for name in ("labels", "by hand", "corrected", "peer", "annotations.json", one.source, *others):
            with pytest.raises(InputError, match="not replaced"):
                run(replace(one, format=kind, out=tmp_path / name))
    for changes in ({"format": "label-studio", "out": tmp_path / "tasks.json"}, {"draw": tmp_path / "drawn"}):
        with pytest.raises(InputError, match="not replaced"):
            run(replace(one, **changes))
    assert snapshot(tmp_path) == before


def test_drawings_and_the_counts_of_release_0_3_are_replaced(job, tmp_path):
    job.out.write_bytes(
        "file,1-seed,total,pods,seeds,seeds_per_pod,error\r\na.jpg,1,1,1,1,1.0,\r\n".encode("utf-8-sig")
    )
    for _ in range(2):
        run(replace(job, source=job.source / "tray_0001.jpg", draw=tmp_path / "drawn"))
    assert b"tray_0001.jpg" in job.out.read_bytes()


@pytest.fixture
def dim_second_photo(monkeypatch):
    answer, warnings = Detector.answer, (PhotoWarning("dim", "Add light."),)

    def with_warning(detector, source, options):
        return replace(answer(detector, source, options), warnings=warnings * ("0002" in source.name))

    monkeypatch.setattr(Detector, "answer", with_warning)


@pytest.mark.usefixtures("dim_second_photo")
def test_warnings_are_in_the_csv_the_table_and_the_terminal(job):
    assert f"Warning (dim) for 1 photo:\n  {job.source / 'tray_0002.jpg'}: Add light." in run(job)
    rows = csv.DictReader(job.out.read_text("utf-8-sig").splitlines())
    assert [row["warnings"] for row in rows] == ["", "dim: Add light.", "", "", "", ""]
    with replace(job, out=None).run(print, ["csv"]) as results:
        header, rows = results.table()
    assert (header[-1], [row[-1] for row in rows]) == ("warnings", ["", "dim", "", "", ""])


def test_the_csv_names_the_columns_that_rest_on_a_waived_class():
    prediction = Prediction("a.jpg", (9, 9), ("soy", "grass"), Boxes(), Roles(crop=("soy",)), waived={"grass": "rare"})
    assert CountsCsv().entry(prediction)["waived"] == "grass; weeds; weed_cover"


@pytest.mark.usefixtures("dim_second_photo")
def test_shards_carry_warnings_and_replace_no_labels(job, first_run, tmp_path):
    context = Context.open(first_run[0])
    plan = shards.plan_shards(context, "pods:1", None, str(job.source), str(job.out), 2, PredictOptions())
    stored = [shards.predict_shard(context, plan, shard).model_dump_json() for shard in range(2)]
    summary = shards.merge_shards(context, plan, list(map(shards.ShardResult.model_validate_json, stored)))
    assert (summary["photos"], summary["failed"], summary["warnings"]) == (5, 1, {"dim": 1})
    prefix = f"{job.source}{os.sep}".encode()
    whole = unbroken(replace(job, context=context, model="pods:1"))
    assert job.out.read_bytes().replace(prefix, b"") == whole.replace(prefix, b"")
    job.out.write_text("file,class,xmin,ymin,xmax,ymax")
    with pytest.raises(InputError, match="not replaced"):
        shards.plan_shards(context, "pods:1", None, str(job.source), str(job.out), 2, PredictOptions())


def test_coco_results_reach_down_to_the_gates_lowest_score_and_counts_do_not(job, detector):
    job = replace(job, source=job.source / "tray_0001.jpg", format="coco")
    with job.run(print, ["csv"]) as results:
        assert [row["total"] for row in results.entries("csv")] == [len(detector(job.source).boxes)]
    assert job.out.read_bytes() == unbroken(job)
    scores = [result["score"] for result in json.loads(job.out.read_text())]
    assert scores == pytest.approx(detector(job.source, 0.005).boxes.scores, abs=1e-5)
    assert len(scores) > len(detector(job.source).boxes)


def trimmed(content, seconds):
    """As a phone trims: the frames stay, and the track's length and its edit list say which are shown."""
    content = bytearray(content)
    (ticks_per_second,) = struct.unpack_from(">I", content, content.rindex(b"mvhd") + 16)
    for box, offset in ((b"tkhd", 24), (b"elst", 12)):
        struct.pack_into(">I", content, content.rindex(box) + offset, seconds * ticks_per_second)
    return content


def test_a_trimmed_video_is_whole_and_one_that_lost_its_end_is_not(tmp_path):
    video = write_video(tmp_path / "row.mp4", 40)
    video.write_bytes(content := trimmed(video.read_bytes(), 6))
    assert len(list(read_frames(video))) == 24
    end = content.rindex(b"moov") - 4
    content[end // 4 : end] = bytes(end - end // 4)  # as a download leaves it when it breaks off
    video.write_bytes(content)
    with pytest.raises(InputError, match=r"breaks off after \d+ of 24 frames"):
        list(read_frames(video))
