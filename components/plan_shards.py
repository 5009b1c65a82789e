from kfp.dsl import Artifact, Output

from soyops.components.definition import component


@component
def plan_shards(
    model: str, field: str, photos: str, out: str, shards: int, options: str, plan: Output[Artifact]
) -> list[int]:
    """Fixes the model's version, and deals the photos out into shards."""
    from pathlib import Path

    from soyops.components.definition import task_context
    from soyops.core.events import step
    from soyops.core.files import write_atomically
    from soyops.inference.options import PredictOptions
    from soyops.workflows import predict_shards as library

    with step("plan-shards"):
        planned = library.plan_shards(
            task_context(), model, field or None, photos, out, shards, PredictOptions.model_validate_json(options)
        )
        write_atomically(Path(plan.path), planned.model_dump_json())
        return list(range(len(planned.shards)))
