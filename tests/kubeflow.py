"""No Kubeflow runs without containers. This takes what `kfp.Client` sends, and runs it as a cluster would.

Each task of the compiled pipeline is a new process in an empty folder. It gets copies of its declared inputs, the
variables that its spec names, and nothing else.
"""

import contextlib
import gc
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import yaml

TOKEN = "a-token-for-kubeflow"
_IMAGE_VARIABLES = ("PATH", "OMP_NUM_THREADS", "GLIBC_TUNABLES", "AWS_EC2_METADATA_DISABLED")


@contextlib.contextmanager
def kubeflow(folder, secret):
    folder.mkdir()
    state = SimpleNamespace(submitted=[], recurring={}, runs=[], takes_policy=True, log=folder / "log")
    image = {key: os.environ[key] for key in _IMAGE_VARIABLES if key in os.environ} | {"HF_HUB_OFFLINE": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    class Api(BaseHTTPRequestHandler):
        def answer(self):
            path = self.path.partition("?")[0].removeprefix("/apis/v2beta1/")
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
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
            case "POST", "experiments":
                return {"experiment_id": "e"}
            case "POST", "runs":
                print(json.dumps({"run": body, "secret": secret}), file=nodes.stdin, flush=True)
                return {"run_id": "r"}
            case "GET", "runs":
                return {"run_id": key, "state": nodes.stdout.readline().strip() or "FAILED"}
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

    with (
        state.log.open("w") as log,
        subprocess.Popen(
            [sys.executable, __file__], cwd=folder, env=image | {"HOME": str(folder)}, stderr=log, **pipes
        ) as nodes,
        ThreadingHTTPServer(("127.0.0.1", 0), Api) as api,
    ):
        threading.Thread(target=api.serve_forever, daemon=True).start()
        state.url = f"http://127.0.0.1:{api.server_port}"
        try:
            yield state
        finally:
            api.shutdown()
            nodes.kill()


def _in_pod(pod, command, variables):
    from soyops.pipelines.kfp_internals import execute

    gc.freeze()
    os.chdir(pod)
    os.environ.update(variables, HOME=pod, TMPDIR=pod)
    tempfile.tempdir = pod
    sys.exit(execute(command))


def _run(run, secret, forks, root):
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
            process = forks.Process(target=_in_pod, args=(pod, list(map(inside, full_command)), variables | env_vars))
            process.start()
            # The first training loses its node soon after its first checkpoint.
            while task == "train-model" and not evicted.exists() and process.is_alive():
                if '"step": 40,' in (root.parent / "log").read_text():
                    process.kill()
                    evicted.touch()
                time.sleep(0.05)
            process.join()
            if process.exitcode == 0:
                shutil.copytree(inside(outputs.parent), outputs.parent, dirs_exist_ok=True)
                outputs.write_text(outputs.read_text().replace(f"{pod}/artifacts", str(root)))
            return process.exitcode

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
    # Libraries are loaded once and forked, only to save time.
    forks = multiprocessing.get_context("forkserver")
    slow = (
        "kfp.dsl.executor_main",
        "great_expectations",
        "timm",
        "torch._dynamo",
        "dvc.repo",
        "dvc_s3",
        "s3fs",
        "boto3",
        "scipy.stats",
    )
    forks.set_forkserver_preload(["soyops", *slow, "soyops.workflows.register", "mlflow.pyfunc", "onnx", "torch.onnx"])
    for line in sys.stdin:
        try:
            _run(**json.loads(line), forks=forks, root=Path.cwd() / "artifacts")
            print("SUCCEEDED", file=states)
        except Exception:
            traceback.print_exc()
            print("FAILED", file=states)
