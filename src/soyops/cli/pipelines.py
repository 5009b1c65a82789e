"""`soyops pipelines`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from soyops.cli import options
from soyops.cli.output import JsonOption, emit, progress
from soyops.cli.running import open_runner
from soyops.data.problems import counted
from soyops.errors import InputError

app = typer.Typer(help="The pipelines, for a Kubeflow cluster.", no_args_is_help=True, rich_markup_mode=None)


@app.command("compile")
def compile_pipelines(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")], as_json: JsonOption = False
) -> None:
    """Write the four pipelines as Kubeflow YAML, with the `cluster` settings of the workspace, if this is one."""
    from kfp.compiler import Compiler

    from soyops.outputs import OutputKind
    from soyops.pipelines.ablation import ablation_pipeline
    from soyops.pipelines.evolution import evolution_pipeline
    from soyops.pipelines.placement import for_cluster
    from soyops.pipelines.prediction import prediction_pipeline
    from soyops.pipelines.training import training_pipeline
    from soyops.workspace import find_services, find_settings

    pipelines = training_pipeline, ablation_pipeline, evolution_pipeline, prediction_pipeline
    files = [str(out / f"{pipeline.name.removeprefix('soyops-')}.yaml") for pipeline in pipelines]
    for file in files:
        OutputKind("a pipeline", rb"# PIPELINE DEFINITION\s+# Name: soyops-").require_replaceable(Path(file))
    out.mkdir(parents=True, exist_ok=True)
    cluster, services = find_settings().cluster, find_services()
    for pipeline, file in zip(pipelines, files, strict=True):
        Compiler().compile(for_cluster(pipeline, cluster, services), file)
    emit({"files": files}, "\n".join(files), as_json)


@app.command()
def predict(
    photos: Annotated[str, typer.Argument(help="s3://BUCKET/FOLDER or, without --host, a folder.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="Counts as .csv, or everything as .json. Also in S3.")],
    model: Annotated[str | None, typer.Option(metavar="NAME[:VERSION]", help="The champion, if left out.")] = None,
    field: options.Field = None,
    shards: Annotated[int, typer.Option(min=1, max=500, help="How many tasks share the photos.")] = 8,
    min_score: options.MinScore = None,
    ground_width: options.GroundWidth = None,
    host: options.Host = None,
    as_json: JsonOption = False,
) -> None:
    """Count in a large folder of photos, in shards. Exit 2 means that some could not be read."""
    from soyops.inference.question import Question
    from soyops.registry.names import field_key
    from soyops.workspace import Workspace

    places = {"photos": photos, "out": out}
    local = {key: str(Path(place).absolute()) for key, place in places.items() if not place.startswith("s3://")}
    if host and local:
        raise InputError(f"Pods cannot reach {next(iter(local.values()))}. Give a place in S3.")
    workspace, question = Workspace.find(), Question.parse(min_score=min_score, ground_width=ground_width)
    arguments = {"model": model or workspace.settings.name, "shards": shards, "question": question.as_argument()}
    arguments |= places | local | {"field": field_key(field) if field else ""}
    with open_runner(workspace, host) as runner:
        from soyops.cli.pipeline_display import PipelineDisplay
        from soyops.pipelines.prediction import prediction_pipeline

        with PipelineDisplay() as display:
            summary = json.loads(runner.run(prediction_pipeline, arguments, display)["summary"])
    failed = f" {summary['failed']} could not be read, and are listed there." if summary["failed"] else ""
    emit(summary, f"Wrote {summary['photos']} photos to {summary['out']}.{failed}", as_json)
    for kind, count in summary["warnings"].items():
        progress(f"Warning ({kind}) for {counted(count, 'photo')}. The file says which, and why.")
    if failed:
        raise typer.Exit(InputError.exit_code)
