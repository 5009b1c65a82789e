"""The commands for getting started: `soyops demo`, `init`, `doctor` and `architectures`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from soyops.cli.options import workspace
from soyops.cli.output import JsonOption, finish, progress


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The demo's workspace.")] = Path("soyops-demo"),
    minutes: Annotated[float, typer.Option(help="Train for this many minutes.")] = 2.0,
    as_json: JsonOption = False,
) -> None:
    """The whole loop on rendered pod trays: train, gate, approve, serve, and count one photo over HTTP."""
    from soyops.api.demo import run_demo

    finish(run_demo(folder, minutes, progress), as_json)


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")] = Path(),
    preset: Annotated[
        str | None, typer.Option(metavar="pods|weeds", help="The split, roles and gate of a job.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a workspace: the folder for one detection job."""
    from soyops.api.workspace import Workspace

    space = Workspace.create(folder, preset=preset)
    text = f"Made the workspace {space.root}. Next, in that folder: soyops run PATH_TO_LABELLED_PHOTOS"
    text += "\nIf your classes have other names, first edit `roles` in soyops.yaml." if preset else ""
    print(json.dumps({"workspace": str(space.root), "model": space.settings.name}) if as_json else text)


def doctor(
    host: Annotated[str | None, typer.Option(metavar="URL", help="Also check this Kubeflow Pipelines.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Check the workspace, MLflow, the storage, the GPU and the runtimes. Exit 1 means that something needs fixing."""
    finish(workspace().doctor(host=host), as_json)


def architectures(
    classes: Annotated[int, typer.Option(min=1, max=10_000, help="The number of classes.")] = 4,
    as_json: JsonOption = False,
) -> None:
    """List the networks that --arch takes, with their parameters and their GFLOPs at 640 × 640."""
    finish(workspace().architectures(classes), as_json)
