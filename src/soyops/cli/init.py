"""`soyops init`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli.output import JsonOption, emit


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")] = Path(),
    preset: Annotated[
        str | None, typer.Option(metavar="pods|weeds", help="The split, roles and gate of a job.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a workspace: the folder for one detection job."""
    from soyops.presets import PRESETS, look_up
    from soyops.workspace import Workspace

    workspace = Workspace.create(folder, look_up("preset", PRESETS, preset))
    text = f"Made the workspace {workspace.root}. Next, in that folder: soyops run PATH_TO_LABELLED_PHOTOS"
    if preset:
        text += "\nIf your classes have other names, first mend `roles` in soyops.yaml."
    emit({"workspace": str(workspace.root), "model": workspace.settings.name}, text, as_json)
