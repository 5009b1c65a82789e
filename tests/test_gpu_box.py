"""The training code on Python 3.12 with an older torch, with no network and without the MLOps tools."""

import json
import subprocess

from harness import PROJECT, program

IMPORT_ALL = """
import importlib, importlib.util, json, pkgutil, sys

for package in map(importlib.import_module, ("soyops.models", "soyops.training", "soyops.evaluation")):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
tools = [name for name in ("bentoml", "dvc", "great_expectations", "kfp", "mlflow") if importlib.util.find_spec(name)]
print(json.dumps({"python": sys.version_info[:2], "tools": tools}))
"""


def on_the_box(folder, *arguments):
    python = program("python", only_in=PROJECT / "build/gpu-box/bin")
    environment = {"PYTHONPATH": str(PROJECT / "src"), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HOME": "none"}
    return subprocess.check_output([python, *arguments], cwd=folder, env=environment, text=True)


def test_the_training_code_imports_on_a_bare_gpu_boxs_python(tmp_path):
    assert json.loads(on_the_box(tmp_path, "-c", IMPORT_ALL)) == {"python": [3, 12], "tools": []}


def test_the_check_of_a_gpu_box_runs_every_head_and_exports(first_run, tmp_path):
    report = on_the_box(tmp_path, PROJECT / "benchmarks/gpu_check.py", first_run[0], "--quick")
    assert report.count("; exported") == 3
    assert "the exported file has mAP50" in report
