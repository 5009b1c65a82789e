"""The training pipeline. One definition runs on this machine and compiles for a cluster."""

from typing import NamedTuple

from kfp import dsl

from soyops.components.check_split import check_split
from soyops.components.evaluate_model import evaluate_model
from soyops.components.export_model import export_model
from soyops.components.fetch_data import fetch_data
from soyops.components.gate_model import gate_model
from soyops.components.plan_augmentation import plan_augmentation
from soyops.components.register_model import register_model
from soyops.components.train_model import train_model
from soyops.components.validate_data import validate_data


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
) -> Outputs:
    """From a DVC version of labelled photos to a gated version in MLflow.

    Args:
        name: The model's name in the registry.
        data_pin: The text of data.dvc.
        fingerprint: Changes whenever the code or the starting weights do, so that no stale step is reused.
        data_remote: The DVC remote's URL. Empty means the workspace in the current folder.
        data: This and those below are the parts of soyops.yaml of the same name, in JSON.
    """
    photos = fetch_data(data_pin=data_pin, data_remote=data_remote, fingerprint=fingerprint).outputs["data"]
    validated = validate_data(data=photos, settings=data)
    split = check_split(data=photos, gate_settings=gate).after(validated)
    plan = plan_augmentation(data=photos, settings=augmentation).after(split).outputs["plan"]
    trained = train_model(data=photos, plan=plan, name=name, settings=training, suppression=suppression)
    checkpoint = trained.outputs["checkpoint"]
    bundle = export_model(data=photos, checkpoint=checkpoint, data_pin=data_pin, settings=export).outputs["bundle"]
    assessment = evaluate_model(data=photos, bundle=bundle).outputs["assessment"]

    # These two read the registry, which changes between runs.
    gated = gate_model(data=photos, bundle=bundle, assessment=assessment, name=name, settings=gate)
    gated.set_caching_options(False)
    registered = register_model(
        data=photos,
        checkpoint=checkpoint,
        bundle=bundle,
        assessment=assessment,
        verdict=gated.outputs["verdict"],
        name=name,
        data_pin=data_pin,
    )
    registered.set_caching_options(False)
    return Outputs(registered.outputs["Output"], registered.outputs["report"])
