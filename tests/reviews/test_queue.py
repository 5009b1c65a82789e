import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import pytest
from data.test_sequences import video
from harness import soyops
from lxml import etree
from reviews.builders import BOX, add, scene

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError, SoyOpsError
from soyops.core.images import decode_image, encode_jpeg
from soyops.core.names import field_key
from soyops.data.dataset import Dataset, Photo
from soyops.data.settings import DataSettings
from soyops.inference.detector import Detector
from soyops.inference.identity import Identity
from soyops.inference.options import PredictOptions
from soyops.reviews.capture import Capturer, PredictedPhoto, describe
from soyops.reviews.exchange import export_queue, import_reviews
from soyops.reviews.field_split import split_of_named
from soyops.reviews.queue import Conflict, Gone, Queue
from soyops.reviews.quota import trim
from soyops.reviews.ranking import informativeness_of, rank_queue
from soyops.reviews.records import Batch, Decision, Labelled
from soyops.reviews.reviewed import as_source, reviewed_photos
from soyops.storage.base import FolderStore
from soyops.workflows.fine_tune import join_with_base
from soyops.workspace.settings import Settings

OTHER = Labelled(label="weed", xyxy=[60, 20, 90, 50])
ACCEPT, DISCARD = Decision(decision="accept"), Decision(decision="discard")


@pytest.fixture
def queue(tmp_path):
    made = Queue.of(FolderStore(tmp_path / "store"), "beans", "../北 <b>")
    made.declare()
    return made


def waiting(queue):
    return rank_queue(queue, queue.contents()).waiting


def test_informative_photos_come_first_and_test_photos_at_every_fourth_place_whatever_their_doubt(queue):
    training = [add(queue, seed, score=1 - seed / 10) for seed in range(7)]
    tests = [add(queue, seed, score=seed / 100, split="test") for seed in range(20, 26)]
    add(queue, 30, score=1, split="gap")
    tests.sort(key=lambda one: queue.capture(one).sha256)
    expected = [*training[:2], tests[0], *training[2:5], tests[1], *training[5:], *tests[2:]]
    assert waiting(queue) == expected
    for one in expected[:4]:
        queue.decide(one, ACCEPT)
    assert waiting(queue) == expected[4:]


def test_copies_of_a_photo_wait_once_and_not_at_all_once_it_is_reviewed(queue):
    first, *_ = (add(queue, 1, quality=quality) for quality in (90, 90, 80, 70, 60))
    other = add(queue, 2, score=0.1)
    assert waiting(queue) == [first, other]
    queue.decide(first, DISCARD)
    assert waiting(queue) == [other]


def test_doubt_rarity_and_drift_each_raise_a_photos_score(bundle, photo):
    detector, options = Detector(bundle), PredictOptions()
    image = detector.decode(photo, options)
    plain, found = detector.detect(image, options), detector.detect(image, options, near_misses=True)
    assert found.boxes == plain.boxes
    assert found.near_misses
    reference = bundle.manifest.reference.model_copy(update={"class_shares": [0.01, 0.33, 0.33, 0.33]})
    manifest = bundle.manifest.model_copy(update={"reference": reference})

    def reasons(class_id, score):
        one_box = replace(plain, boxes=Boxes([[0, 0, 50, 50]], [class_id], [score]))
        return informativeness_of(image.pixels, one_box, manifest)

    assert reasons(1, manifest.thresholds["2-seed"])["doubtful scores"] > reasons(1, 1)["doubtful scores"] == 0
    assert reasons(0, 0.9)["a rare class"] > reasons(1, 0.9)["a rare class"] == 0
    dark, usual = (informativeness_of(pixels, plain, bundle.manifest) for pixels in (image.pixels // 8, image.pixels))
    assert dark["unlike training"] > usual["unlike training"]


@pytest.mark.parametrize(
    "name", ["a/GX010189_frame{}_jpg.rf.abcdef12.jpg", "v/row.mp4_frame{:06}.jpg", "v/frame_{}.png"]
)
def test_a_video_is_cut_into_stretches_with_a_gap_between_the_splits(name):
    placed = {frame: split_of_named("q", name.format(frame), str(frame), [], 90) for frame in range(0, 5400, 10)}
    test, train = ([frame for frame in placed if placed[frame][1] == split] for split in ("test", "train"))
    assert min(abs(one - other) for one, other in product(test, train)) > 90
    assert len(test) / (len(test) + len(train)) == 1 / 4
    assert not {placed[frame][0] for frame in test} & {placed[frame][0] for frame in train}


def test_a_plot_is_never_cut_and_single_photos_are_drawn_at_random():
    frames = {split_of_named("q", f"plot7_v{n % 3}_frame{n}.jpg", str(n), [r"plot\d+"], 90) for n in range(0, 3000, 50)}
    assert len(frames) == 1
    assert {split_of_named("q", f"v{n}_frame5.jpg", "", [], 90)[1] for n in range(40)} == {"train", "test"}
    splits = [split_of_named("q", f"IMG_{n}.jpg", hashlib.sha256(bytes(n)).hexdigest(), [], 90)[1] for n in range(800)]
    assert splits.count("test") / 800 == pytest.approx(0.25, abs=0.04)


def test_a_capture_is_stored_under_the_names_of_format_1(queue):
    one = add(queue, 1, split="test")
    stored = json.loads(queue.store.read(f"{queue.folder}/{one}.capture.json"))
    assert (stored["side"], stored["lessons"]) == ("test", {"a": 0.5})
    assert Queue.find(queue.store, queue.key).capture(one).split == "test"


def test_names_stay_text():
    assert describe(scene(0), decode_image(scene(0)), "a\\b\0", version=1, classes=(), detections=[]).file == "a/b_.jpg"
    assert field_key(" North  3") == field_key("north 3") != field_key("north-3") == "north-3"
    assert field_key(field_key("../北")) == field_key("../北") != field_key("../南")
    assert field_key("../北").isalnum()


def test_of_reviewers_on_several_replicas_one_wins_and_the_others_are_told(queue):
    one = add(queue, 1)

    def attempt(reviewer):
        try:
            return (
                Queue.find(queue.store, queue.key).decide(one, Decision(decision="accept", reviewer=reviewer)).reviewer
            )
        except Conflict as conflict:
            return f"lost to {conflict.current.reviewer}"

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(attempt, "abcdefgh"))
    winner = queue.latest_review(one).reviewer
    assert sorted(outcomes, key=len) == [winner] + [f"lost to {winner}"] * 7
    assert attempt(winner) == winner  # a retried request
    with pytest.raises(Conflict):
        queue.decide(one, Decision(decision="discard", revision=5))
    queue.decide(one, Decision(decision="correct", detections=[OTHER], revision=1))
    assert attempt(winner) == winner  # also after a later review
    assert [queue.review(one, revision).detections[0].label for revision in (1, 2)] == ["soy", "weed"]


@pytest.mark.parametrize(
    ("label", "xyxy", "words"),
    [("soy", [0, 0, 500, 50], "outside"), ("soy", [50, 0, 10, 50], "no area"), ("Soy", [0, 0, 9, 9], "only by case")],
)
def test_a_box_that_cannot_be_right_is_refused(queue, label, xyxy, words):
    one = add(queue, 1)
    with pytest.raises(InputError, match=words):
        queue.decide(one, Decision(decision="correct", detections=[Labelled(label=label, xyxy=xyxy)]))
    assert waiting(queue) == [one]


def test_the_quota_drops_the_end_of_the_queue_and_never_reviewed_work(queue, tmp_path):
    ids = [add(queue, seed, score=seed / 10) for seed in range(6)]
    queue.decide(ids[0], ACCEPT)
    queue.decide(ids[1], DISCARD)
    size = sum(entry.size for file, entry in queue.contents().files.items() if file.startswith(tuple(ids[4:])))
    assert trim([queue], size) == 2
    assert waiting(queue) == [ids[5], ids[4]]
    assert (trim([queue], 0), queue.drop(ids[0])) == (2, False)
    assert set(queue.contents().revisions) == set(ids[:2])
    assert [
        photo.path.read_bytes() for photo in reviewed_photos(queue, queue.reviews(queue.contents()), tmp_path).photos
    ] == [scene(0)]


def test_a_photo_that_was_dropped_while_open_is_not_taken_as_reviewed(queue):
    one = add(queue, 1)
    review = queue.check(one, ACCEPT)
    Queue.find(queue.store, queue.key).drop(one)
    with pytest.raises(Gone):
        queue.append(one, review)
    assert not queue.contents().files


def test_a_damaged_photo_and_a_newer_format_are_refused(queue):
    one = add(queue, 1)
    queue.store.write(f"{queue.folder}/{one}.photo", scene(2))
    with pytest.raises(SoyOpsError, match="does not match its hash"):
        queue.photo(one)
    queue.store.write(f"reviews/queues/{queue.key}.json", b'{"format_version": 3}')
    with pytest.raises(InputError, match="format version 3"):
        Queue.every(queue.store)


def test_reopening_takes_back_only_what_was_new_in_that_version(queue):
    old, new = add(queue, 1), add(queue, 2)
    for version, taken in ((2, [old]), (3, [old, new])):
        queue.decide(taken[-1], ACCEPT)
        assert queue.new_reviews(queue.contents()) == 1
        queue.note_batch(Batch(version=version, revisions=dict.fromkeys(taken, 1)))
    assert (queue.reopen(9), queue.reopen(3), waiting(queue)) == (None, 1, [new])


def test_no_answer_waits_for_a_store_that_hangs_or_fails_with_one(bundle, photo, tmp_path):
    detector, outcomes = Detector(bundle, identity=Identity(bundle_hash="", model="pods", version=1)), []
    image = detector.decode(photo, PredictOptions())
    predicted = PredictedPhoto(photo.read_bytes(), None, image, detector.detect(image, PredictOptions()), detector)
    store, held, done = FolderStore(tmp_path), threading.Event(), threading.Event()

    def hold():
        with FolderStore(tmp_path).lock("creating"):
            held.set()
            done.wait()

    threading.Thread(target=hold).start()
    held.wait()
    capturer = Capturer(store, Settings().evolution, None, outcomes.append)
    ids = [capturer.offer("north", replace(predicted, content=bytes(size))) for size in (10, 200_000_000, 10)]
    assert ([bool(one) for one in ids], outcomes) == ([True, True, False], ["dropped"])
    (tmp_path / "reviews").write_text("a file in the folder's place")
    done.set()
    capturer.close()
    assert outcomes == ["dropped", "failed", "failed"]


def test_reviewed_photos_never_leak_into_a_test_set(tmp_path):
    def photo(name, seed, split, group, field=None, quality=90):
        (path := tmp_path / name).write_bytes(content := scene(seed, quality))
        boxes = Boxes([BOX.xyxy], [0])
        return Photo(hashlib.sha256(content).hexdigest(), name, path, (96, 72), boxes, group, split, field=field)

    base = [photo(f"{video}_frame1.jpg", n, video, video) for n, video in enumerate(("train", "validation", "test"))]
    reviewed = [
        photo("test_frame500.jpg", 10, "train", "a", "f"),
        photo("train_frame500.jpg", 11, "test", "b", "f"),
        photo("new_frame1.jpg", 12, "train", "c", "f"),
        photo("new_frame300.jpg", 12, "test", "d", "f", quality=70),
        photo("new_frame310.jpg", 13, "test", "d", "f"),
        photo("new_frame900.jpg", 14, "test", "e", "f"),
        photo("new_frame800.jpg", 15, None, "gap", "f"),
    ]
    joined, _ = join_with_base(Dataset(("soy",), tuple(base)), Dataset(("soy",), tuple(reviewed)), DataSettings(), "q")
    splits = {one.name: one.split for one in joined.field_part().photos}
    assert splits == {"train_frame500.jpg": "train", "new_frame1.jpg": "train", "new_frame900.jpg": "test"}
    assert joined.base_part().photos == tuple(base)


def test_a_video_that_only_its_content_reveals_is_one_group_in_one_split(tmp_path):
    def photo(name, content, split, field=None):
        (path := tmp_path / name).write_bytes(content)
        sha256 = hashlib.sha256(content).hexdigest()
        return Photo(sha256, name, path, (200, 200), Boxes([BOX.xyxy], [0]), sha256[:16], split, field=field)

    frames = tuple(
        photo(f"v1_{n}.jpg", encode_jpeg(pixels, 90), "train" if n % 3 else "test", "f")
        for n, (pixels, _) in enumerate(video(1))
    )
    base = Dataset(("soy",), (photo("base.jpg", scene(0), "train"),))
    placed = join_with_base(base, Dataset(("soy",), frames), DataSettings(), "q")[0].field_part().photos
    assert (len(placed), len({(one.group, one.split) for one in placed})) == (8, 1)


def test_the_bases_own_pattern_keeps_a_plot_whole_and_classes_are_renamed_once(tmp_path):
    def photo(name, seed, split, **more):
        (path := tmp_path / name).write_bytes(scene(seed))
        return Photo(
            hashlib.sha256(scene(seed)).hexdigest(), name, path, (96, 72), Boxes([BOX.xyxy], [0]), name, split, **more
        )

    base = Dataset(("crop", "weed"), (photo("plot1_0.jpg", 0, "train", group_by=r"plot\d+"),))
    photos = tuple(
        photo(f"plot{n % 12 + 2}_{n}.jpg", n, "test" if n < 13 else "train", field="f") for n in range(1, 25)
    )
    settings = DataSettings(classes={"rename": {"crop": "weed", "weed": "crop"}})
    joined, _ = join_with_base(base, Dataset(("crop",), photos), settings, "q")
    splits = {(one.name.partition("_")[0], one.split) for one in joined.field_part().photos}
    assert (len(splits), {split for _, split in splits}) == (12, {"train", "test"})
    assert dict(zip(joined.classes, joined.box_counts(), strict=True)) == {"crop": 25}
    assert as_source(Dataset(("crop",), photos), settings.classes).classes == ("weed",)


def test_a_drop_that_was_cut_short_leaves_the_photo_gone(queue):
    one = add(queue, 1)
    queue.store.write(f"{queue.folder}/{one}.review-1.json", b"dropped")
    assert waiting(queue) == []
    with pytest.raises(Gone):
        queue.decide(one, ACCEPT)


def test_label_studio_brings_back_only_what_people_submitted(queue, tmp_path):
    ids = [add(queue, seed) for seed in range(4)]
    export_queue(queue, ids, "label-studio", tmp_path / "out")
    file = tmp_path / "out" / "tasks.json"
    assert import_reviews(queue.store, file, "").outcomes == {"not reviewed": 4}
    tasks = json.loads(file.read_text())
    for task in tasks[:3]:
        task["annotations"] = [{"result": task["predictions"][0]["result"], "was_cancelled": task is tasks[2]}]
    tasks[1]["annotations"][0]["result"][0]["value"] |= {"rectanglelabels": ["weed"], "x": 50}
    (file := tmp_path / "export.json").write_text(json.dumps(tasks))
    for _ in range(2):
        assert import_reviews(queue.store, file, "team").outcomes == {"accepted": 1, "corrected": 1, "not reviewed": 2}
    assert queue.latest_review(ids[1]).detections == [Labelled(label="weed", xyxy=[48, 10, 88, 40])]
    assert set(waiting(queue)) == set(ids[2:])
    queue.note_batch(Batch(version=2, revisions=dict.fromkeys(ids[:2], 1)))
    assert (queue.reopen(2), import_reviews(queue.store, file, "").outcomes["corrected"]) == (2, 1)


def test_cvat_brings_back_only_what_was_changed_or_tagged(queue, tmp_path):
    ids = sorted(add(queue, seed) for seed in range(5))
    export_queue(queue, ids, "cvat", tmp_path / "out")
    document = etree.parse(tmp_path / "out" / "annotations.xml")
    images = document.findall("image")
    for image in (images[0], images[4]):
        image.find("box").set("xbr", "70")
    etree.SubElement(images[1], "tag", label="soyops-accept")
    etree.SubElement(images[2], "tag", label="soyops-discard")
    document.write(file := tmp_path / "export.xml")
    queue.decide(ids[4], DISCARD)
    outcomes = ("corrected", "accepted", "discarded", "not reviewed", "reviewed otherwise before")
    assert import_reviews(queue.store, file, "").outcomes == dict.fromkeys(outcomes, 1)
    assert queue.latest_review(ids[0]).detections[0].xyxy == [10, 10, 70, 40]
    assert waiting(queue) == [ids[3]]


@pytest.mark.parametrize("tool", ["label-studio", "cvat"])
def test_an_outline_stays_model_labelled_until_it_is_redrawn_in_another_tool(tool, queue, tmp_path):
    holed = [[[12, 12], [48, 12], [48, 38], [14, 36]], [[20, 20], [30, 20], [25, 30]]]
    sent = [
        Labelled(label="soy", score=0.8, xyxy=[10, 10, 50, 40], outline=holed, outlined_by="beans:1"),
        Labelled(
            label="soy", score=0.8, xyxy=[60, 9, 90, 36], outline=[[[60, 9], [90, 9], [60, 36]]], outlined_by="beans:1"
        ),
    ]
    ids = sorted(add(queue, seed, boxes=sent) for seed in range(2))
    export_queue(queue, ids, tool, tmp_path / "out")
    if tool == "cvat":
        document = etree.parse(tmp_path / "out/annotations.xml")
        etree.SubElement(document.find("image"), "tag", label="soyops-accept")
        document.findall("image/polygon")[-1].set("points", "48,9;90,9;60,36")
        document.write(file := tmp_path / "export.xml")
    else:
        assert "PolygonLabels" in (tmp_path / "out/interface.xml").read_text()
        tasks = json.loads((tmp_path / "out/tasks.json").read_text())
        tasks[1]["predictions"][0]["result"][1]["value"]["points"][0][0] = 50
        (file := tmp_path / "export.json").write_text(
            json.dumps([task | {"annotations": task["predictions"]} for task in tasks])
        )
    assert import_reviews(queue.store, file, "").outcomes == {"accepted": 1, "corrected": 1}
    accepted, corrected = (queue.latest_review(one).detections for one in ids)
    assert accepted == [box.model_copy(update={"score": None}) for box in sent]
    assert corrected == [
        accepted[0],
        Labelled(label="soy", xyxy=[48, 9, 90, 36], outline=[[[48, 9], [90, 9], [60, 36]]]),
    ]


def corrected_in_label_studio(queue, ids, folder):
    export_queue(queue, ids, "label-studio", folder)
    tasks = json.loads((folder / "tasks.json").read_text())
    for task in tasks:
        task["annotations"] = [{"result": task["predictions"][0]["result"]}]
        task["annotations"][0]["result"][0]["value"]["rectanglelabels"] = ["weed"]
    (file := folder / "export.json").write_text(json.dumps(tasks))
    return file


def test_the_quota_never_drops_a_photo_that_was_exported_for_review(queue, tmp_path):
    ids = [add(queue, seed) for seed in range(5)]
    queue.drop(ids[0])
    file = corrected_in_label_studio(queue, ids[:3], tmp_path / "out")
    assert (trim([queue], 0), queue.drop(ids[1])) == (2, False)
    imported = import_reviews(queue.store, file, "")
    assert (imported.outcomes, imported.unsaved) == ({"corrected": 2}, [])


def test_an_import_fails_unless_every_correction_is_saved(queue, tmp_path, monkeypatch):
    ids = [add(queue, seed) for seed in range(3)]
    file = corrected_in_label_studio(queue, ids, tmp_path / "out")
    queue.decide(ids[0], ACCEPT)
    monkeypatch.setenv("SOYOPS_STORAGE", queue.store.url)
    refused = soyops(tmp_path, "reviews", "import", file, "--json", expect=2)
    assert refused.json == {"corrected": 2, "reviewed otherwise before": 1}
    assert f"{ids[0]}.jpg" in refused.stderr
    assert soyops(tmp_path, "reviews", "import", file, "--replace", "--json").json == {"corrected": 3}
    assert [queue.latest_review(one).revision for one in ids] == [2, 1, 1]
    assert queue.latest_review(ids[0]).detections[0].label == "weed"

    for other_name in ("renamed", queue.new_id()):
        (other := tmp_path / "other.json").write_text(file.read_text().replace(ids[1], other_name))
        (message,) = import_reviews(queue.store, other, "someone else").unsaved
        assert "labels for 1 photo were not saved" in message

    queue.decide(ids[2], Decision(decision="discard", revision=1))
    assert import_reviews(queue.store, file, "").outcomes == {"corrected": 2, "reviewed otherwise before": 1}
