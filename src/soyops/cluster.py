"""The `cluster:` section of soyops.yaml: how pipelines run on Kubeflow."""

from typing import Literal

from pydantic import Field

from soyops.config import Frozen


class ClusterSettings(Frozen):
    image: str | None = None
    namespace: str | None = None
    service_account: str | None = None
    login: Literal["none", "token", "cookie", "service-account"] = "none"
    ca_file: str | None = None
    secret: str = "soyops"
    training_cpus: int = Field(default=8, ge=1)
    training_gigabytes: int = Field(default=16, ge=1)
    gpus: int = Field(default=0, ge=0, le=64)
    gpu_resource: str = "nvidia.com/gpu"
    retries: int = Field(default=2, ge=0, le=20)
    retry_policy: Literal["Always", "OnFailure", "OnError"] | None = "Always"  # servers before 2.18 take only None
