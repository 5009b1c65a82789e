from kfp.dsl import Dataset, Input, Model, Output

from soyops.components.definition import component


@component
def quantise_model(data: Input[Dataset], exported: Input[Model], bundle: Output[Model]) -> None:
    """Adds an INT8 file to the bundle if it is as good on validation."""
    from soyops.components import task
    from soyops.core.events import notice, step
    from soyops.training.quantisation import quantise_bundle

    with step("quantise-model"):
        outcome = quantise_bundle(task.bundle(exported), task.dataset(data, "validation"), task.path(bundle))
        notice(outcome)
