"""`soyops clean`."""

from typing import Annotated

import typer

from soyops.cli.options import Yes, workspace
from soyops.cli.output import JsonOption, finish


def clean(
    old_data: Annotated[bool, typer.Option("--old-data", help="Also removed photos that no model needs.")] = False,
    yes: Yes = False,
    as_json: JsonOption = False,
) -> None:
    """Show what takes disk space without need. With --yes, delete it."""
    finish(workspace().clean(old_data=old_data, yes=yes), as_json)
