"""The training pipeline. One definition runs on this machine and compiles for a cluster."""

from typing import NamedTuple

from kfp import dsl

from soyops.components.gate_model import gate_model
from soyops.pipelines.stages import checked_data, gate_and_register, trained_bundle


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
        data_remote: The DVC remote's URL. Empty means the one in SOYOPS_STORAGE, or else the workspace's.
        data: This and those below are the parts of soyops.yaml of the same name, in JSON.
    """
    photos, checked = checked_data(data_pin, data_remote, fingerprint, data, gate, roles)
    checkpoint, bundle = trained_bundle(photos, checked, name, data_pin, augmentation, training, suppression, export)
    registered = gate_and_register(photos, checkpoint, bundle, name, data_pin, gate_model, settings=gate, roles=roles)
    return Outputs(registered.outputs["Output"], registered.outputs["report"])
