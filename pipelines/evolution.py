"""The evolution pipeline."""

from typing import NamedTuple

from kfp import dsl

from soyops.components.conclude_evolution import conclude_evolution
from soyops.components.gate_field_model import gate_field_model
from soyops.components.gather_reviews import gather_reviews
from soyops.components.no_model import no_model
from soyops.components.validate_data import validate_data
from soyops.pipelines.stages import fetched_data, gate_and_register, trained_bundle


class Outputs(NamedTuple):
    summary: str
    why_not: str


@dsl.pipeline(name="soyops-evolution")
def evolution_pipeline(
    name: str, field: str, fingerprint: str, data_remote: str = "", data: str = "{}", settings: str = "{}"
) -> Outputs:
    """Fine-tunes a field's model if it has enough new reviews, and otherwise does nothing.

    Args:
        name: The model's name in the registry.
        field: The field's name.
        data: The `data` part of soyops.yaml, in JSON.
        settings: All of soyops.yaml, in JSON.
    """
    gathering = gather_reviews(name=name, field=field, data_remote=data_remote, settings=settings)
    found = gathering.set_caching_options(False).outputs
    with dsl.If(found["is_due"] == True):  # noqa: E712
        pin = found["data_pin"]
        photos = fetched_data(pin, data_remote, fingerprint)
        sections = [found[key] for key in ("augmentation", "training", "suppression", "export")]
        checkpoint, exported = trained_bundle(photos, validate_data(data=photos, settings=data), name, pin, *sections)
        registered = gate_and_register(
            photos, checkpoint, exported, name, pin, gate_field_model, settings=settings, only_field=True
        )
        concluded = conclude_evolution(
            name=name, field=field, registered=registered.outputs["Output"], batch=found["batch"], settings=settings
        ).set_caching_options(False)
    with dsl.Else():
        nothing = no_model()
    return Outputs(dsl.OneOf(concluded.output, nothing.output), found["why_not"])
