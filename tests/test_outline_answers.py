"""A bundle with outlines, from the gate to each kind of answer."""

import json
from dataclasses import replace

import mlflow.pyfunc
import numpy as np
import onnx
import pytest
from harness import POD_ROLES

from soyops import Workspace
from soyops.core.outlines import Outlines
from soyops.core.roles import Roles
from soyops.data.dataset import Dataset
from soyops.data.formats.geometry import ellipse
from soyops.evaluation.assessment import assess
from soyops.gate.verdict import GateSettings, OutlineVerdict
from soyops.inference.bundle import ONNX_FILE, Bundle
from soyops.inference.detector import Detector
from soyops.inference.identity import Identity
from soyops.workflows.gate import gate_base_model
from soyops.workflows.register import Judged, publish_verdict, register
from soyops.workspace.context import Context


@pytest.fixture(scope="module")
def outlining(bundle, tmp_path_factory):
    """The trained network, with a mask map that draws an ellipse in every box."""
    folder = bundle.copy_to(tmp_path_factory.mktemp("outlining")).folder
    model, terms = onnx.load(folder / ONNX_FILE), np.float32([10, 0, -14.5, 0, -14.5, 0, 0, 0]).reshape(1, 1, 1, 8)
    del model.graph.output[3:]
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["oval"], value=onnx.numpy_helper.from_array(terms)))
    model.graph.output.append(onnx.helper.make_tensor_value_info("oval", onnx.TensorProto.FLOAT, terms.shape))
    onnx.save(model, folder / ONNX_FILE)
    processing = bundle.manifest.processing.model_copy(update={"outlines": True})
    return Bundle.seal(folder, bundle.manifest.model_copy(update={"processing": processing}))


def with_ellipses(photo):
    centres, radii = photo.boxes.xyxy.reshape(-1, 2, 2).mean(axis=1), photo.boxes.sizes_wh / 2
    outlines = Outlines.of([ellipse(*row).rings for row in np.hstack([centres, radii])])
    return replace(photo, boxes=photo.boxes.replace(outlines=outlines), outlined_by="sam")


def test_the_gates_figures_reach_the_report_mlflow_and_the_served_version(outlining, workspace, tray_dataset, photo):
    dataset = Dataset(tray_dataset.classes, tuple(map(with_ellipses, tray_dataset.photos)))
    registry, assessment = Context.open(workspace).registry, assess(outlining, dataset)
    metrics, settings = assessment.evaluation.metrics, GateSettings(max_length_error=0)
    assert metrics.mask_map50 == pytest.approx(metrics.map50, abs=0.1)
    assert 0 < metrics.length_error < 0.1
    verdict = gate_base_model(registry, "pods", outlining, assessment, dataset, "data", settings, Roles(**POD_ROLES))
    assert [rule.outcome for rule in verdict.rules if rule.id == "length-error"] == ["failed"]

    first, judged = registry.version("pods", 1), Judged(outlining, dataset, assessment, verdict)
    version, _ = register(registry, "pods", judged, registry.download(first, "training"), first.data_pin)
    report = publish_verdict(registry, version, judged)
    assert "<h2>Outlines</h2>" in report
    assert "agreement with sam" in report
    logged = registry.client.get_run(version.run_id).data.metrics
    assert {"test/cover_error_model_labelled", "gate/mask_map50_model_labelled"} <= logged.keys()
    assert not {"test/cover_error", "gate/mask_map50"} & logged.keys()
    assert registry.version("pods", 2).identity.outlined == verdict.outlines.served != []

    def answer_of_mlflow():
        return mlflow.pyfunc.load_model(str(registry.download(version, "model"))).predict(photo)[0]

    assert {"seeds", "outline_cover"} <= answer_of_mlflow()["totals"].keys()
    withheld = verdict.model_copy(update={"outlines": OutlineVerdict(served=[])})
    publish_verdict(registry, version, replace(judged, verdict=withheld))
    assert "outline" not in answer_of_mlflow()["detections"][0]


def test_counts_are_the_same_without_outlines(outlining, photo):
    detector = Detector(outlining)
    full, plain = detector(photo), detector(photo, outlines=False)
    held_back = Detector(outlining, identity=Identity(bundle_hash=outlining.sha256, outlined=[]))(photo)
    assert full.boxes.replace(outlines=None) == plain.boxes == held_back.boxes
    assert "outline" not in plain.detections[0]
    for one in full.detections:
        assert Outlines.of([one["outline"]]).extents()[0] == pytest.approx(one["xyxy"], abs=8)
    assert (np.asarray(full.plot()) != np.asarray(replace(full, boxes=plain.boxes).plot())).any()
    shares = full.to_supervision(masks=True).area / full.boxes.areas
    assert np.median(shares) == pytest.approx(np.pi / 4, abs=0.1)


def test_results_and_pre_labels_hold_the_outlines(outlining, photo, tmp_path):
    space, model = Workspace.create(tmp_path / "space", quiet=True), outlining.folder
    for kind in ("coco", "coco", "label-studio", "label-studio"):  # each may replace its own file
        space.predict(photo, model=model, out=tmp_path / f"{kind}.json", format=kind, min_score=0.3)
    (task,) = json.loads((tmp_path / "label-studio.json").read_text())
    assert {region["type"] for region in task["predictions"][0]["result"]} == {"polygonlabels"}
    assert "PolygonLabels" in (tmp_path / "label-studio.interface.xml").read_text()

    results = json.loads((tmp_path / "coco.json").read_text())
    categories = [{"id": place, "name": name} for place, name in enumerate(outlining.manifest.classes, 1)]
    truth = {"images": [{"id": 1, "file_name": photo.name}], "categories": categories, "annotations": results}
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    score = space.score(tmp_path / "truth.json", tmp_path / "coco.json")
    assert (score.mask_map50_95, score.cover_error) == (1, 0)
    assert "Mask mAP50 1.000" in str(score)
