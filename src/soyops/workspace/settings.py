"""All of soyops.yaml. Most sections are defined beside the code that they configure."""

from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from soyops.core.errors import InputError
from soyops.core.names import check_model_name
from soyops.core.roles import Roles
from soyops.core.schema import Frozen, describe_invalid
from soyops.data.settings import DataSettings
from soyops.gate.verdict import GateSettings
from soyops.inference.suppression import SuppressionSettings
from soyops.reviews.settings import EvolutionSettings
from soyops.storage.services import Services
from soyops.training.settings import AugmentationSettings, ExportSettings, TrainingSettings

FORMAT_VERSION = 1


class Toleration(Frozen):
    """As Kubernetes spells one."""

    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None

    @model_validator(mode="after")
    def _is_one_that_kubernetes_takes(self) -> Self:
        if self.value if self.operator == "Exists" else not self.key:
            raise ValueError("give a key, or the operator Exists and no value")
        return self


class Nodes(Frozen):
    selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class ClusterSettings(Frozen):
    image: str | None = None
    pull_secrets: tuple[str, ...] = ()
    namespace: str | None = None
    service_account: str | None = None
    login: Literal["none", "token", "cookie", "service-account"] = "none"
    ca_file: str | None = None
    secret: str = "soyops"
    training_cpus: int = Field(default=8, ge=1)
    training_gigabytes: int = Field(default=16, ge=1)
    gpus: int = Field(default=0, ge=0, le=64)
    gpu_resource: str = "nvidia.com/gpu"
    nodes: Nodes = Nodes()
    training_nodes: Nodes | None = None
    disk_gigabytes: int | None = Field(default=None, ge=0)  # None follows the data's size
    storage_class: str | None = None
    retries: int = Field(default=2, ge=0, le=20)
    retry_policy: Literal["Always", "OnFailure", "OnError"] | None = "Always"  # servers before 2.18 take only None


class Settings(Frozen):
    format_version: int = FORMAT_VERSION
    name: str = "detector"
    roles: Roles = Roles()
    data: DataSettings = DataSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    training: TrainingSettings = TrainingSettings()
    suppression: SuppressionSettings = SuppressionSettings()
    export: ExportSettings = ExportSettings()
    gate: GateSettings = GateSettings()
    evolution: EvolutionSettings = EvolutionSettings()
    services: Services = Services()
    cluster: ClusterSettings = ClusterSettings()

    _check_name = field_validator("name")(check_model_name)

    @classmethod
    def parse(cls, values: Any, origin: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(f"{origin}: {describe_invalid(error)}. docs/settings.md lists the settings.") from None

    def changed(self, changes: dict[str, Any], origin: str) -> Self:
        """A copy with the given values, nested as in soyops.yaml or by dotted keys such as `training.seed`."""
        return self.parse(_merged(self.model_dump(), changes), origin)


def _merged(values: Any, changes: Any) -> Any:
    if not isinstance(values, dict) or not isinstance(changes, dict):
        return changes
    result = dict(values)
    for key, value in changes.items():
        section, _, rest = str(key).partition(".")
        if rest and isinstance(result.get(section), dict):
            key, value = section, {rest: value}
        # A budget in minutes takes the place of one in epochs.
        result[key] = value if key == "budget" else _merged(result.get(key), value)
    return result
