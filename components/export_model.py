from kfp.dsl import Dataset, Input, Model, Output

from soyops.components.definition import component


@component
def export_model(
    data: Input[Dataset], checkpoint: Input[Model], data_pin: str, settings: str, bundle: Output[Model]
) -> None:
    """Writes the bundle, with thresholds chosen on validation."""
    from soyops.components import task
    from soyops.core.events import step
    from soyops.training.settings import ExportSettings
    from soyops.versioning.versions import pin_hash

    with step("export-model"):
        from soyops.training.export import export_bundle

        dataset, chosen = task.dataset(data, "validation"), ExportSettings.model_validate_json(settings)
        export_bundle(task.path(checkpoint), dataset, pin_hash(data_pin), chosen, task.path(bundle))
