"""`soyops models`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli import options
from soyops.cli.options import workspace
from soyops.cli.output import JsonOption, finish
from soyops.exporting.formats import Format

app = typer.Typer(help="Review the registered models.", no_args_is_help=True, rich_markup_mode=None)

Reference = Annotated[str, typer.Argument(metavar="NAME[:VERSION]", help="A bare name means the champion.")]
ExactReference = Annotated[str, typer.Argument(metavar="NAME:VERSION")]


@app.command("list")
def list_versions(name: Annotated[str | None, typer.Argument()] = None, as_json: JsonOption = False) -> None:
    """List every version, with its verdict."""
    finish(workspace().versions(name), as_json)


@app.command()
def show(reference: Reference, as_json: JsonOption = False) -> None:
    """Show a version's verdict, figures and lineage, and how it differed from the champion in shadow."""
    finish(workspace().show(reference), as_json)


@app.command()
def gate(reference: Reference, as_json: JsonOption = False) -> None:
    """Judge a version again, on today's data, settings and champion. Exit 3 means that the gate said no."""
    finish(workspace().gate(reference), as_json)


@app.command()
def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="NAME:VERSION, or NAME for the champion.")],
    second: Annotated[str, typer.Argument(metavar="B", help="The version whose gain over A is shown.")],
    top: Annotated[int, typer.Option(min=0, help="How many photos to list on which they disagree.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Score two versions on the photos that neither learned from, and show how their data and settings differ."""
    finish(workspace().compare(first, second, top=top), as_json)


@app.command("import")
def import_model(
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx")],
    classes: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="All its classes in its order, if the file does not name them.")
    ] = None,
    image_size: Annotated[
        int | None, typer.Option(min=1, help="The longer side that it was trained at, if the file takes any size.")
    ] = None,
    name: options.Name = None,
    as_json: JsonOption = False,
) -> None:
    """Gate and register a YOLO or DETR that was trained elsewhere. Exit 3 means that the gate said no."""
    finish(workspace().import_model(file, classes=classes, image_size=image_size, name=name), as_json)


@app.command()
def approve(
    reference: ExactReference,
    override: Annotated[
        str | None, typer.Option(metavar="REASON", help="Approve despite the gate or a rejection.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a version the champion, which is the one that is served."""
    finish(workspace().approve(reference, override=override), as_json)


@app.command()
def reject(
    reference: ExactReference,
    reason: Annotated[str, typer.Option(help="Kept with the version.")] = "no reason given",
    as_json: JsonOption = False,
) -> None:
    """Mark a version as not wanted. It is kept, but never served."""
    finish(workspace().reject(reference, reason=reason), as_json)


@app.command()
def rollback(
    name: Annotated[str | None, typer.Argument(help="The workspace's model, if left out.")] = None,
    field: options.Field = None,
    to_base: Annotated[bool, typer.Option("--to-base", help="Hand the field back to the base champion.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Bring back the champion before this one: the base's, or one field's."""
    finish(workspace().rollback(name, field=field, to_base=to_base), as_json)


@app.command()
def export(
    reference: Annotated[
        str | None, typer.Argument(metavar="[NAME[:VERSION]]", help="The workspace's champion, if left out.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="NAME-VERSION[-FORMAT], if left out.")] = None,
    field: options.Field = None,
    bento: Annotated[bool, typer.Option("--bento", help="Also build a Bento that serves it.")] = False,
    to: Annotated[
        Format | None, typer.Option(help="Write a plain file for this runtime, which needs no SoyOps code.")
    ] = None,
    int8: Annotated[bool, typer.Option("--int8", help="With --to openvino, the quantised network.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a folder that runs with no registry, no network and no torch. Exit 3 means that the gate said no."""
    finish(workspace().export(reference, out=out, field=field, bento=bento, to=to, int8=int8), as_json)


@app.command()
def delete(
    references: Annotated[list[str], typer.Argument(metavar="NAME:VERSION...")],
    yes: options.Yes = False,
    as_json: JsonOption = False,
) -> None:
    """Show what deleting these versions would free. With --yes, delete them. Those that are needed are refused."""
    finish(workspace().delete(*references, yes=yes), as_json)


@app.command()
def rename(old_name: Annotated[str, typer.Argument(metavar="OLD_NAME")], as_json: JsonOption = False) -> None:
    """Give a model, with its champions and reviews, the name that soyops.yaml now has."""
    finish(workspace().rename(old_name), as_json)
