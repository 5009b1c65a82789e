"""`soyops pipelines`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli import options
from soyops.cli.options import workspace
from soyops.cli.output import JsonOption, finish

app = typer.Typer(help="The pipelines, for a Kubeflow cluster.", no_args_is_help=True, rich_markup_mode=None)


@app.command("compile")
def compile_pipelines(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")], as_json: JsonOption = False
) -> None:
    """Write the four pipelines as Kubeflow YAML, with the `cluster` settings of the workspace, if this is one."""
    finish(workspace().compile_pipelines(out), as_json)


@app.command()
def predict(
    photos: Annotated[str, typer.Argument(help="A folder or an orthomosaic. With --host, it must be in S3.")],
    out: Annotated[str, typer.Option(metavar="FILE", help=f"{options.OUT_HELP} Also in S3.")],
    model: Annotated[str | None, typer.Option(metavar="NAME[:VERSION]", help="The champion, if left out.")] = None,
    field: options.Field = None,
    shards: Annotated[int, typer.Option(min=1, max=500, help="How many tasks share the photos.")] = 8,
    min_score: options.MinScore = None,
    ground_width: options.GroundWidth = None,
    mm_per_pixel: options.MmPerPixel = None,
    marker: options.Marker = False,
    plots: options.Plots = None,
    grid: options.Grid = None,
    model_mm_per_pixel: options.ModelMmPerPixel = None,
    host: options.Host = None,
    as_json: JsonOption = False,
) -> None:
    """Count in a large folder of photos or an orthomosaic, in shards. Exit 2 means that some could not be read."""
    counts = workspace().predict_in_shards(
        photos,
        out=out,
        model=model,
        field=field,
        shards=shards,
        min_score=min_score,
        ground_width=ground_width,
        mm_per_pixel=mm_per_pixel,
        marker=marker,
        plots=plots,
        grid=grid,
        model_mm_per_pixel=model_mm_per_pixel,
        host=host,
    )
    finish(counts, as_json)
