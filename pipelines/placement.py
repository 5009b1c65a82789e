"""A pipeline as a cluster needs it: each task with its image, resources, secrets and retries."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

from kfp import dsl, kubernetes
from kfp.dsl import PipelineTask

from soyops.components.leave_receipt import leave_receipt
from soyops.core.credentials import TASK_VARIABLES
from soyops.pipelines.kfp_internals import tasks_being_defined
from soyops.storage.services import Services
from soyops.versioning.versions import pin_bytes
from soyops.workspace.settings import ClusterSettings

_TRAINING = ("train-model", "run-trial")
_LIGHT = (
    "no-model",
    "fingerprint-code",
    "leave-receipt",
    "check-split",
    "plan-augmentation",
    "conclude-evolution",
    "plan-shards",
)
_WITHOUT_PHOTOS = (*_LIGHT, "fetch-data", "validate-data", "conclude-study", "merge-shards")
# CPUs and gigabytes.
_LIGHT_NEEDS, _USUAL_NEEDS = (0.5, 2), (2, 6)
# Argo counts it from the first attempt, and kills a retry that reaches it. Left out, it is one hour.
_RETRY_DEADLINE = f"{365 * 24}h"
_NODE_DISK_GIGABYTES = 4  # of data that a task keeps on its node's own disk
_SCRATCH = "/scratch"


def sized_for(cluster: ClusterSettings, data_pin: str | None) -> ClusterSettings:
    """With the disk that this data version needs, unless one is set. The margin is for reviews and checkpoints."""
    gigabytes = pin_bytes(data_pin) / 2**30 if data_pin else 0
    if cluster.disk_gigabytes is not None or gigabytes <= _NODE_DISK_GIGABYTES:
        return cluster
    return cluster.model_copy(update={"disk_gigabytes": math.ceil(1.25 * gigabytes) + 4})


def place(task: PipelineTask, cluster: ClusterSettings, services: Services) -> PipelineTask:
    """For any SoyOps component's task, also in a pipeline of your own."""
    name = task.component_spec.name
    training = cluster.training_cpus, cluster.training_gigabytes
    cpus, gigabytes = training if name in _TRAINING else _LIGHT_NEEDS if name in _LIGHT else _USUAL_NEEDS
    task.set_cpu_request(str(cpus)).set_memory_request(f"{gigabytes}Gi").set_memory_limit(f"{gigabytes}Gi")
    task.set_retry(cluster.retries, "30s", 2, backoff_max_duration=_RETRY_DEADLINE, policy=cluster.retry_policy)
    kubernetes.use_secret_as_env(task, cluster.secret, {key: key for key in TASK_VARIABLES}, optional=True)
    if image := os.environ.get("SOYOPS_IMAGE") or cluster.image:
        task.set_container_image(image)
    for variable, url in services.for_pods.items():
        task.set_env_variable(variable, url)
    if cluster.pull_secrets:
        kubernetes.set_image_pull_secrets(task, list(cluster.pull_secrets))
    _choose_nodes(task, cluster, name in _TRAINING)
    if cluster.disk_gigabytes and name not in _WITHOUT_PHOTOS:
        # Kubeflow cannot request room on a node's own disk.
        size = f"{cluster.disk_gigabytes}Gi"
        kubernetes.add_ephemeral_volume(task, "scratch", _SCRATCH, ["ReadWriteOnce"], size, cluster.storage_class)
        # Python passes over a folder that it may not write to. With TMPDIR, kfp's own shell script would fail there.
        task.set_env_variable("TEMP", _SCRATCH)
    if name in _TRAINING:
        task.set_env_variable("OMP_NUM_THREADS", str(max(1, cluster.training_cpus // max(1, cluster.gpus))))
        kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", "Memory", f"{max(1, gigabytes // 4)}Gi")
        if cluster.gpus:  # a study's trial uses one
            task.set_accelerator_type(cluster.gpu_resource)
            task.set_accelerator_limit(cluster.gpus if name == "train-model" else 1)
    return task


def _choose_nodes(task: PipelineTask, cluster: ClusterSettings, trains: bool) -> None:
    nodes = cluster.training_nodes if trains and cluster.training_nodes else cluster.nodes
    for label, value in nodes.selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in nodes.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
    if trains and cluster.gpus:  # the usual taint of GPU nodes
        kubernetes.add_toleration(task, cluster.gpu_resource, "Exists", effect="NoSchedule")


def for_cluster(pipeline: Any, cluster: ClusterSettings, services: Services, receipt: str | None = None) -> Any:
    """With a receipt, its outputs in text are also left in the storage, since Kubeflow's API does not give them."""
    define: Callable[..., Any] = pipeline.pipeline_func

    @functools.wraps(define)
    def placed(*arguments: Any) -> Any:
        outputs = define(*arguments)
        for key, value in outputs._asdict().items() if receipt else ():
            if type(outputs).__annotations__[key] is str:
                leave_receipt(key=f"{receipt}/{key}", text=value).set_caching_options(False)
        for task in tasks_being_defined():
            place(task, cluster, services)
        return outputs

    return dsl.pipeline(placed, name=pipeline.name)
