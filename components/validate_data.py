from kfp.dsl import Artifact, Dataset, Input, Output

from soyops.components.definition import component


@component
def validate_data(data: Input[Dataset], settings: str, expectations: Output[Artifact]) -> None:
    """Fails, naming the files, unless every expectation holds."""
    import json

    from soyops.components import task
    from soyops.core.events import step
    from soyops.data.settings import DataSettings
    from soyops.data.validation import validate_dataset

    with step("validate-data"):
        outcome = validate_dataset(task.dataset(data), DataSettings.model_validate_json(settings))
        task.write(expectations, json.dumps(outcome))
