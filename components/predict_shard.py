from kfp.dsl import Artifact, Input, Output

from soyops.components.definition import component


@component
def predict_shard(plan: Input[Artifact], shard: int, result: Output[Artifact]) -> None:
    """Detects in one shard's photos. One that cannot be read is listed, and the rest go on."""
    from soyops.components import task
    from soyops.core.events import step
    from soyops.workflows import predict_shards as shards

    with step("predict-shard"):
        found = shards.predict_shard(task.context(), task.read(plan, shards.ShardPlan), int(shard))
        task.write(result, found)
