from kfp.dsl import Artifact, Input

from soyops.components.definition import component


@component
def merge_shards(plan: Input[Artifact], results: Input[list[Artifact]]) -> str:
    """Writes the result. Returns a summary in JSON."""
    import json

    from soyops.components import task
    from soyops.core.events import step
    from soyops.workflows import predict_shards as shards

    with step("merge-shards"):
        parts = [task.read(result, shards.ShardResult) for result in results]
        return json.dumps(shards.merge_shards(task.context(), task.read(plan, shards.ShardPlan), parts))
