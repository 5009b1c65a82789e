"""What SoyOps relies on inside its libraries. When an upgrade fails here, fix the module that the test imports."""

import subprocess
import sys

import kfp.local
import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from kfp import dsl

from soyops.components.definition import component
from soyops.models.catalogue import build_network
from soyops.models.network import ExportedNetwork
from soyops.pipelines import kfp_internals
from soyops.training.onnx_export import export_onnx
from soyops.versioning import dvc_internals


@component
def echo(text: str) -> str:
    return text


def test_kfp_hands_over_each_tasks_command_unchanged_and_takes_its_result(tmp_path, monkeypatch):
    commands, defined = [], []

    @dsl.pipeline
    def twice(text: str) -> str:
        second = echo(text=echo(text=text).output)
        defined.extend(task.name for task in kfp_internals.tasks_being_defined())
        return second.output

    def run_task(full_command, env_vars):
        commands.append(full_command)
        return kfp_internals.execute(full_command)

    monkeypatch.setattr(sys, "argv", ["task"])
    kfp.local.init(kfp.local.SubprocessRunner(use_venv=False), pipeline_root=str(tmp_path))
    try:
        with kfp_internals.local_tasks_run_by(run_task):
            assert twice(text="a/python3/b").output == "a/python3/b"
    finally:
        kfp.local.config.LocalExecutionConfig.instance = None
    assert (len(commands), defined) == (2, ["echo", "echo-2"])


@pytest.mark.parametrize("backbone", [None, "vit_small_patch14_dinov2"])
def test_the_tracing_exporter_gives_every_output_at_a_size_that_it_did_not_trace(backbone, tmp_path):
    torch.manual_seed(0)
    network = build_network("sprout", 2, backbone, outlines=True)
    export_onnx(network, tmp_path / "model.onnx")
    pixels = np.random.default_rng(0).integers(256, size=(1, 96, 64, 3), dtype=np.uint8)
    with torch.no_grad():
        expected = ExportedNetwork(network).eval()(torch.tensor(pixels))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    found = session.run(["xyxy", "scores", "features", "mask_map"], {"pixels": pixels})
    assert (found[2].shape[:3], found[3].shape[:3]) == ((1, 3, 2), (1, 24, 16))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_dvcs_own_commands_and_our_use_of_its_cache_read_each_others_versions(tmp_path):
    def dvc(*commands):
        script = "import sys; from dvc.cli import main\nfor line in sys.argv[1:]: assert main(line.split()) == 0"
        subprocess.run([sys.executable, "-c", script, *commands], cwd=root, check=True)

    (root := tmp_path / "theirs").joinpath("data/photos").mkdir(parents=True)
    (root / "data/photos/a.jpg").write_bytes(b"a")
    dvc("init --no-scm", "add data", "remote add -d store ../remote", "push")
    theirs = yaml.safe_load((root / "data.dvc").read_text())["outs"][0]["md5"]
    with dvc_internals.open_repo(root) as repo:
        assert dvc_internals.as_tree(dvc_internals.files_on_disk(root, repo)).oid == theirs

    (tmp_path / "b").write_bytes(b"b")
    with dvc_internals.open_repo(None, str(tmp_path / "remote")) as repo:
        files = dvc_internals.list_files(repo, theirs)
        dvc_internals.require_objects(repo, files)
        assert dvc_internals.object_path(repo, files["photos/a.jpg"]).read_bytes() == b"a"
        md5 = dvc_internals.new_md5(b"b").hexdigest()
        dvc_internals.store_objects(repo, {md5: tmp_path / "b"})
        ours = dvc_internals.store_listing(repo, files | {"b.txt": md5})
        assert (dvc_internals.remote_has(repo, theirs), dvc_internals.remote_has(repo, ours)) == (True, False)
        assert dvc_internals.push_objects(repo, [md5, ours]) == 2

    (root / "data.dvc").write_text(yaml.safe_dump({"outs": [{"md5": ours, "hash": "md5", "path": "data"}]}))
    dvc("pull")
    assert [(root / "data" / file).read_bytes() for file in ("photos/a.jpg", "b.txt")] == [b"a", b"b"]
