"""Every install that the README promises resolves to ready-built wheels, on the oldest system that it names."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from harness import PROJECT
from packaging.requirements import Requirement

from soyops.exporting.description import requirements_for

PINS = PROJECT / "src/soyops/pins"
# The README's name for each, uv's, and whether all of SoyOps installs there.
PLATFORMS = {
    "Linux on x86-64, glibc 2.28": ("x86_64-manylinux_2_28", True),
    "Linux on 64-bit ARM, glibc 2.28": ("aarch64-manylinux_2_28", True),
    "macOS 14 on Apple silicon": ("aarch64-apple-darwin", True),
    "macOS 14 on Intel": ("x86_64-apple-darwin", False),
    "Windows on x86-64": ("x86_64-pc-windows-msvc", True),
}
PURE_PYTHON_WITHOUT_WHEELS = ["antlr4-python3-runtime", "kfp-server-api"]


def resolve(platform, python, *sources):
    """The packages' names, or uv's reason why there are none."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-config", "--only-binary", ":all:"]
    command += [f"--no-binary={name}" for name in PURE_PYTHON_WITHOUT_WHEELS]
    command += ["--python-platform", platform, "--python-version", python, *sources]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    for network in (["--offline"], []):  # uv's cache is far quicker, and a release keeps its wheels
        done = subprocess.run([*command, *network], env=environment, capture_output=True, text=True)
        if not done.returncode:
            return {line.partition("==")[0] for line in done.stdout.splitlines()}
    return done.stderr


def test_the_readme_names_the_platforms():
    readme = (PROJECT / "README.md").read_text("utf-8")
    rows = [line.split(" | ") for line in readme.partition("| Platform |")[2].partition("\n\n")[0].splitlines()[2:]]
    assert {row[0][2:]: not row[1].startswith("no") for row in rows} == {
        name: is_whole for name, (_, is_whole) in PLATFORMS.items()
    }


def test_each_install_resolves_on_each_platform(tmp_path):
    (plain := tmp_path / "requirements.txt").write_text("\n".join(requirements_for("ncnn")))
    newest = (PROJECT / ".python-version").read_text().strip()
    whole = [PROJECT / "pyproject.toml", "--all-extras", "--constraints", PROJECT / "requirements.txt"]
    installs = {}
    for platform, is_whole in PLATFORMS.values():
        installs[platform, "plain file"] = ["3.10", plain]
        installs[platform, "folder"] = ["3.12", PINS / "terminal.txt", PINS / "serving.txt"]
        installs[platform, "all that runs there"] = [newest, *(whole if is_whole else [PINS / "terminal.txt"])]
    with ThreadPoolExecutor(len(installs)) as pool:  # they mostly wait for the index
        found = dict(zip(installs, pool.map(lambda key: resolve(key[0], *installs[key]), installs), strict=True))
    failures = [f"{key}: {one}" for key, one in found.items() if isinstance(one, str)]
    assert not failures, "\n".join(failures)
    for platform, is_whole in PLATFORMS.values():
        assert len(found[platform, "folder"] & {"onnxruntime", "openvino"}) == 1
        assert ("torch" in found[platform, "all that runs there"]) == is_whole


def test_the_short_pins_for_linux_are_the_tested_ones():
    def pins(*files):
        requirements = [Requirement(line) for file in files for line in file.read_text().splitlines()]
        return {(one.name, one.specifier) for one in requirements if not one.marker or one.marker.evaluate(linux)}

    linux = {"sys_platform": "linux", "platform_machine": "x86_64"}
    assert len(pins(*PINS.iterdir())) > 10
    assert pins(*PINS.iterdir()) <= pins(PROJECT / "requirements.txt")
