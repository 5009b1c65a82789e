"""Running a pipeline on Kubeflow."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from kfp.compiler import Compiler

from soyops.core.errors import InputError, SoyOpsError
from soyops.pipelines.arguments import data_pin_of, share_data
from soyops.pipelines.connection import LoginRefused, Rejected, connect, silenced
from soyops.pipelines.local import OnEvent
from soyops.pipelines.placement import for_cluster, sized_for
from soyops.storage.services import store_at
from soyops.training.pretrained import share_backbone_weights
from soyops.workspace.context import Context, is_bundle_path
from soyops.workspace.settings import ClusterSettings, Settings

_ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
_POLL_SECONDS, _PATIENCE_SECONDS = 2, 600
_NO_RETRY_POLICY = (
    "This Kubeflow takes no retry policy, so it retries either lost pods or killed containers, but not both. "
    "Upgrade Kubeflow Pipelines to 2.18, or set retryPolicy to Always in Argo's templateDefaults."
)


class ClusterRunner:
    """Opening it refuses whatever a pod could not reach."""

    def __init__(self, context: Context, host: str) -> None:
        self._context, self._cluster, self._host = context, context.settings.cluster, host.rstrip("/")
        self._services = services = context.services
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
            if folders := [
                model
                for model in (training.init_from, training.teacher)
                if model and is_bundle_path(model, self._context.folder)
            ]:
                raise InputError(f"Pods cannot reach the folder {folders[0]}. Name a registered version instead.")
            if weights := self._context.backbone_weights(training):
                changes["backbone_weights"] = share_backbone_weights(weights, self._store)
        return settings.changed({"training": changes}, "The cluster's settings")

    def run(self, pipeline: Any, arguments: dict[str, Any], on_event: OnEvent) -> dict[str, Any]:
        """The pipeline's outputs in text."""
        receipt = f"receipts/{uuid.uuid4().hex}"
        start = partial(self._client.run_pipeline, job_name=pipeline.name)
        run_id = self._submit(start, pipeline, arguments, receipt, on_event).run_id
        link = self._run_link(run_id)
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

    def schedule(self, pipeline: Any, arguments: dict[str, Any], title: str, cron: str, on_event: OnEvent) -> str:
        """It takes the place of an earlier one with that title. Returns its link."""
        if len(cron.split()) != 5:
            raise InputError(f"{cron} is not a schedule. Give cron's five fields, as in '0 2 * * *'.")
        start = partial(
            self._client.create_recurring_run,
            job_name=title,
            cron_expression=f"0 {cron}",
            max_concurrency=1,
            no_catchup=True,
        )
        made = self._submit(start, pipeline, arguments, None, on_event)
        with silenced():
            listed = self._client.list_recurring_runs(experiment_id=self._experiment_id, page_size=200)
            for other in listed.recurring_runs or ():
                if other.display_name == title and other.recurring_run_id != made.recurring_run_id:
                    self._client.delete_recurring_run(other.recurring_run_id)
        return self._link(f"recurringrun/details/{made.recurring_run_id}")

    @cached_property
    def _experiment_id(self) -> str:
        return self._client.create_experiment("soyops", namespace=self._cluster.namespace).experiment_id

    def _submit(
        self,
        start: Callable[..., Any],
        pipeline: Any,
        arguments: dict[str, Any],
        receipt: str | None,
        on_event: OnEvent,
    ) -> Any:
        def send(cluster: ClusterSettings) -> Any:
            with tempfile.TemporaryDirectory() as scratch:
                package = str(Path(scratch, "pipeline.yaml"))
                Compiler().compile(for_cluster(pipeline, cluster, self._services, receipt), package)
                return start(
                    experiment_id=self._experiment_id,
                    pipeline_package_path=package,
                    params=arguments,
                    service_account=cluster.service_account,
                )

        share_data(self._context, arguments)
        cluster = sized_for(self._cluster, data_pin_of(self._context, arguments))
        with silenced():
            try:
                return send(cluster)
            except Rejected as error:  # a server before 2.18 refuses a pipeline that has a retry policy
                if error.status != 400 or not cluster.retry_policy:
                    raise
            started = send(cluster.model_copy(update={"retry_policy": None}))
        on_event({"kind": "notice", "message": _NO_RETRY_POLICY})
        return started

    def _follow(self, run_id: str, on_event: OnEvent) -> Any:
        states: dict[str, str] = {}
        heard = time.monotonic()
        while True:
            try:
                run = self._client.get_run(run_id)
            except SoyOpsError as error:
                if isinstance(error, LoginRefused) or time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise SoyOpsError(f"{error} The run goes on: {self._run_link(run_id)}") from None
            else:
                heard = time.monotonic()
                for task in _tasks(run):
                    if task.state and states.get(task.task_id) != task.state:
                        states[task.task_id] = task.state
                        on_event({"kind": "notice", "message": f"{task.display_name}: {task.state.lower()}"})
                if run.state in _ENDED:
                    return run
            time.sleep(_POLL_SECONDS)

    def _run_link(self, run_id: str) -> str:
        return self._link(f"runs/details/{run_id}")

    def _link(self, page: str) -> str:
        return f"{self._host}/#/{page}"


def _tasks(run: Any) -> list[Any]:
    tasks = (run.run_details and run.run_details.task_details) or []
    return [task for task in tasks if not (task.display_name or "driver").endswith(("driver", "executor"))]
