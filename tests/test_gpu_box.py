"""The training code on Python 3.12 with an older torch, and without the MLOps tools."""

import json
import subprocess

from harness import PROJECT, program

TRAIN = """
import importlib, importlib.util, json, pkgutil, sys
from pathlib import Path

for package in map(importlib.import_module, ("soyops.models", "soyops.training", "soyops.evaluation")):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)

from soyops.data.store import load_dataset
from soyops.inference.suppression import SuppressionSettings
from soyops.training.plan import plan_training
from soyops.training.settings import AugmentationSettings, Budget, TrainingSettings
from soyops.training.trainer import train

dataset, steps = load_dataset(Path(sys.argv[1])), {}
plan = plan_training(dataset, AugmentationSettings(image_size=192, crop_size=64))
for arch in ("sprout", "swim", "fei-yolo"):
    settings = TrainingSettings(arch=arch, backbone_weights="none", batch_size=2, budget=Budget(steps=2))
    steps[arch] = train(dataset, plan, settings, SuppressionSettings(), Path(arch)).steps
tools = [name for name in ("bentoml", "dvc", "great_expectations", "kfp", "mlflow") if importlib.util.find_spec(name)]
print(json.dumps({"python": sys.version_info[:2], "tools": tools, "steps": steps}))
"""


def test_every_head_trains_on_a_bare_gpu_boxs_python(first_run, tmp_path):
    python = program("python", only_in=PROJECT / "build/gpu-box/bin")
    environment = {"PYTHONPATH": str(PROJECT / "src"), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    report = subprocess.check_output([python, "-c", TRAIN, first_run[0] / "data"], cwd=tmp_path, env=environment)
    assert json.loads(report) == {"python": [3, 12], "tools": [], "steps": {"sprout": 2, "swim": 2, "fei-yolo": 2}}
