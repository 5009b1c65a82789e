from kfp.dsl import Artifact, Input

from soyops.components.definition import component


@component
def merge_shards(plan: Input[Artifact], results: Input[list[Artifact]]) -> str:
    """Writes the one result file. Returns a summary in JSON."""
    import json
    from pathlib import Path

    from soyops.core.events import step
    from soyops.workflows import predict_shards as shards

    with step("merge-shards"):
        parts = [shards.ShardResult.model_validate_json(Path(result.path).read_bytes()) for result in results]
        return json.dumps(
            shards.merge_shards(shards.ShardPlan.model_validate_json(Path(plan.path).read_bytes()), parts)
        )
