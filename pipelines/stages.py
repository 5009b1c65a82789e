"""Runs of tasks that several pipelines share."""

from collections.abc import Callable
from typing import Any

from kfp.dsl import PipelineTask

from soyops.components.check_split import check_split
from soyops.components.evaluate_model import evaluate_model
from soyops.components.export_model import export_model
from soyops.components.fetch_data import fetch_data
from soyops.components.fingerprint_code import fingerprint_code
from soyops.components.plan_augmentation import plan_augmentation
from soyops.components.quantise_model import quantise_model
from soyops.components.register_model import register_model
from soyops.components.train_model import train_model
from soyops.components.validate_data import validate_data


def fetched_data(data_pin: str, data_remote: str, fingerprint: str) -> Any:
    whole = fingerprint_code(fingerprint=fingerprint).set_caching_options(False).output
    return fetch_data(data_pin=data_pin, data_remote=data_remote, fingerprint=whole, on_demand=True).output


def checked_data(
    data_pin: str, data_remote: str, fingerprint: str, settings: str, gate: str, roles: str
) -> tuple[Any, PipelineTask]:
    """The data set, and the task that whatever trains on it must come after."""
    photos = fetched_data(data_pin, data_remote, fingerprint)
    validated = validate_data(data=photos, settings=settings)
    return photos, check_split(data=photos, gate_settings=gate, roles=roles).after(validated)


def trained_bundle(
    photos: Any,
    checked: PipelineTask,
    name: str,
    data_pin: str,
    augmentation: str,
    training: str,
    suppression: str,
    export: str,
) -> tuple[Any, Any]:
    """The checkpoint, and its bundle."""
    plan = plan_augmentation(data=photos, settings=augmentation).after(checked).outputs["plan"]
    trained = train_model(data=photos, plan=plan, name=name, settings=training, suppression=suppression)
    checkpoint = trained.outputs["checkpoint"]
    return checkpoint, export_model(data=photos, checkpoint=checkpoint, data_pin=data_pin, settings=export).output


def gate_and_register(
    photos: Any,
    checkpoint: Any,
    exported: Any,
    name: str,
    data_pin: str,
    gate: Callable[..., PipelineTask],
    only_field: bool = False,
    **gate_arguments: str,
) -> PipelineTask:
    bundle = quantise_model(data=photos, exported=exported).outputs["bundle"]
    assessment = evaluate_model(data=photos, bundle=bundle, only_field=only_field).outputs["assessment"]
    # These two read the registry, which changes between runs.
    gated = gate(data=photos, bundle=bundle, assessment=assessment, name=name, **gate_arguments)
    return register_model(
        data=photos,
        checkpoint=checkpoint,
        bundle=bundle,
        assessment=assessment,
        verdict=gated.set_caching_options(False).outputs["verdict"],
        name=name,
        data_pin=data_pin,
    ).set_caching_options(False)
