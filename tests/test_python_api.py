"""The whole product from Python: `soyops.Workspace`, its results, and a detector's predictions."""

import importlib.metadata
import io
import json
import os
import shutil
import subprocess
import sys

import cv2
import httpx
import nbformat
import numpy as np
import pytest
import supervision
from data.builders import TRUTH, coco_source
from harness import PROJECT, TRAINED_STEPS, add_settings, program, snapshot
from harness import soyops as soyops_command
from nbclient import NotebookClient
from PIL import Image, ImageOps

import soyops
from soyops.sample.export import write_sample
from soyops.sample.trays import CLASSES


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """The current folder is another job's workspace, whose settings cannot even be read."""
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "soyops.yaml").write_text("no_such_setting: 1")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    return folder


@pytest.fixture
def space(workspace, elsewhere):
    return soyops.Workspace(workspace, quiet=True)


@pytest.fixture(scope="module")
def detector(bundle):
    return soyops.Detector.load(bundle.folder)


def test_two_workspaces_are_made_and_filled_from_another_folder(elsewhere, tmp_path, capfd):
    beans = soyops.Workspace.create("../beans", preset="pods", settings={"gate.min_map50": 0.7}, quiet=True)
    peas = soyops.Workspace.create("~/peas", quiet=True)
    os.chdir(tmp_path)
    assert (beans.root, peas.root) == (tmp_path / "beans", tmp_path / "peas")
    assert (beans.settings.name, beans.settings.gate.min_map50, beans.settings.gate.max_seed_error) == (
        "beans",
        0.7,
        0.05,
    )
    coco_source(tmp_path / "plots", {f"p{plot}.jpg": TRUTH["a"] for plot in range(6)}, first_seed=100)
    added = beans.data.add("~/plots")
    assert (added.added, added.boxes) == (6, 6 * len(TRUTH["a"]))
    assert beans.data.log().to_pandas()[["hash", "photos"]].to_numpy().tolist() == [[added.version, 6]]
    assert len(beans.data.load().photos) == 6
    assert peas.data.log().to_pandas().empty
    assert [path.name for path in elsewhere.iterdir()] == ["soyops.yaml"]
    assert capfd.readouterr() == ("", "")


def test_bad_input_raises_an_error_that_says_what_to_mend(space, tmp_path):
    for call, said in [
        (lambda: soyops.Workspace(tmp_path), "not a workspace"),
        (lambda: soyops.Workspace.create(space.root), "already a workspace"),
        (lambda: soyops.Workspace.create(tmp_path / "new", preset="peas"), "Choose pods or weeds"),
        (lambda: space.run(settings={"training.batch": 8}), "training.batch"),
        (lambda: space.run(minuts=1), "no option called minuts"),
        (lambda: space.data.add(tmp_path / "nothing"), "nothing"),
        (lambda: space.detector(), "approve"),
        (lambda: space.approve("pods"), "Say which version"),
        (lambda: space.predict(tmp_path, model="pods:1", min_score=2), "min_score"),
    ]:
        with pytest.raises(soyops.InputError, match=said):
            call()
    assert not (tmp_path / "new").exists()


def test_an_argument_of_the_wrong_kind_is_refused_by_name(space, photo, detector):
    for call, said in [
        (lambda: space.predict([photo, photo]), "path must be text or a path, not this list.*call a detector"),
        (lambda: space.predict(Image.new("RGB", (8, 8))), "not this Image"),
        (lambda: space.predict(photo, conf=0.3), "no option called conf.*draw.*min_score"),
        (lambda: space.detector(1), 'model must be text or a path, not 1.*"beans:1"'),
        (lambda: space.detector("pods:1", conf=0.3), "no option called conf.*engine"),
        (lambda: space.detector("pods:1", engine="gpu"), "Choose openvino or onnxruntime"),
        (lambda: space.approve("pods:1", override=True), "override must be text, not True"),
        (lambda: space.approve("pods:1", "a trial"), r"called as approve\(model, \*, override=None\)"),
        (lambda: space.reject("pods:1", reason=None), "reason must be text, not None"),
        (lambda: space.rollback(to_base="no"), "to_base must be True or False"),
        (lambda: space.run(minutes="ten"), "minutes must be a number"),
        (lambda: space.run(settings=["seed"]), "settings must be a dict"),
        (lambda: space.data.remove(["a.jpg"]), "photos must be text"),
        (lambda: space.data.remove(groups=[7]), "groups must be a list of text"),
        (lambda: space.data.convert("a", "b", to="xml"), "to must be 'coco' or"),
        (lambda: soyops.Workspace(3), "folder must be"),
        (lambda: soyops.Detector.load(None), "model must be"),
        (lambda: detector(photo, conf=0.3), "no option called conf. The options are min_score, ground_width"),
        (lambda: detector.batch(Image.new("RGB", (8, 8))), "call the detector itself"),
    ]:
        with pytest.raises(soyops.InputError, match=said):
            call()
    assert space.architectures(np.int64(2)).to_dict() == space.architectures(2).to_dict()


def test_every_method_refuses_an_unknown_option():
    space = soyops.Workspace(None)
    owners = (space, space.data, space.reviews)
    names = [(one, name) for one in owners for name in dir(one) if callable(getattr(type(one), name, None))]
    methods = [getattr(one, name) for one, name in names if not name.startswith("_")]
    assert len(methods) > 30
    for method in methods:
        with pytest.raises(soyops.InputError, match=r"no option called typo|It is called as"):
            method(typo=1)


def test_a_batch_takes_a_list_of_paths_and_goes_on_past_a_missing_one(detector, photo, tmp_path):
    batch = detector.batch([photo, tmp_path / "gone.jpg", tmp_path / "gone.mp4", str(photo)])
    assert [one.counts for one in batch.predictions] == [detector(photo).counts] * 2
    assert list(batch.failures) == [str(tmp_path / "gone.jpg"), str(tmp_path / "gone.mp4")]


def test_an_error_gives_its_advice_as_a_call_too(space):
    with pytest.raises(soyops.InputError) as raised:
        space.detector()
    assert raised.value.__notes__ == ['In Python, `soyops models approve pods:1` is space.approve("pods:1")']


def test_a_sole_champion_that_fails_a_later_gate_says_so_and_can_be_withdrawn(space):
    assert "Warning" not in str(space.approve("pods:1"))
    add_settings(space.root, "gate: {min_map50: 1}")
    assert not space.gate().passed
    assert "did not pass its latest gate (mAP50)" in str(space.approve("pods:1"))
    with pytest.raises(soyops.InputError, match="reject the champion"):
        space.rollback()
    assert "not served until" in str(space.reject("pods:1"))
    with pytest.raises(soyops.InputError, match="no champion"):
        space.detector()
    assert space.approve("pods:1", override="nothing is better").overridden
    assert space.detector().version == 1


def test_evaluate_names_the_classes_that_its_mean_leaves_out(space, trays):
    classes = space.evaluate(trays, model="pods:1").metrics.classes
    rarest, waived, *judged = sorted(classes, key=lambda name: classes[name].boxes)
    boxes = classes[rarest].boxes
    add_settings(space.root, f"gate: {{min_test_boxes: {boxes + 1}, waive: {{{waived}: unused}}}}")
    scores = space.evaluate(trays, model="pods:1")
    assert scores.map50 == pytest.approx(np.mean([classes[name].ap50 for name in judged]), abs=0.02)
    assert f"{rarest}, which has {boxes} of the {boxes + 1} boxes" in str(scores)
    assert f"{waived}, which is waived" in str(scores)


def test_the_command_line_tells_its_version(tmp_path):
    assert soyops_command(tmp_path, "--version").stdout == f"soyops {importlib.metadata.version('soyops')}\n"


def test_a_version_is_gated_refused_approved_and_served(space, photo, first_run, capfd):
    add_settings(space.root, "gate: {min_map50: 1}")
    refused = space.gate("pods:1")
    assert [rule.id for rule in refused.gate.rules if rule.blocks] == ["map50"]
    assert (refused.passed, refused.exit_code, refused.map50) == (False, 3, first_run[1]["map50"])
    with pytest.raises(soyops.GateError, match="mAP50"):
        space.approve(refused.reference)
    assert space.approve(refused.reference, override="a trial").overridden
    assert space.versions().to_pandas()[["version", "passed", "override"]].to_numpy().tolist() == [
        [1, False, "a trial"]
    ]
    with soyops.Workspace(space.root).serve(port=0) as server:
        assert f"{server.url}/v1/models/pods/detect" in capfd.readouterr().err
        answer = httpx.post(f"{server.url}/v1/models/pods/detect", content=photo.read_bytes(), timeout=90).json()
    assert answer["counts"] == space.detector()(photo).counts
    with pytest.raises(httpx.ConnectError):
        httpx.get(server.url)


def test_a_result_is_the_commands_json_and_has_a_row_per_class(space, first_run):
    shown = space.show("pods:1")
    assert shown.to_dict() == soyops_command(space.root, "models", "show", "pods:1", "--json").json
    expected = first_run[1]["metrics"]["classes"]
    assert shown.to_pandas().set_index("class")["ap50"].to_dict() == {name: expected[name]["ap50"] for name in CLASSES}
    assert "pods:1 passed the gate" in repr(shown)
    assert "<td>count-error</td>" in shown._repr_html_()


def test_evaluate_measures_as_the_gate_does_and_tells_of_learned_photos(space, trays, first_run, tmp_path):
    coco = json.loads((trays / "annotations.json").read_text())
    names = {one.name.rpartition("/")[2] for one in space.data.load().subset("test").photos}
    coco["images"] = [one for one in coco["images"] if one["file_name"] in names]
    ids = {one["id"] for one in coco["images"]}
    coco["annotations"] = [one for one in coco["annotations"] if one["image_id"] in ids]
    (held_out := tmp_path / "held out").mkdir()
    (held_out / "annotations.json").write_text(json.dumps(coco))
    for name in names:
        shutil.copy(trays / "images" / name, held_out)

    scores = space.evaluate("~/held out", model="pods:1")
    assert (scores.map50, scores.map50_95) == pytest.approx((first_run[1]["map50"], first_run[1]["map50_95"]))
    assert scores.map50_interval[0] < scores.map50 <= scores.map50_interval[1]
    assert (scores.learned_photos, scores.warnings) == (0, [])
    on_all = soyops_command(space.root, "evaluate", trays, "--model", "pods:1", "--json").json
    assert (on_all["learned_photos"], [one["kind"] for one in on_all["warnings"]]) == (20 - len(names), ["learned"])
    assert len(space.data.log().versions) == 1

    copies = shutil.copytree(trays, tmp_path / "copies")
    labels = (copies / "annotations.json").read_text()
    (copies / "annotations.json").write_text(labels.replace("tray_", "other"))
    for path in list(copies.glob("images/*")):
        Image.open(path).save(path.with_name(path.name.replace("tray_", "other")), quality=70)
        path.unlink()
    assert space.evaluate(copies, model="pods:1").learned_photos == 20 - len(names)


def test_counts_have_a_row_per_file_and_names_stay_text_in_a_notebook(space, photo, detector, tmp_path):
    write_sample(folder := tmp_path / "new", count=1, seed=3)
    shutil.copy(photo, folder / "a&amp;b.jpg")
    (folder / "broken.jpg").write_text("no photo")
    counts = space.predict("~/new", model="pods:1", out="~/counts.csv")
    table = counts.to_pandas()
    assert table.loc[0, list(CLASSES)].to_dict() == detector(photo).counts
    assert (table["error"] != "").tolist() == [False, False, True]
    assert (list(counts.failures), counts.exit_code) == ([str(folder / "broken.jpg")], 2)
    assert "a&amp;amp;b.jpg" in counts._repr_html_()
    assert len((tmp_path / "counts.csv").read_text("utf-8").splitlines()) == 4

    batch = detector.batch("~/new")
    assert len(batch.to_pandas()) == table["total"].sum()
    assert detector("~/new/a&amp;b.jpg").counts == batch.predictions[0].counts


def test_every_way_to_pass_a_photo_gives_the_same_boxes(detector, photo, tmp_path):
    Image.open(photo).save(lossless := tmp_path / "tray.png")  # a JPEG file is decoded at reduced scale
    expected, picture = detector(lossless).detections, Image.open(lossless)
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(turned := tmp_path / "turned.png", exif=exif)
    content = lossless.read_bytes()
    sources = [str(lossless), content, io.BytesIO(content), np.asarray(picture), picture, picture.convert("RGBA")]
    assert len(expected) > 10
    assert [one.detections for one in detector([*sources, Image.open(turned)])] == [expected] * 7
    assert [one.detections for one in detector(tmp_path.glob("*.png"))] == [expected] * 2
    assert detector([]) == []

    as_opencv_reads = cv2.imread(str(lossless))
    assert detector(as_opencv_reads).detections != expected
    assert [one.detections for one in detector([as_opencv_reads, picture], bgr=True)] == [expected] * 2
    assert detector(as_opencv_reads, bgr=True).plot() == detector(picture).plot()
    assert detector(ImageOps.grayscale(picture)).size_wh == picture.size


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (None, "this is a NoneType"),
        ([[0, 0, 0]], "this is a list"),
        (np.zeros((8, 8, 3)), "Pass uint8 RGB"),
        (np.zeros((2, 8, 8, 3), np.uint8), "Pass uint8 RGB"),
        (Image.new("RGB", (0, 0)), "It must have 1 to"),
    ],
)
def test_what_is_no_photo_is_refused(detector, source, said):
    with pytest.raises(soyops.InputError, match=said):
        detector(source)


def test_a_prediction_converts_to_pandas_and_supervision(detector, photo):
    found = detector(photo)
    table, detections = found.to_pandas(), found.to_supervision()
    assert table["label"].value_counts().to_dict() == {name: count for name, count in found.counts.items() if count}
    assert table["file"].unique().tolist() == [str(photo)]
    for xyxy in (table[["xmin", "ymin", "xmax", "ymax"]], detections.xyxy):
        np.testing.assert_allclose(xyxy, [one["xyxy"] for one in found.detections], atol=0.01)
    assert detections["class_name"].tolist() == [one["label"] for one in found.detections]
    np.testing.assert_allclose(detections.confidence, table["score"])

    nothing = detector(photo, min_score=1)
    assert (list(nothing.to_pandas()), len(nothing.to_pandas())) == (list(table), 0)
    assert len(supervision.Detections.merge([detections, nothing.to_supervision()])) == len(table)


def test_a_plot_is_the_photo_with_its_boxes(detector, photo):
    with photo.open("rb") as file:
        found = detector(file)
    plain, drawn = np.asarray(Image.open(photo)), np.asarray(found.plot(captions=False))
    changed, near_a_box = (plain != drawn).any(axis=2), np.zeros(plain.shape[:2], bool)
    for left, top, right, bottom in found.boxes.xyxy.round().astype(int).tolist():
        around = np.s_[max(0, top - 6) : bottom + 6, max(0, left - 6) : right + 6]
        assert changed[around].any()
        near_a_box[around] = True
    assert not (changed & ~near_a_box).any()
    assert np.array_equal(detector(plain, min_score=1).plot(), plain)
    assert 'src="data:image/jpeg;base64,' in found._repr_html_()


READ_ONLY = """
import json, sys
import soyops

space = soyops.Workspace(sys.argv[1], quiet=True)
seen = {
    "versions": [one.reference for one in space.versions()],
    "bundle": space.show("pods:1").bundle.is_relative_to(space.root),
    "counts": space.detector("pods:1")(sys.argv[2]).counts,
    "photos": [len(space.data.load().photos), space.data.log().versions[0]["photos"]],
    "queues": len(space.reviews.queues()),
    "exported": space.export("pods:1", out="exported").version,
    "refusals": [],
}
for change in (lambda: space.approve("pods:1"), space.data.split, space.run):
    try:
        change()
    except soyops.InputError as error:
        seen["refusals"].append("work in a copy" in str(error))
print(json.dumps(seen))
"""


def test_a_read_only_workspace_can_be_used_and_refuses_changes(workspace, photo, detector, tmp_path):
    before = snapshot(workspace)
    # Root may write anywhere, unless it gives that up.
    as_anyone = [program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"] if os.getuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", workspace], check=True)
    try:
        command = [*as_anyone, sys.executable, "-P", "-c", READ_ONLY, workspace, photo]
        seen = json.loads(subprocess.check_output(command, cwd=tmp_path))
    finally:
        subprocess.run(["chmod", "-R", "u+w", workspace], check=True)
    assert seen == {
        "versions": ["pods:1"],
        "bundle": True,
        "counts": detector(photo).counts,
        "photos": [20, 20],
        "queues": 0,
        "exported": 1,
        "refusals": [True] * 3,
    }
    assert snapshot(workspace) == before


def test_the_example_notebook_trains_and_serves_a_model(tmp_path):
    notebook = nbformat.read(PROJECT / "examples/count_pods.ipynb", as_version=4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += f"\nTRAYS, STEPS = 20, {TRAINED_STEPS}"
    NotebookClient(notebook, timeout=1800, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert "pods:1 passed the gate" in shown
    assert "<img" in shown
    counts = soyops.Workspace(tmp_path / "pods").detector()(tmp_path / "new-trays/images/tray_0001.jpg").counts
    assert outputs[-1]["data"]["text/plain"] == repr(counts)
