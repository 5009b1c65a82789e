from kfp.dsl import Dataset, Input, Model, Output

from soyops.components.definition import component


@component
def quantise_model(data: Input[Dataset], exported: Input[Model], bundle: Output[Model]) -> None:
    """Adds an INT8 file to the bundle if it is as good on validation."""
    from pathlib import Path

    from soyops.core.events import notice, step
    from soyops.data.store import load_dataset
    from soyops.inference.bundle import Bundle
    from soyops.training.quantisation import quantise_bundle

    with step("quantise-model"):
        outcome = quantise_bundle(Bundle.open(Path(exported.path)), load_dataset(Path(data.path)), Path(bundle.path))
        notice(outcome)
