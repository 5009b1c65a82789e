"""A command loads only the libraries that it uses, since loading them is most of a short command's time."""

import subprocess
import sys

import pytest

from soyops import Workspace
from soyops.sample.export import write_sample

SLOWEST = {"torch", "mlflow", "kfp", "dvc", "scipy", "pandas", "openvino", "onnxruntime", "transformers", "fastapi"}
IMAGING = {"cv2", "PIL", "pillow_heif"}
LIST_MODULES = (
    "import atexit, sys, soyops.cli.main; atexit.register(lambda: print(*sys.modules)); soyops.cli.main.main()"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = Workspace.create(tmp_path_factory.mktemp("start")).root
    write_sample(root / "trays", 3)
    (root / "found.json").write_text('[{"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 1}]')
    return root


@pytest.mark.parametrize(
    ("command", "exit_code", "unused"),
    [
        ("--help", 0, {"numpy", "pydantic", "yaml", *IMAGING}),
        ("data log", 0, {"filelock", *IMAGING}),
        ("evolve", 0, {"filelock", *IMAGING}),
        ("score trays/annotations.json found.json", 0, IMAGING),
        ("reviews list", 0, {"filelock"}),
        ("predict nowhere", 2, {"filelock", *IMAGING}),
        ("data check trays", 0, {"filelock", "pillow_heif"}),
    ],
)
def test_a_light_command_loads_no_heavy_library(folder, command, exit_code, unused):
    program = [sys.executable, "-P", "-c", LIST_MODULES, *command.split()]
    finished = subprocess.run(program, cwd=folder, capture_output=True, text=True, check=False)
    modules = set(finished.stdout.splitlines()[-1].split())
    assert (finished.returncode, "typer" in modules) == (exit_code, True), finished.stderr
    assert modules & (SLOWEST | unused) == set()
