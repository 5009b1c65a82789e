import json
import os
import shutil
import subprocess

import cv2
from harness import install_for_devices, soyops

from soyops.core.servers import require_free_port
from soyops.registry import approval
from soyops.serving.launch import running_server
from soyops.workspace.context import Context

WITHOUT_NETWORK = """
import runpy, sys
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("it reached for the network")
sys.addaudithook(refuse)
runpy.run_module("soyops", run_name="__main__")
"""


def test_an_export_and_a_bento_run_on_python_3_12_without_the_workspace(workspace, photo, jpeg, tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment |= {"BENTOML_HOME": str(tmp_path / "bentoml"), "SOYOPS_STATE": str(tmp_path / "state")}
    plain, bento = tmp_path / "plain", tmp_path / "bento"
    assert "approve" in soyops(workspace, "models", "export", "pods:1", "--bento", "--out", bento, expect=3).stderr
    registry = Context.open(workspace).registry
    approval.approve(registry, registry.version("pods", 1))
    expected = soyops(workspace, "predict", photo, "--json").json
    pixels, video = cv2.imread(str(photo)), tmp_path / "row_7.mp4"
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter_fourcc(*"mp4v"), 10, pixels.shape[1::-1])
    for _ in range(3):
        writer.write(pixels)
    writer.release()
    soyops(workspace, "models", "export", "--out", plain)
    tag = soyops(workspace, "models", "export", "--bento", "--out", bento, "--json", env=environment).json["bento"]
    shutil.rmtree(workspace)

    python = install_for_devices(tmp_path / "venv", "--requirements", plain / "requirements.txt")
    predict = [python, "-c", WITHOUT_NETWORK, "predict", photo, "--model", ".", "--json", "--draw", tmp_path / "drawn"]
    assert json.loads(subprocess.check_output(predict, cwd=plain, env=environment)) == expected
    predict = [python, "-c", WITHOUT_NETWORK, "predict", video, "--model", ".", "--json", "--names", "row_{row}"]
    (filmed,) = json.loads(subprocess.check_output(predict, cwd=plain, env=environment))["videos"]
    assert sum(filmed["counts"].values()) > sum(expected["images"][0]["counts"].values()) / 2

    install_for_devices(tmp_path / "venv", "--requirements", bento / "requirements.txt")
    shutil.rmtree(bento)
    assert not [*(tmp_path / "venv").glob("lib/*/*/torch*"), *(tmp_path / "venv").glob("lib/*/*/mlflow*")]
    port = require_free_port("127.0.0.1", 0)
    command = [python, "-m", "bentoml", "serve", tag, "--port", str(port), "--host", "127.0.0.1"]
    with running_server(command, environment, port, tmp_path / "log") as client:
        answer = client.post("/v1/models/pods/detect", content=jpeg).json()
        (sent,) = client.post("/v1/models/pods/detect", content=video.read_bytes()).json()["videos"]
    assert sent["counts"] == filmed["counts"]
    assert (answer["version"], answer["totals"]) == (1, expected["images"][0]["totals"])
