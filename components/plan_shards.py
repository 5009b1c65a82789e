from kfp.dsl import Artifact, Output

from soyops.components.definition import component


@component
def plan_shards(
    model: str, field: str, photos: str, out: str, shards: int, options: str, mosaic: str, plan: Output[Artifact]
) -> list[int]:
    """Fixes the model's version, and divides the photos, or a mosaic's windows, into shards."""
    from soyops.components import task
    from soyops.core.events import step
    from soyops.inference.options import PredictOptions
    from soyops.workflows import predict_shards as library
    from soyops.workflows.mosaic_request import MosaicOptions

    with step("plan-shards"):
        chosen = PredictOptions.model_validate_json(options), MosaicOptions.model_validate_json(mosaic)
        planned = library.plan_shards(task.context(), model, field or None, photos, out, shards, *chosen)
        task.write(plan, planned)
        return list(range(planned.count))
