from kfp.dsl import Artifact, Dataset, Input, Model, Output

from soyops.components.definition import component


@component
def evaluate_model(data: Input[Dataset], bundle: Input[Model], assessment: Output[Artifact]) -> None:
    """Scores the exported file on the test split, at each of its precisions."""
    from pathlib import Path

    from soyops.data.store import load_dataset
    from soyops.evaluation.assessment import assess
    from soyops.events import step
    from soyops.files import write_atomically
    from soyops.inference.bundle import Bundle

    with step("evaluate-model"):
        assessed = assess(Bundle.open(Path(bundle.path)), load_dataset(Path(data.path)))
        write_atomically(Path(assessment.path), assessed.model_dump_json())
