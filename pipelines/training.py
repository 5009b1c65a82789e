"""The training pipeline. One definition runs on this machine and compiles for a cluster."""

from typing import NamedTuple

from kfp import dsl

from soyops.components.export_model import export_model
from soyops.components.plan_augmentation import plan_augmentation
from soyops.components.train_model import train_model
from soyops.pipelines.stages import checked_data, gate_and_register


class Outputs(NamedTuple):
    summary: str
    report: dsl.HTML


@dsl.pipeline(name="soyops-training")
def training_pipeline(
    name: str,
    data_pin: str,
    fingerprint: str,
    data_remote: str = "",
    data: str = "{}",
    augmentation: str = "{}",
    training: str = "{}",
    suppression: str = "{}",
    export: str = "{}",
    gate: str = "{}",
    roles: str = "{}",
) -> Outputs:
    """From a DVC version of labelled photos to a gated version in MLflow.

    Args:
        name: The model's name in the registry.
        data_pin: The text of data.dvc.
        fingerprint: Changes whenever the code or the starting weights do, so that no stale step is reused.
        data_remote: The DVC remote's URL. Empty means the workspace in the current folder.
        data: This and those below are the parts of soyops.yaml of the same name, in JSON.
    """
    photos, checked = checked_data(data_pin, data_remote, fingerprint, data, gate, roles)
    plan = plan_augmentation(data=photos, settings=augmentation).after(checked).outputs["plan"]
    trained = train_model(data=photos, plan=plan, name=name, settings=training, suppression=suppression)
    checkpoint = trained.outputs["checkpoint"]
    bundle = export_model(data=photos, checkpoint=checkpoint, data_pin=data_pin, settings=export).outputs["bundle"]
    registered = gate_and_register(photos, checkpoint, bundle, name, data_pin, gate, roles)
    return Outputs(registered.outputs["Output"], registered.outputs["report"])
