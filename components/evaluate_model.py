from kfp.dsl import Artifact, Dataset, Input, Metrics, Model, Output

from soyops.components.definition import component


@component
def evaluate_model(
    data: Input[Dataset],
    bundle: Input[Model],
    assessment: Output[Artifact],
    scores: Output[Metrics],
    only_field: bool = False,
) -> None:
    """Scores the exported file on the test split, at each of its precisions."""
    from pathlib import Path

    from soyops.core.events import step
    from soyops.core.files import write_atomically
    from soyops.data.store import load_dataset
    from soyops.evaluation.assessment import assess
    from soyops.inference.bundle import Bundle

    with step("evaluate-model"):
        dataset = load_dataset(Path(data.path))
        assessed = assess(Bundle.open(Path(bundle.path)), dataset.field_part() if only_field else dataset)
        write_atomically(Path(assessment.path), assessed.model_dump_json())
        for key, value in assessed.evaluation.metrics.model_dump(
            exclude={"classes", "confusion"}, exclude_none=True
        ).items():
            scores.log_metric(key, value)
        Path(scores.path).touch()  # a step is reused only while its outputs exist
