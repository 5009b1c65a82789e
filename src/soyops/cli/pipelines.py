"""`soyops pipelines`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli.output import JsonOption, emit

app = typer.Typer(help="The pipelines, for a Kubeflow cluster.", no_args_is_help=True, rich_markup_mode=None)


@app.command("compile")
def compile_pipelines(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")], as_json: JsonOption = False
) -> None:
    """Write the pipelines as Kubeflow YAML. SOYOPS_IMAGE names the tasks' container image."""
    from kfp.compiler import Compiler

    from soyops.pipelines.ablation import ablation_pipeline
    from soyops.pipelines.training import training_pipeline

    out.mkdir(parents=True, exist_ok=True)
    files = []
    for name, pipeline in {"training": training_pipeline, "ablation": ablation_pipeline}.items():
        files.append(str(out / f"{name}.yaml"))
        Compiler().compile(pipeline, files[-1])
    emit({"files": files}, "\n".join(files), as_json)
