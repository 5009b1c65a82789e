from kfp.dsl import Dataset, Input, Metrics, Output

from soyops.components.definition import component


@component
def check_split(data: Input[Dataset], gate_settings: str, roles: str, sizes: Output[Metrics]) -> None:
    """Fails unless the data's split is sound, and says what the gate will be unable to judge."""
    from soyops.components import task
    from soyops.core.events import notice, step
    from soyops.core.roles import Roles
    from soyops.data.splitting import require_sound_split
    from soyops.gate.rules import foresee
    from soyops.gate.verdict import GateSettings

    with step("check-split"):
        dataset = task.dataset(data)
        require_sound_split(dataset)
        for message in foresee(
            dataset, GateSettings.model_validate_json(gate_settings), Roles.model_validate_json(roles)
        ):
            notice(message)
        for split in ("train", "validation", "test"):
            sizes.log_metric(f"{split}_photos", len(dataset.subset(split).photos))
        task.path(sizes).touch()  # a step is reused only while its outputs exist
