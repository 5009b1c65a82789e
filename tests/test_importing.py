"""A detector from another framework gives its own boxes here, or is refused with the reason."""

import time
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest
from foreign_models import write_foreign
from harness import assert_same_boxes, snapshot, soyops
from reviews.builders import add

from soyops import InputError, Workspace
from soyops.core.boxes import Boxes
from soyops.core.images import decode_image
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset
from soyops.importing.bundling import make_bundle
from soyops.importing.layouts import output_formats, suits_values
from soyops.inference.conventions import InputFormat, OutputFormat
from soyops.inference.detector import Detector
from soyops.inference.processing import detect
from soyops.inference.runtimes import open_runtime, open_session
from soyops.inference.suppression import SuppressionSettings
from soyops.reviews.queue import Queue
from soyops.reviews.records import Decision
from soyops.serving.launch import running_service
from soyops.workflows.label import FolderReviewService, label_queue
from soyops.workspace.context import Context

CLASSES = ["1-seed", "2-seed", "3-seed", "4-seed"]
YOLO_NOTES = {"names": dict(enumerate(CLASSES)), "stride": 32, "imgsz": [768, 768], "task": "detect"}
MIN_SCORE = 0.3
YOLOV5, YOLOV8 = (SuppressionSettings(iou=iou, across_classes=False) for iou in (0.45, 0.5))
IN_THE_FILE = SuppressionSettings(iou=0.5, across_classes=True)


@pytest.fixture
def foreign(bundle, tmp_path):
    return lambda layout, **options: write_foreign(
        bundle.folder / "model.onnx", tmp_path / "a b.onnx", layout, **options
    )


@pytest.fixture
def bundled(tray_dataset, tmp_path):
    """With one training and one validation photo, which is enough for trays, and no test photo."""
    few = Dataset(tray_dataset.classes, tuple(tray_dataset.subset(one).photos[0] for one in ("train", "validation")))

    def make(file, classes=None, image_size=None, dataset=few):
        (tmp_path / "bundle").mkdir(exist_ok=True)
        return make_bundle(file, dataset, "data", tmp_path / "bundle", classes, image_size)

    make.dataset = few
    return make


@pytest.fixture(scope="module")
def own_boxes(bundle, photo):
    """What the network finds in `photo` without the foreign layout, taking each candidate's best class."""
    image = decode_image(photo)
    xyxy, scores = open_runtime(bundle.folder / "model.onnx", "onnxruntime", "fp32", False)(image.pixels)
    best = xyxy, scores * (scores == scores.max(axis=1, keepdims=True))

    def suppressed(suppression):
        processing = bundle.manifest.processing.model_copy(update={"suppression": suppression, "box_voting": False})
        boxes = detect(image, lambda _: best, processing, MIN_SCORE)
        assert len(boxes) > 30
        return boxes

    return suppressed


@pytest.mark.parametrize(
    ("layout", "options", "suppression", "read_as"),
    [
        ("yolov5", {"notes": YOLO_NOTES}, YOLOV5, "YOLOv5 objectness letterbox RGB 0 to 1"),
        ("yolov8", {"notes": YOLO_NOTES, "shape": "B, 3, H, W"}, YOLOV8, "YOLOv8 classes letterbox RGB 0 to 1"),
        ("yolov8", {"bgr": True, "levels": "0 to 255"}, YOLOV8, "YOLOv8 classes letterbox BGR 0 to 255"),
        ("yolo26", {"notes": YOLO_NOTES}, IN_THE_FILE, "final boxes best letterbox RGB 0 to 1"),
        ("rt-detr", {"notes": YOLO_NOTES}, IN_THE_FILE, "DETR classes stretch RGB 0 to 1"),
        ("rf-detr", {"levels": "ImageNet"}, IN_THE_FILE, "DETR sigmoid stretch RGB ImageNet"),
        ("detr", {"side_input": ", int64[1, 64, 64] pixel_mask"}, IN_THE_FILE, "DETR softmax stretch RGB 0 to 1"),
        (
            "d-fine",
            {"side_input": ", int64[B, 2] orig_target_sizes"},
            IN_THE_FILE,
            "final boxes best stretch RGB 0 to 1",
        ),
    ],
)
def test_each_layout_gives_the_networks_own_boxes(
    foreign, bundled, photo, own_boxes, layout, options, suppression, read_as
):
    made = bundled(foreign(layout, **options), None if "notes" in options else CLASSES).bundle
    given, output = (conventions := made.manifest.imported.conventions).input, conventions.output
    assert f"{output.layout} {output.scores} {given.fit} {given.colours} {given.levels}" == read_as
    iou = 0.75 if given.fit == "stretch" else 0.9  # a stretched photo is resampled twice
    assert_same_boxes(Detector(made)(photo, MIN_SCORE).boxes, own_boxes(suppression), 0.9, iou)


@pytest.mark.parametrize(
    ("options", "size_wh", "input_shape", "expected"),
    [
        ({}, (64, 40), (1, 3, 64, 64), [16, 4, 48, 36]),
        ({}, (128, 80), (1, 3, 64, 64), [32, 8, 96, 72]),
        ({"stride": 32, "channels_first": False}, (64, 21), (1, 32, 64, 3), [16, 3, 48, 19]),
        ({"fit": "stretch"}, (64, 40), (1, 3, 64, 64), [16, 10, 48, 30]),
    ],
)
def test_the_middle_of_the_input_maps_back_onto_the_photo(options, size_wh, input_shape, expected):
    given = InputFormat(**{"size_wh": (64, 64), "stride": None, "channels_first": True, "dtype": "float16"} | options)
    (tensor,), placement = given.encode(np.zeros((*size_wh[::-1], 3), np.uint8))
    assert (tensor.shape, tensor.dtype) == (input_shape, np.float16)
    output = OutputFormat(outputs=(0,), scores="best", class_count=2, relative=True)
    xyxy, scores = output.decode([np.array([[[0.5, 0.5, 0.5, 0.5, 0.75, 1]]])], placement)
    assert (xyxy.tolist(), scores.tolist()) == ([expected], [[0, 0.75]])
    assert [part.shape for part in output.decode([np.zeros((1, 0, 6))], placement)] == [(0, 4), (0, 2)]


@pytest.mark.parametrize(("last_column", "read_as"), [((0, 1, 0), "best"), ((0.01, 0.8, 0), "classes")])
def test_the_numbers_of_two_classes_are_not_taken_for_scores(last_column, read_as):
    outputs = [np.array([[[10, 10, 50, 50, *pair] for pair in zip((0.9, 0.3, 0), last_column, strict=True)]])]
    assert {one.scores for one in output_formats(outputs, 2) if suits_values(one, [outputs])} == {read_as}


def test_classes_go_by_name_and_those_that_cannot_be_judged_are_left_out(foreign, bundled, photo, own_boxes):
    dataset = bundled.dataset.with_classes(["3-seed", "2-seed", "flower"])
    made = bundled(foreign("yolov8", notes=YOLO_NOTES), dataset=dataset)
    assert "has no 1-seed, 4-seed" in made.notes[-2] and "does not know flower" in made.notes[-1]
    counts = own_boxes(YOLOV8).counts(4)
    assert Detector(made.bundle)(photo, MIN_SCORE).counts == pytest.approx(
        {"3-seed": counts[2], "2-seed": counts[1]}, abs=2
    )


@pytest.mark.parametrize(
    ("layout", "options", "arguments", "message"),
    [
        ("yolov8", {}, {}, "does not name its classes.* --classes 1-seed,2-seed,3-seed,4-seed"),
        ("yolov8", {"notes": {"names": "__import__('os')"}}, {}, "does not name its classes"),
        ("yolov8", {}, {"classes": ["cat", "dog"]}, "knows cat, dog, and the validation photos show 1-seed"),
        ("yolov8", {}, {"classes": ["1-seed"] * 4}, "Two of the model's classes are called 1-seed"),
        ("yolov8", {}, {"classes": CLASSES[:2]}, r"gives \(1 × 8 × \d+\), which is no layout .* for 2 classes"),
        ("yolov8", {"notes": YOLO_NOTES}, {"classes": CLASSES[::-1]}, "With --classes 1-seed,2-seed,3-seed,4-seed"),
        ("yolov8", {"shape": "1, 3, H, W"}, {"classes": CLASSES}, "any size.* --image-size"),
        ("yolov8", {"shape": "1, 3, H, W"}, {"image_size": 100_000}, "sides of 32 to 4096"),
        ("yolov8", {}, {"image_size": 640}, "takes only photos of 768 × 768"),
        ("yolov8", {"shape": "8, 3, 768, 768"}, {}, "batch size of 1"),
        ("yolov8", {"shape": "1, 1, 768, 768"}, {}, "one colour photo"),
        ("yolov8", {"shape": "1, 3, 100, 100", "notes": YOLO_NOTES}, {}, "cannot run|cannot tell"),
        ("yolov8", {"side_input": ", float[1, 512] prompt"}, {}, r"also takes prompt \(1 × 512\)"),
        ("yolov8", {"notes": YOLO_NOTES | {"task": "segment"}}, {}, "the task 'segment'"),
        ("classifier", {"notes": YOLO_NOTES}, {}, r"gives \(1 × 4\), which is no layout"),
        ("undecoded", {"notes": YOLO_NOTES}, {}, "No usual reading finds the labelled objects"),
    ],
)
def test_what_cannot_be_read_is_refused(foreign, bundled, layout, options, arguments, message):
    with pytest.raises(InputError, match=message):
        bundled(foreign(layout, **options), **arguments)


def test_a_model_of_other_objects_is_refused(foreign, bundled):
    photos = tuple(replace(one, boxes=one.boxes.scaled(0.2, 0.2)) for one in bundled.dataset.photos)
    with pytest.raises(InputError, match="No usual reading finds the labelled objects"):
        bundled(foreign("yolov8", notes=YOLO_NOTES), dataset=replace(bundled.dataset, photos=photos))


def test_weights_beside_the_file_are_taken_in(foreign, bundled, photo):
    file = foreign("yolov8", notes=YOLO_NOTES)
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="weights.data")
    made = bundled(file).bundle
    file.with_name("weights.data").unlink()
    assert len(Detector(made, engine="onnxruntime")(photo).boxes) > 30
    with pytest.raises(InputError, match="keeps its weights in another file"):
        bundled(file)


def test_a_refusal_changes_nothing(workspace, foreign, photo, tmp_path):
    (cut := tmp_path / "cut.onnx").write_bytes((whole := foreign("undecoded", notes=YOLO_NOTES)).read_bytes()[:9999])
    (empty := tmp_path / "empty.onnx").touch()
    space = Workspace(workspace, quiet=True)
    before = snapshot(workspace / ".soyops"), snapshot(workspace / "data")
    refused = dict.fromkeys((photo, cut, empty), "not an ONNX file") | {whole: "cannot tell"}
    for file, message in (refused | dict.fromkeys((tmp_path, tmp_path / "absent"), "Check the path")).items():
        with pytest.raises(InputError, match=message):
            space.import_model(file)
    assert (snapshot(workspace / ".soyops"), snapshot(workspace / "data")) == before


def test_an_imported_model_is_gated_and_served_but_not_trained_from(workspace, foreign, photo, own_boxes, tmp_path):
    space, file = Workspace(workspace, quiet=True), foreign("yolov5", notes=YOLO_NOTES)
    summary = soyops(workspace, "models", "import", file, "--json").json
    assert (summary["version"], summary["gate"]["passed"], summary["gate"]["training_data_known"]) == (2, True, False)
    assert space.show("pods:1").gate.training_data_known
    details = space.show("pods:2")
    for text in (str(details), details.report.read_text("utf-8")):
        assert "Its training data is unknown" in text and "a b.onnx: YOLOv5 layout" in text
    compared = space.compare("pods:1", "pods:2")
    assert compared.data is None and "pods:2 was imported. Its training data is unknown" in str(compared)
    assert not space.import_model(file).new

    space.approve("pods:2")
    assert space.gate("pods:1").gate.champion == 2
    with running_service(workspace, workers=1) as client:
        answer = client.post(
            "/v1/models/pods/detect", content=photo.read_bytes(), params={"min_score": MIN_SCORE}
        ).json()
        client.post("/v1/models/pods/detect", content=photo.read_bytes())  # drift skips a request with min_score
        assert 'soyops_drift_photos{model="pods"} 1.0' in client.get("/metrics").text
    rows = answer["detections"]
    served = Boxes([one["xyxy"] for one in rows], [CLASSES.index(one["label"]) for one in rows])
    assert (answer["version"], answer["warnings"]) == (2, [])
    assert_same_boxes(served, own_boxes(YOLOV5), 0.9)

    context, exported = Context.open(workspace), space.export("pods:2", out=tmp_path / "exported").folder
    detector, unlabelled = Detector.from_folder(exported), tmp_path / "unlabelled"
    unlabelled.mkdir()
    (unlabelled / "new.jpg").write_bytes(photo.read_bytes() + b"\0")  # its hash is not in the data set
    offered = FolderReviewService(context, unlabelled, detector, []).next_photo(label_queue(context).key, "tab", ())
    assert (offered.photo.version, len(offered.photo.detections)) == (2, len(space.detector("pods:2")(photo).boxes))
    assert len(offered.photo.detections) > 30

    for option, role in (("init_from", "a starting model"), ("teacher", "a teacher")):
        with pytest.raises(InputError, match=f"imported from a b.onnx cannot be {role}"):
            space.run(steps=1, **{option: "pods"})
    with pytest.raises(InputError, match="its plain file already"):
        space.export(to="ncnn", out=tmp_path / "plain")
    queue = Queue.of(context.store, "pods", "north")
    queue.decide(add(queue, 0), Decision(decision="accept"))
    with pytest.raises(InputError, match="cannot be fine-tuned for a field"):
        space.evolve("north", settings={"evolution.min_reviews": 1})
    assert len(space.versions()) == 2


def test_no_other_call_overlaps_the_first_to_openvino_since_they_could_deadlock(tmp_path, monkeypatch):
    openvino = pytest.importorskip("openvino")
    text = '<ir_version: 8, opset_import: ["": 17]> negate (float[1] x) => (float[1] y) {y = Neg(x)}'
    onnx.save(onnx.parser.parse_model(text), file := tmp_path / "negate.onnx")
    session, infer, events = open_session(file, "openvino", "fp32", True), openvino.InferRequest.infer, []

    def slowly(*arguments, **options):
        events.append("start")
        time.sleep(0.2)
        events.append("end")
        return infer(*arguments, **options)

    monkeypatch.setattr(openvino.InferRequest, "infer", slowly)
    answers = map_in_threads(lambda value: session.infer([np.full(1, value, np.float32)])[0].item(), range(3))
    assert (list(answers), events[:2]) == ([0, -1, -2], ["start", "end"])
