from kfp.dsl import Artifact, Output

from soyops.components.definition import component


@component
def plan_shards(
    model: str, field: str, photos: str, out: str, shards: int, question: str, plan: Output[Artifact]
) -> list[int]:
    """Fixes the model's version, and deals the photos out into shards."""
    from pathlib import Path

    from soyops.events import step
    from soyops.files import write_atomically
    from soyops.inference import shards as library
    from soyops.inference.question import Question

    with step("plan-shards"):
        planned = library.plan_shards(model, field or None, photos, out, shards, Question.model_validate_json(question))
        write_atomically(Path(plan.path), planned.model_dump_json())
        return list(range(len(planned.shards)))
