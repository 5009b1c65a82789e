"""`soyops init`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli.output import JsonOption, emit


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")] = Path(),
    as_json: JsonOption = False,
) -> None:
    """Make a workspace: the folder for one detection job."""
    from soyops.workspace import Workspace

    workspace = Workspace.create(folder)
    text = f"Made the workspace {workspace.root}. Next, in that folder: soyops run PATH_TO_LABELLED_PHOTOS"
    emit({"workspace": str(workspace.root), "model": workspace.settings.name}, text, as_json)
