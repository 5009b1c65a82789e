"""Running a pipeline on Kubeflow."""

import contextlib
import io
import os
import tempfile
import time
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import kfp
from kfp.compiler import Compiler
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from soyops.cluster import ClusterSettings
from soyops.errors import InputError, SoyOpsError
from soyops.pipelines.local import OnEvent
from soyops.pipelines.placement import for_cluster
from soyops.pipelines.sharing import share_data
from soyops.registry.sources import is_folder
from soyops.settings import Settings
from soyops.storage.store import store_at
from soyops.training.pretrained import find_backbone_weights, share_backbone_weights
from soyops.workspace import Workspace, find_services

_LOGINS = {"token": ("existing_token", "SOYOPS_KUBEFLOW_TOKEN"), "cookie": ("cookies", "SOYOPS_KUBEFLOW_COOKIE")}
_ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
_POLL_SECONDS, _PATIENCE_SECONDS = 2, 600


class ClusterRunner:
    """Opening it refuses whatever a pod could not reach."""

    def __init__(self, workspace: Workspace, host: str) -> None:
        self._root, self._cluster, self._host = workspace.root, workspace.settings.cluster, host.rstrip("/")
        self._services = services = find_services(workspace.root)
        if not (services.mlflow or "").startswith(("http://", "https://")):
            raise InputError("Pods cannot reach a registry on this machine. Set services.mlflow to an MLflow server.")
        if not services.storage or not services.storage.startswith("s3://"):
            raise InputError("Pods cannot reach files on this machine. Set services.storage to s3://BUCKET/FOLDER.")
        if not (self._cluster.image or os.environ.get("SOYOPS_IMAGE")):
            raise InputError("Set cluster.image to the training image, built from infra/Dockerfile and pushed.")
        self._store, self._client = store_at(services.storage), connect(self._host, self._cluster)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def shareable(self, settings: Settings, trains_afresh: bool = True) -> Settings:
        """With the backbone's weights in S3, and a process for each GPU."""
        training = settings.training
        changes: dict[str, Any] = {"device": "cuda", "processes": self._cluster.gpus} if self._cluster.gpus else {}
        if trains_afresh:
            if folders := [model for model in (training.init_from, training.teacher) if model and is_folder(model)]:
                raise InputError(f"Pods cannot reach the folder {folders[0]}. Name a registered version instead.")
            with contextlib.chdir(self._root):
                if weights := find_backbone_weights(training):
                    changes["backbone_weights"] = share_backbone_weights(weights, self._store)
        return settings.changed({"training": changes}, "The cluster's settings")

    def run(self, pipeline: Any, arguments: dict[str, Any], on_event: OnEvent) -> dict[str, Any]:
        """The pipeline's outputs in text."""
        receipt = f"receipts/{uuid.uuid4().hex}"
        with self._submitting(pipeline, arguments, receipt) as submission:
            run_id = self._client.run_pipeline(job_name=pipeline.name, **submission).run_id
        link = self._link(f"runs/details/{run_id}")
        on_event({"kind": "notice", "message": f"The run, which goes on if this command is stopped: {link}"})
        if (run := self._follow(run_id, on_event)).state != "SUCCEEDED":
            failed = [task.display_name for task in _tasks(run) if task.state == "FAILED"]
            where = f" in {', '.join(dict.fromkeys(failed))}" if failed else ""
            raise SoyOpsError(
                f"The run is {run.state.lower()}{where}. The last line of that task's log says why: {link}"
            )
        outputs = {key: (self._store.read(f"{receipt}/{key}") or b"").decode() for key in self._store.list(receipt)}
        if not outputs:
            raise SoyOpsError(f"The run left no result in {self._store.url}. Do its pods use the same S3? {link}")
        for key in outputs:
            self._store.delete(f"{receipt}/{key}")
        return outputs

    def schedule(self, pipeline: Any, arguments: dict[str, Any], title: str, cron: str) -> str:
        """It takes the place of an earlier one with that title. Returns its link."""
        if len(cron.split()) != 5:
            raise InputError(f"{cron} is not a schedule. Give cron's five fields, as in '0 2 * * *'.")
        with self._submitting(pipeline, arguments, None) as submission:
            listed = self._client.list_recurring_runs(experiment_id=submission["experiment_id"], page_size=200)
            made = self._client.create_recurring_run(
                job_name=title, cron_expression=f"0 {cron}", max_concurrency=1, no_catchup=True, **submission
            )
            for earlier in listed.recurring_runs or ():
                if earlier.display_name == title:
                    self._client.delete_recurring_run(earlier.recurring_run_id)
        return self._link(f"recurringrun/details/{made.recurring_run_id}")

    @contextlib.contextmanager
    def _submitting(self, pipeline: Any, arguments: dict[str, Any], receipt: str | None) -> Iterator[dict[str, Any]]:
        share_data(self._root, arguments)
        with tempfile.TemporaryDirectory() as scratch, _explained(self._host):
            package = str(Path(scratch, "pipeline.yaml"))
            Compiler().compile(for_cluster(pipeline, self._cluster, self._services, receipt), package)
            experiment = self._client.create_experiment("soyops", namespace=self._cluster.namespace)
            yield {
                "experiment_id": experiment.experiment_id,
                "pipeline_package_path": package,
                "params": arguments,
                "service_account": self._cluster.service_account,
            }

    def _follow(self, run_id: str, on_event: OnEvent) -> Any:
        states: dict[str, str] = {}
        heard = time.monotonic()
        while True:
            try:
                with _explained(self._host):
                    run = self._client.get_run(run_id)
            except SoyOpsError:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise
            else:
                heard = time.monotonic()
                for task in _tasks(run):
                    if task.state and states.get(task.task_id) != task.state:
                        states[task.task_id] = task.state
                        on_event({"kind": "notice", "message": f"{task.display_name}: {task.state.lower()}"})
                if run.state in _ENDED:
                    return run
            time.sleep(_POLL_SECONDS)

    def _link(self, page: str) -> str:
        return f"{self._host}/#/{page}"


def connect(host: str, cluster: ClusterSettings) -> kfp.Client:
    if not host.startswith(("http://", "https://")) or "@" in urlsplit(host).netloc:
        raise InputError("--host is the http:// or https:// address of Kubeflow Pipelines, without a login in it.")
    login: dict[str, Any] = {}
    if cluster.login in _LOGINS:
        argument, variable = _LOGINS[cluster.login]
        if not os.environ.get(variable):
            raise InputError(f"cluster.login is {cluster.login}, so set {variable}.")
        login[argument] = os.environ[variable]
    elif cluster.login == "service-account":
        login["credentials"] = kfp.client.ServiceAccountTokenVolumeCredentials()
    with _explained(host):
        client = kfp.Client(host, namespace=cluster.namespace or "kubeflow", ssl_ca_cert=cluster.ca_file, **login)
        client.list_experiments(page_size=1, namespace=cluster.namespace)
    return client


def _tasks(run: Any) -> list[Any]:
    tasks = (run.run_details and run.run_details.task_details) or []
    return [task for task in tasks if not (task.display_name or "driver").endswith(("driver", "executor"))]


@contextlib.contextmanager
def _explained(host: str) -> Iterator[None]:
    """The client also prints, and stdout may be carrying JSON."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except ApiException as error:
        if error.status in (401, 403):
            raise InputError(f"{host} refused the login. Check cluster.login and cluster.namespace.") from None
        raise SoyOpsError(f"{host} answered {error.status}: {str(error.body)[:500]}") from None
    except (HTTPError, TimeoutError) as error:
        raise SoyOpsError(f"{host} cannot be reached ({type(error).__name__}). Check the address.") from None
