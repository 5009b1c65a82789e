"""`soyops data`: import, check, convert and version labelled photos."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli.output import JsonOption, emit

app = typer.Typer(help="Import, check, convert and version labelled photos.", no_args_is_help=True)

Source = Annotated[Path, typer.Argument(metavar="SRC", help="A folder, a zip, or a label file beside its photos.")]
GroupBy = Annotated[
    str | None, typer.Option(metavar="REGEX", help="Captures the video, plot or plant in each photo's name.")
]


@app.callback()
def _group() -> None:
    pass


@app.command()
def add(source: Source, group_by: GroupBy = None, as_json: JsonOption = False) -> None:
    """Import labelled photos, check them, and make a new data version."""
    from soyops.data.adding import add_source
    from soyops.workspace import Workspace

    workspace = Workspace.find()
    result = add_source(workspace.root, source, workspace.settings.data, group_by=group_by)
    emit({"changed": result.changed, "messages": result.messages}, "\n".join(result.messages), as_json)
