from kfp.dsl import Artifact, Dataset, Input, Output

from soyops.components.definition import component


@component
def validate_data(data: Input[Dataset], settings: str, expectations: Output[Artifact]) -> None:
    """Fails, naming the files, unless every expectation holds."""
    import json
    from pathlib import Path

    from soyops.core.events import step
    from soyops.core.files import write_atomically
    from soyops.data.settings import DataSettings
    from soyops.data.store import load_dataset
    from soyops.data.validation import validate_dataset

    with step("validate-data"):
        outcome = validate_dataset(load_dataset(Path(data.path)), DataSettings.model_validate_json(settings))
        write_atomically(Path(expectations.path), json.dumps(outcome))
