"""`soyops data`: import, check, convert and version labelled photos."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from soyops.cli.options import reads_labels
from soyops.cli.output import JsonOption, emit, progress, table
from soyops.data.problems import counted, list_problems, some
from soyops.errors import InputError

if TYPE_CHECKING:
    from soyops.data.adding import AddResult
    from soyops.settings import Settings

app = typer.Typer(
    help="Import, check, convert and version labelled photos.", no_args_is_help=True, rich_markup_mode=None
)

Source = Annotated[Path, typer.Argument(metavar="SRC", help="A folder, a zip, or a label file beside its photos.")]
GroupBy = Annotated[str | None, typer.Option(metavar="REGEX", help="Finds the video, plot or plant in a photo's name.")]
Remote = Annotated[str | None, typer.Option(help="A DVC remote's name or URL. By default, DVC's default remote.")]
Force = Annotated[bool, typer.Option("--force", help="Discard changes made to data/ by hand.")]
_VERSION_HELP = "A number or hash from `soyops data log`, or a model's NAME:VERSION."


def _root() -> Path:
    from soyops.workspace import find_root

    return find_root()


def _settings(options: dict[str, Any]) -> "tuple[Path | None, Settings]":
    """The workspace's root and settings, or the defaults outside one, with the command's options on top."""
    from soyops.settings import Settings
    from soyops.workspace import Workspace

    try:
        root = _root()
    except InputError:
        root = None
    settings = Workspace.open(root).settings if root else Settings()
    changes = {key: value for key, value in options.items() if value}
    return root, settings.changed(changes, "The command's options")


def _pin(root: Path, reference: str | None) -> str:
    from soyops.data.history import find_pin

    if reference and ":" in reference:
        from soyops.registry.store import Registry

        return Registry.open().resolve(reference).data_pin
    return find_pin(root, reference)


def _emit_change(result: "AddResult", as_json: bool) -> None:
    from soyops.data.versions import pin_hash

    document = {
        "changed": result.changed,
        "version": pin_hash(result.pin),
        "added": result.added,
        "corrected": result.corrected,
        "images": len(result.dataset.photos),
        "boxes": int(result.dataset.box_counts().sum()),
        "classes": result.dataset.classes,
        "messages": result.messages,
    }
    emit(document, "\n".join(result.messages), as_json)


@app.command()
@reads_labels
def add(
    source: Source,
    group_by: GroupBy = None,
    restore_old_labels: Annotated[
        bool, typer.Option("--restore-old-labels", help="Take SRC's labels even where they were corrected since.")
    ] = False,
    as_json: JsonOption = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Import labelled photos, check them, and make a new data version."""
    from soyops.data.adding import add_source

    _, settings = _settings(reading)
    result = add_source(_root(), source, settings.data, group_by=group_by, restore_old_labels=restore_old_labels)
    _emit_change(result, as_json)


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
    from soyops.data.checking import check_source
    from soyops.files import write_atomically
    from soyops.reports.data_check import DATA_CHECK_REPORT, render_data_check

    root, settings = _settings(reading | {"data.group_by": group_by})
    if image_size:
        settings = settings.changed({"augmentation.image_size": image_size}, "The command's options")
    report = report or _default_report(root, source)
    DATA_CHECK_REPORT.require_replaceable(report)
    with check_source(source, settings.data, settings.augmentation) as result:
        write_atomically(report, render_data_check(result).encode(errors="backslashreplace"))
    summary = result.summary()
    lines = [
        f"{source}: {counted(summary['images'], 'usable photo')} in {counted(summary['groups'], 'group')}, "
        f"{counted(summary['boxes'], 'box')} ({', '.join(summary['formats']) or 'no labels read'}).",
        table(["class", "boxes"], [[name, f"{count:,}"] for name, count in summary["class_counts"].items()]),
        *result.warnings,
    ]
    if result.leaks:
        lines.append(f"Its split leaks in {counted(len(result.leaks), 'group')}. `soyops data add` splits by group.")
        lines += [f"  {leak}" for leak in result.leaks[:20]]
    emit({**summary, "report": str(report)}, "\n".join([*lines, f"Report: {report}"]), as_json)
    if result.problems:
        progress(f"{source} has {counted(len(result.problems), 'problem')}:\n{list_problems(result.problems)}")
        if not settings.data.skip_bad or any(problem.kind == "failed expectation" for problem in result.problems):
            raise typer.Exit(InputError.exit_code)


def _default_report(root: Path | None, source: Path) -> Path:
    folder = root / "reports" if root else Path.cwd()
    if folder.is_relative_to(source.resolve()):  # a source is never written to
        folder = Path(tempfile.mkdtemp(prefix="soyops-"))
    return folder / "data-check.html"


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
    from soyops.data import conversion

    _, settings = _settings(reading | {"data.group_by": group_by})
    dataset, messages = conversion.convert(source, destination, to, settings.data)
    photos, boxes = len(dataset.photos), int(dataset.box_counts().sum())
    messages.append(f"Wrote {counted(photos, 'photo')} and {counted(boxes, 'box')} to {destination}.")
    document = {"images": photos, "boxes": boxes, "classes": dataset.classes, "messages": messages}
    emit(document, "\n".join(messages), as_json)


@app.command()
def split(
    new: Annotated[bool, typer.Option("--new", help="Forget which side each photo is on, and split afresh.")] = False,
    group_by: GroupBy = None,
    as_json: JsonOption = False,
) -> None:
    """Apply the classes, groups and split of soyops.yaml to the stored data, and show the split."""
    from soyops.data.adding import update_dataset

    _emit_change(update_dataset(_root(), _settings({})[1].data, group_by=group_by, new_split=new), as_json)


@app.command()
@reads_labels
def audit(
    source: Annotated[Path | None, typer.Argument(metavar="[SRC]", help="By default, the workspace's data.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME[:VERSION]", help="Or a bundle's path. By default, the champion.")
    ] = None,
    group_by: GroupBy = None,
    top: Annotated[int, typer.Option(min=1, help="How many to list.")] = 50,
    as_json: JsonOption = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Rank likely label mistakes: missed objects, wrong classes and badly placed boxes."""
    from soyops import Detector
    from soyops.data.audit import audit_labels
    from soyops.data.sources import read_dataset
    from soyops.data.store import load_dataset
    from soyops.data.versions import DATA_FOLDER

    settings = _settings(reading | {"data.group_by": group_by})[1]
    dataset = read_dataset(source, settings.data) if source else load_dataset(_root() / DATA_FOLDER)
    detector = Detector.load(model or settings.name, parallel=True)
    progress(f"Running the model on {counted(len(dataset.photos), 'photo')}.")
    suspects = audit_labels(dataset, detector)[:top]
    rows = [
        [
            f"{suspect.score:.2f}",
            suspect.kind,
            suspect.label or "",
            suspect.suggested_label,
            " ".join(f"{value:.0f}" for value in suspect.xyxy or suspect.suggested_xyxy),
            suspect.photo,
        ]
        for suspect in suspects
    ]
    text = table(["score", "mistake", "labelled", "model sees", "box", "photo"], rows)
    emit({"suspects": list(map(asdict, suspects))}, text if rows else "The model agrees with every label.", as_json)


@app.command()
def log(as_json: JsonOption = False) -> None:
    """List the data versions, newest first."""
    from soyops.data.history import read_history
    from soyops.data.versions import pin_hash, read_pin

    pin = read_pin(_root())
    current = pin_hash(pin) if pin else None
    entries = [{**entry, "current": entry["hash"] == current} for entry in reversed(read_history(_root()))]
    rows = [
        [
            f"{entry['number']}{' *' * entry['current']}",
            entry["hash"][:8],
            entry["time"][:16].replace("T", " "),
            *(f"{count:,}" for count in (entry["photos"], entry["boxes"], len(entry["classes"]))),
            entry["note"],
        ]
        for entry in entries
    ]
    text = table(["version", "hash", "time (UTC)", "photos", "boxes", "classes", "change"], rows)
    emit({"versions": entries}, text if rows else "No versions are on record. `soyops data add` makes one.", as_json)


@app.command()
def diff(
    old: Annotated[str | None, typer.Argument(help=f"{_VERSION_HELP} By default, the one before NEW.")] = None,
    new: Annotated[str | None, typer.Argument(help="By default, the current version.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two data versions by their photos, boxes and classes."""
    from soyops.data.dataset import Dataset
    from soyops.data.history import compare, previous_pin, read_version

    root = _root()
    new_pin = _pin(root, new)
    old_pin = _pin(root, old) if old else previous_pin(root, new_pin)
    change = compare(read_version(root, old_pin) if old_pin else Dataset((), ()), read_version(root, new_pin))
    lists = [
        ("photo", "added", change.photos_added),
        ("photo", "removed", change.photos_removed),
        ("photo", "relabelled", change.photos_relabelled),
        ("photo", "moved in the split", change.photos_moved),
        ("class", "added", change.classes_added),
        ("class", "removed", change.classes_removed),
    ]
    rows = [[name, f"{was:,}", f"{now:,}", f"{now - was:+,}"] for name, (was, now) in change.class_counts.items()]
    lines = [
        *(f"{counted(len(names), noun)} {verb}: {some(names)}" for noun, verb, names in lists if names),
        f"{counted(change.boxes_added, 'box')} added, {change.boxes_removed:,} removed",
        table(["class", "before", "after", "change"], rows),
    ]
    emit(asdict(change), "\n".join(lines), as_json)


@app.command()
def checkout(
    version: Annotated[str | None, typer.Argument(help=f"{_VERSION_HELP} By default, the one in data.dvc.")] = None,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="Lay it out there, and leave data/ alone.")] = None,
    remote: Remote = None,
    force: Force = False,
    as_json: JsonOption = False,
) -> None:
    """Make data/ an earlier version, or the one that a model was trained on."""
    from soyops.data.history import check_out
    from soyops.data.versions import DATA_FOLDER, pin_hash, restore_version

    root = _root()
    pin = _pin(root, version)
    if to:
        restore_version(pin, to, root=root, remote=remote, link=False)
    else:
        check_out(root, pin, remote=remote, force=force)
    folder = to or root / DATA_FOLDER
    emit({"version": pin_hash(pin), "folder": str(folder)}, f"{folder} is version {pin_hash(pin)[:8]}.", as_json)


@app.command()
def push(remote: Remote = None, as_json: JsonOption = False) -> None:
    """Send every data version to a DVC remote."""
    from soyops.data import history

    count, files = history.push(_root(), remote)
    text = f"Sent {counted(files, 'file')}. The remote has {counted(count, 'version')} of this workspace."
    emit({"versions": count, "files": files}, text, as_json)


@app.command()
def pull(remote: Remote = None, force: Force = False, as_json: JsonOption = False) -> None:
    """Fetch the version in data.dvc from a DVC remote, verify it, and make it data/."""
    checkout(None, None, remote, force, as_json)
