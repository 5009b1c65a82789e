"""`soyops data`: import, check, convert and version labelled photos."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from soyops.cli.options import Address, GroupBy, Model, Port, Sam, reads_labels, workspace
from soyops.cli.output import JsonOption, finish
from soyops.sam.weights import DEFAULT_SAM

app = typer.Typer(
    help="Import, check, convert and version labelled photos.", no_args_is_help=True, rich_markup_mode=None
)

Source = Annotated[Path, typer.Argument(metavar="SRC", help="A folder, a zip, or a label file beside its photos.")]
Remote = Annotated[str | None, typer.Option(help="A DVC remote's name or URL. By default, DVC's default remote.")]
Force = Annotated[bool, typer.Option("--force", help="Discard changes made to data/ by hand.")]
_VERSION_HELP = "A number or hash from `soyops data log`, or a model's NAME:VERSION."


@app.command()
@reads_labels
def add(
    source: Source,
    group_by: GroupBy = None,
    restore_old_labels: Annotated[
        bool,
        typer.Option(
            "--restore-old-labels", help="Take SRC's photos as they are, even those corrected or removed since."
        ),
    ] = False,
    as_json: JsonOption = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Import labelled photos, check them, and make a new data version."""
    finish(workspace().data.add(source, group_by=group_by, restore_old_labels=restore_old_labels, **reading), as_json)


@app.command()
@reads_labels
def check(
    source: Source,
    group_by: GroupBy = None,
    image_size: Annotated[int | None, typer.Option(help="The training size to judge box sizes at.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write the HTML report.")] = None,
    as_json: JsonOption = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Report what is in SRC and what is wrong with it. Needs no workspace. Exit 2 means that it has problems."""
    finish(workspace().data.check(source, group_by=group_by, image_size=image_size, report=report, **reading), as_json)


@app.command()
@reads_labels
def convert(
    source: Source,
    destination: Annotated[Path, typer.Argument(metavar="DEST", help="A new or empty folder.")],
    to: Annotated[Literal["coco", "yolo", "voc", "label-studio"], typer.Option(help="The format to write.")],
    group_by: GroupBy = None,
    as_json: JsonOption = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write SRC's photos and labels in another format. Needs no workspace."""
    finish(workspace().data.convert(source, destination, to=to, group_by=group_by, **reading), as_json)


@app.command()
def remove(
    photos: Annotated[list[str] | None, typer.Argument(help="Photos' names, or patterns such as 'plot7_*'.")] = None,
    groups: Annotated[list[str] | None, typer.Option("--group", help="A whole group. Repeat it for more.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a new data version without these photos. Your own files are left alone."""
    finish(workspace().data.remove(*photos or (), groups=groups or ()), as_json)


@app.command()
def split(
    new: Annotated[bool, typer.Option("--new", help="Forget the present split, and make a new one.")] = False,
    group_by: GroupBy = None,
    as_json: JsonOption = False,
) -> None:
    """Apply the classes, groups and split of soyops.yaml to the stored data, and show the split."""
    finish(workspace().data.split(new=new, group_by=group_by), as_json)


@app.command()
def outline(
    sam: Annotated[
        str, typer.Option(metavar="NAME|DIR", help="SAM 2.1's weights: a name on Hugging Face, or a folder.")
    ] = DEFAULT_SAM,
    as_json: JsonOption = False,
) -> None:
    """Make a new data version in which SAM has outlined each object that had only a box. Needs the extra `sam`."""
    finish(workspace().data.outline(sam=sam), as_json)


@app.command()
@reads_labels
def audit(
    source: Annotated[Path | None, typer.Argument(metavar="[SRC]", help="By default, the workspace's data.")] = None,
    model: Model = None,
    group_by: GroupBy = None,
    top: Annotated[int, typer.Option(min=1, help="How many to list.")] = 50,
    classes: Annotated[list[str] | None, typer.Option("--class", help="Only this class. Repeat it for more.")] = None,
    review: Annotated[bool, typer.Option("--review", help="Correct them on the labelling page.")] = False,
    sam: Sam = DEFAULT_SAM,
    host: Address = "127.0.0.1",
    port: Port = 3000,
    as_json: JsonOption = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Rank likely label mistakes: missed objects, wrong classes and badly placed boxes."""
    page: dict[str, Any] = {"review": review, "sam": sam, "host": host, "port": port}
    audit = workspace().data.audit(
        source, model=model, group_by=group_by, top=top, classes=classes or (), **page | reading
    )
    finish(audit, as_json)


@app.command()
def suggest(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Photos without labels. They are only read.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME[:VERSION]", help="Or a bundle's folder. By default, the newest version.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Rank unlabelled photos by what they would add for the failing classes. `soyops label` takes that order."""
    finish(workspace().data.suggest(folder, model=model, top=top), as_json)


@app.command()
def log(as_json: JsonOption = False) -> None:
    """List the data versions, newest first."""
    finish(workspace().data.log(), as_json)


@app.command()
def diff(
    old: Annotated[str | None, typer.Argument(help=f"{_VERSION_HELP} By default, the one before NEW.")] = None,
    new: Annotated[str | None, typer.Argument(help="By default, the current version.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two data versions by their photos, boxes and classes."""
    finish(workspace().data.diff(old, new), as_json)


@app.command()
def checkout(
    version: Annotated[str | None, typer.Argument(help=f"{_VERSION_HELP} By default, the one in data.dvc.")] = None,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy it there, and leave data/ alone.")] = None,
    remote: Remote = None,
    force: Force = False,
    as_json: JsonOption = False,
) -> None:
    """Make data/ an earlier version, or the one that a model was trained on."""
    finish(workspace().data.checkout(version, to=to, remote=remote, force=force), as_json)


@app.command()
def push(remote: Remote = None, as_json: JsonOption = False) -> None:
    """Send every data version to a DVC remote."""
    finish(workspace().data.push(remote=remote), as_json)


@app.command()
def pull(remote: Remote = None, force: Force = False, as_json: JsonOption = False) -> None:
    """Fetch the version in data.dvc from a DVC remote, verify it, and make it data/."""
    finish(workspace().data.pull(remote=remote, force=force), as_json)
