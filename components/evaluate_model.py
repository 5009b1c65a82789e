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
    from soyops.components import task
    from soyops.core.events import step
    from soyops.evaluation.assessment import assess

    with step("evaluate-model"):
        dataset = task.dataset(data).field_part() if only_field else task.dataset(data, "test")
        assessed = assess(task.bundle(bundle), dataset)
        task.write(assessment, assessed)
        for key, value in assessed.evaluation.metrics.figures().items():
            if value is not None:
                scores.log_metric(key, value)
        task.path(scores).touch()  # a step is reused only while its outputs exist
