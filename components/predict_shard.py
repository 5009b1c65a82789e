from kfp.dsl import Artifact, Input, Output

from soyops.components.definition import component


@component
def predict_shard(plan: Input[Artifact], shard: int, result: Output[Artifact]) -> None:
    """Detects in one shard's photos. One that cannot be read is listed, and the rest go on."""
    from pathlib import Path

    from soyops.components.definition import task_context
    from soyops.core.events import step
    from soyops.core.files import write_atomically
    from soyops.workflows import predict_shards as shards

    with step("predict-shard"):
        found = shards.predict_shard(
            task_context(), shards.ShardPlan.model_validate_json(Path(plan.path).read_bytes()), int(shard)
        )
        write_atomically(Path(result.path), found.model_dump_json())
