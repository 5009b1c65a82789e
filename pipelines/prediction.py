"""The batch prediction pipeline."""

from typing import NamedTuple

from kfp import dsl

from soyops.components.merge_shards import merge_shards
from soyops.components.plan_shards import plan_shards
from soyops.components.predict_shard import predict_shard


class Outputs(NamedTuple):
    summary: str


@dsl.pipeline(name="soyops-prediction")
def prediction_pipeline(
    model: str, photos: str, out: str, shards: int = 8, field: str = "", options: str = "{}", mosaic: str = "{}"
) -> Outputs:
    """Counts in every photo below a folder, or in an orthomosaic, with one task per shard.

    Args:
        model: NAME or NAME:VERSION.
        photos: s3://BUCKET/FOLDER or s3://BUCKET/FILE.tif.
        out: s3://BUCKET/FILE.csv or .json. For a mosaic also .gpkg, .geojson, .html or a folder.
        options: Those of a detector's call, such as min_score and ground_width, in JSON.
        mosaic: Any of plots, grid and model_mm_per_pixel, in JSON.
    """
    planning = plan_shards(
        model=model, field=field, photos=photos, out=out, shards=shards, options=options, mosaic=mosaic
    )
    planned = planning.set_caching_options(False).outputs
    with dsl.ParallelFor(planned["Output"]) as shard:
        predicted = predict_shard(plan=planned["plan"], shard=shard)
    merged = merge_shards(plan=planned["plan"], results=dsl.Collected(predicted.output))
    return Outputs(merged.set_caching_options(False).output)
