"""All of soyops.yaml. Each part is defined beside the code that it configures."""

from typing import Any, Self

from pydantic import ValidationError, field_validator

from soyops.cluster import ClusterSettings
from soyops.config import Frozen, describe_invalid
from soyops.data.settings import DataSettings
from soyops.errors import InputError
from soyops.evaluation.roles import Roles
from soyops.evolution.settings import EvolutionSettings
from soyops.gate.verdict import GateSettings
from soyops.inference.suppression import SuppressionSettings
from soyops.registry.names import check_model_name
from soyops.storage.services import Services
from soyops.training.settings import AugmentationSettings, ExportSettings, TrainingSettings

FORMAT_VERSION = 1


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
    merged = dict(values)
    for key, value in changes.items():
        section, _, rest = str(key).partition(".")
        if rest and isinstance(merged.get(section), dict):
            key, value = section, {rest: value}
        # A budget in minutes takes the place of one in epochs.
        merged[key] = value if key == "budget" else _merged(merged.get(key), value)
    return merged
