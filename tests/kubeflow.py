"""No Kubeflow runs without containers. This takes what `kfp.Client` sends, and runs it as a cluster would.

Each task is the compiled command, run by `sh` in an empty folder, with only the packages of the training image. It gets
copies of its declared inputs, the variables that its spec names, and nothing else.
"""

import contextlib
import importlib.metadata
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import venv
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import yaml
from packaging.requirements import Requirement

TOKEN = "a-token-for-kubeflow"
_PROJECT = Path(__file__).resolve().parents[1]
_IMAGE_VARIABLES = ("OMP_NUM_THREADS", "GLIBC_TUNABLES", "AWS_EC2_METADATA_DISABLED")


def build_image(folder):
    """The Dockerfile's `training` stage: our wheel, and links to the packages that it requires. Returns its `bin`."""
    source, site = folder / "source", Path(sysconfig.get_path("purelib", vars={"base": folder}))
    venv.create(folder, symlinks=True)
    source.mkdir()
    for line in (_PROJECT / ".dockerignore").read_text().splitlines():
        if line.startswith("!") and (part := _PROJECT / line[1:]).is_dir():
            shutil.copytree(part, source / line[1:], ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
        elif line.startswith("!"):
            shutil.copy(part, source)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, source], check=True)
    shutil.rmtree(source)
    (ours,) = importlib.metadata.distributions(name="soyops", path=[str(site)])
    for name in _required_by(ours, "", set()):
        installed = importlib.metadata.distribution(name)
        for top in {line.partition(",")[0].partition("/")[0] for line in installed.read_text("RECORD").splitlines()}:
            if top != "__pycache__" and not os.path.lexists(site / top):
                (site / top).symlink_to(installed.locate_file(top))
    return folder / "bin"


def _required_by(distribution, extra, seen):
    for needed in map(Requirement, distribution.requires or ()):
        if not needed.marker or needed.marker.evaluate({"extra": extra}):
            for wanted in {(needed.name, one) for one in ("", *needed.extras)} - seen:
                seen.add(wanted)
                _required_by(importlib.metadata.distribution(needed.name), wanted[1], seen)
    return {name for name, _ in seen}


@contextlib.contextmanager
def kubeflow_api(start_run=lambda run: None, run_state=lambda: "RUNNING"):
    """Only the API. Set `health` for another release, and `fault` to answer each request in another way."""
    state = SimpleNamespace(submitted=[], recurring={}, takes_policy=True, health={"tag_name": "2.18.0"}, fault=None)

    class Api(BaseHTTPRequestHandler):
        def answer(self):
            path = self.path.partition("?")[0].removeprefix("/apis/v2beta1/")
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            if state.fault:
                return state.fault(self)
            is_known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
            is_parsed = state.takes_policy or "POLICY_ALWAYS" not in json.dumps(body)
            self.send_response(status := 401 if not is_known else 200 if is_parsed else 400)
            self.end_headers()
            reply = route(self.command, *path.split("/"), body=body) if status == 200 else {}
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST = do_DELETE = answer

        def log_message(self, *_):
            pass

    def route(method, kind, key=None, *, body):
        if method == "POST" and kind != "experiments":
            state.submitted.append(body)
        match method, kind:
            case "GET", "healthz":
                return state.health
            case "POST", "experiments":
                return {"experiment_id": "e"}
            case "POST", "runs":
                start_run(body)
                return {"run_id": "r"}
            case "GET", "runs":
                return {"run_id": key, "state": run_state()}
            case "POST", "recurringruns":
                state.recurring[key := str(len(state.submitted))] = body
                return {"recurring_run_id": key}
            case "GET", "recurringruns":
                listed = [
                    {"recurring_run_id": key, "display_name": one["display_name"]}
                    for key, one in state.recurring.items()
                ]
                return {"recurringRuns": listed}
            case "DELETE", "recurringruns":
                del state.recurring[key]
        return {}

    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as api:
        threading.Thread(target=api.serve_forever, args=[0.05], daemon=True).start()
        state.url = f"http://127.0.0.1:{api.server_port}"
        try:
            yield state
        finally:
            api.shutdown()


@contextlib.contextmanager
def kubeflow(folder, secret):
    """The API, with nodes that run what it is sent."""
    programs, states = build_image(folder / "image"), []
    image = {key: os.environ[key] for key in _IMAGE_VARIABLES if key in os.environ}
    image |= {"HF_HUB_OFFLINE": "1", "PATH": f"{programs}:{os.defpath}", "HOME": str(folder), "PYTHONUNBUFFERED": "1"}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}

    def start_run(run):
        states.append("RUNNING")
        print(json.dumps({"run": run, "secret": secret}), file=nodes.stdin, flush=True)
        threading.Thread(target=lambda: states.append(nodes.stdout.readline().strip() or "FAILED"), daemon=True).start()

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([sys.executable, __file__], cwd=folder, env=image, stderr=log, **options) as nodes,
        kubeflow_api(start_run, lambda: states[-1]) as state,
    ):
        state.log, state.python = folder / "log", programs / "python3"
        try:
            yield state
        finally:
            os.killpg(nodes.pid, signal.SIGKILL)


def _run(run, secret, root):
    import kfp.local

    from soyops.pipelines.kfp_internals import local_tasks_run_by

    spec, platform = run["pipeline_spec"]["pipeline_spec"], run["pipeline_spec"]["platform_spec"]
    mounted = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    evicted = root.parent / "evicted"

    def run_pod(full_command, env_vars=None):
        task = full_command[full_command.index("--function_to_execute") + 1].replace("_", "-")
        (keys,) = (one["keyToEnv"] for one in mounted[f"exec-{task}"]["secretAsEnv"])
        variables = {one["envVar"]: secret[one["secretKey"]] for one in keys if one["secretKey"] in secret}
        declared = json.loads(full_command[full_command.index("--executor_input") + 1])
        outputs = Path(declared["outputs"]["outputFile"])
        with tempfile.TemporaryDirectory() as pod:

            def inside(text):
                return str(text).replace(str(root), f"{pod}/artifacts")

            for named in declared.get("inputs", {}).get("artifacts", {}).values():
                for source in (artifact["uri"] for artifact in named["artifacts"]):
                    Path(inside(source)).parent.mkdir(parents=True, exist_ok=True)
                    (shutil.copytree if Path(source).is_dir() else shutil.copyfile)(source, inside(source))
            environment = os.environ | variables | env_vars | {"HOME": pod, "TMPDIR": pod}
            process = psutil.Popen(list(map(inside, full_command)), cwd=pod, env=environment, stdin=subprocess.DEVNULL)
            # The first training loses its node soon after its first checkpoint.
            while task == "train-model" and not evicted.exists() and process.poll() is None:
                if '"step": 40,' in (root.parent / "log").read_text():
                    for part in (process, *process.children(recursive=True)):
                        part.kill()
                    evicted.touch()
                time.sleep(0.05)
            if (exit_code := process.wait()) == 0:
                shutil.copytree(inside(outputs.parent), outputs.parent, dirs_exist_ok=True)
                outputs.write_text(outputs.read_text().replace(f"{pod}/artifacts", str(root)))
            return exit_code

    kfp.local.init(kfp.local.SubprocessRunner(use_venv=False), pipeline_root=str(root))
    pipeline = kfp.components.load_component_from_text(
        yaml.safe_dump(spec).replace("backoffDuration: 30s", "backoffDuration: 0s")
    )
    with local_tasks_run_by(run_pod):
        pipeline(**run["runtime_config"]["parameters"])


if __name__ == "__main__":
    import traceback

    states = os.fdopen(os.dup(1), "w", 1)
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            _run(**json.loads(line), root=Path.cwd() / "artifacts")
            print("SUCCEEDED", file=states)
        except Exception:
            traceback.print_exc()
            print("FAILED", file=states)
