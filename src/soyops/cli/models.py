"""`soyops models`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from soyops.cli import options
from soyops.cli.output import JsonOption, emit, progress, table
from soyops.cli.verdicts import class_table, describe_shadow, describe_version
from soyops.errors import GateError, InputError, SoyOpsError

if TYPE_CHECKING:
    from soyops.registry.store import Registry
    from soyops.registry.version import Version

app = typer.Typer(help="Review the registered models.", no_args_is_help=True, rich_markup_mode=None)

Reference = Annotated[str, typer.Argument(metavar="NAME[:VERSION]", help="A bare name means the champion.")]
ExactReference = Annotated[str, typer.Argument(metavar="NAME:VERSION")]


@app.command("list")
def list_versions(name: Annotated[str | None, typer.Argument()] = None, as_json: JsonOption = False) -> None:
    """List every version, with its verdict."""
    from soyops.gate.verdict import figure
    from soyops.registry.names import parse_reference

    registry = _registry()
    models = [registry.model(parse_reference(one)[0]) for one in ([name] if name else registry.names())]
    summaries = [model.summary(number) for model in models for number in model.versions]
    rows = [
        [
            f"{summary['model']}:{summary['version']}",
            f"{datetime.fromisoformat(summary['created']).astimezone():%Y-%m-%d %H:%M}",
            figure(summary["map50"]),
            "none" if not summary["gate"] else "passed" if summary["gate"]["passed"] else "failed",
            ", ".join(summary["status"]),
            summary["field"] or "",
        ]
        for summary in summaries
    ]
    text = table(
        ["Version", "Registered", "mAP50", "Gate", "Status", "Field" if any(row[-1] for row in rows) else ""], rows
    )
    emit(summaries, text if rows else "There are no versions yet. `soyops run` trains one.", as_json)


@app.command()
def show(reference: Reference, as_json: JsonOption = False) -> None:
    """Show a version's verdict, figures and lineage, and how it differed from the champion in shadow."""
    from soyops.registry.layout import PARENT_TAG, REPORT_FILE, REVIEWS_TAG
    from soyops.registry.shadowing import disagreements
    from soyops.workflows.gate import field_scores

    registry = _registry()
    version = registry.resolve(reference)
    bundle = registry.bundle(version)
    lineage, shadowed = bundle.manifest.lineage, disagreements(version)
    try:
        report = str(registry.download(version, REPORT_FILE))
    except SoyOpsError:  # its run was killed just before writing it
        report = None
        progress(f"It has no report. `soyops models gate {version}` writes one.")
    summary: dict[str, Any] = registry.model(version.name).summary(version.number) | {
        "lineage": lineage.model_dump(),
        "shadow": [tally.model_dump() for tally in shadowed],
        "parent": version.tags.get(PARENT_TAG),
        "reviews": int(version.tags.get(REVIEWS_TAG, 0)),
        "against_fields": [one.model_dump() for one in field_scores(version)],
        "bundle": str(bundle.folder),
        "report": report,
    }
    facts = {
        "Status": ", ".join(summary["status"]),
        **{key.capitalize(): summary[key] for key in ("field", "parent", "reviews", "override", "rejected", "refused")},
        "Rejection that was lifted": summary["rejection_lifted"],
        "Training": f"{bundle.manifest.arch}, {lineage.steps} steps, seed {lineage.seed}, code {lineage.code_version}",
        "Data": lineage.data_hash,
        "Bundle": summary["bundle"],
        "Report": summary["report"],
    }
    parts = [
        describe_version(summary),
        class_table(summary["metrics"]),
        *map(describe_shadow, shadowed),
        *map(str, field_scores(version)),
        "\n".join(f"{key}: {value}" for key, value in facts.items() if value),
    ]
    emit(summary, "\n\n".join(parts), as_json)


@app.command()
def gate(reference: Reference, as_json: JsonOption = False) -> None:
    """Judge a version again, on today's data, settings and champion. Exit 3 means that the gate said no."""
    from soyops.workflows.gate import regate
    from soyops.workspace import Workspace

    registry = _registry()
    version = registry.resolve(reference)
    report = regate(Workspace.find(), registry, version)
    summary: dict[str, Any] = registry.version(version.name, version.number).summary() | {"report": str(report)}
    emit(summary, f"{describe_version(summary)}\n\nReport: {report}", as_json)
    if not summary["gate"]["passed"]:
        raise typer.Exit(GateError.exit_code)


@app.command()
def approve(
    reference: ExactReference,
    override: Annotated[
        str | None, typer.Option(metavar="REASON", help="Approve despite the gate or a rejection.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a version the champion, which is the one that is served."""
    from soyops.registry import approval
    from soyops.workflows.evolve import compare_base_with_fields
    from soyops.workspace import find_settings

    registry = _registry()
    version, root = _exact(registry, reference), registry.connection.root
    overridden = approval.approve(registry, version, override)
    if version.is_rejected:
        progress(f"Its rejection ({version.rejection}) is lifted. Both reasons are recorded with the version.")
    elif overridden:
        progress("The gate objected. The override and its reason are recorded with the version.")
    compared = (
        [] if version.field else compare_base_with_fields(registry, version.name, find_settings(root), root, progress)
    )
    text = f"{version} is the champion{f' of the field {version.field}' if version.field else ''}."
    document = _named(version) | {"overridden": overridden, "against_fields": [one.model_dump() for one in compared]}
    emit(document, "\n".join([text, *map(str, compared)]), as_json)


@app.command()
def reject(
    reference: ExactReference,
    reason: Annotated[str, typer.Option(help="Kept with the version.")] = "no reason given",
    as_json: JsonOption = False,
) -> None:
    """Mark a version as not wanted. It is kept, but never served."""
    from soyops.registry import approval

    registry = _registry()
    version = _exact(registry, reference)
    approval.reject(registry, version, reason)
    emit(_named(version), f"{version} is rejected.", as_json)


@app.command()
def rollback(
    name: Annotated[str | None, typer.Argument(help="The workspace's model, if left out.")] = None,
    field: options.Field = None,
    to_base: Annotated[bool, typer.Option("--to-base", help="Hand the field back to the base champion.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Bring back the champion before this one: the base's, or one field's."""
    from soyops.registry import approval
    from soyops.workspace import Workspace

    if to_base and not field:
        raise InputError("--to-base needs --field.")
    version = approval.rollback(_registry(), name or Workspace.find().settings.name, field, to_base)
    text = f"{version} serves the field {field} again." if field else f"{version} is the champion again."
    emit(_named(version) | {"field": field}, text, as_json)


@app.command()
def export(
    reference: Annotated[
        str | None, typer.Argument(metavar="[NAME[:VERSION]]", help="The workspace's champion, if left out.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="NAME-VERSION, if left out.")] = None,
    field: options.Field = None,
    bento: Annotated[bool, typer.Option("--bento", help="Also build a Bento that serves it.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a folder that runs with no registry, no network and no torch."""
    from soyops.workflows.export import build_bento, export_version
    from soyops.workspace import Workspace

    registry = _registry()
    version = registry.resolve(reference or Workspace.find().settings.name, field)
    folder = out or Path(f"{version.name}-{version.number}")
    export_version(registry, version, folder, bento)
    if version.is_rejected:
        progress(f"{version} was rejected ({version.rejection}).")
    elif not registry.model(version.name).is_approved(version):
        progress(f"Nobody has approved {version}. `soyops models show {version}` has its verdict.")
    tag = build_bento(folder) if bento else None
    lines = [f"Wrote {version} to {folder}. Its README.txt says how to run it."]
    lines += [f"Built the Bento {tag}. To serve it: bentoml serve {tag}"] if tag else []
    emit(_named(version) | {"folder": str(folder), "bento": tag}, "\n".join(lines), as_json)


def _registry() -> "Registry":
    from soyops.registry.store import Registry

    return Registry.open()


def _exact(registry: "Registry", reference: str) -> "Version":
    if ":" not in reference:
        raise InputError(f"Say which version, as in {reference}:1. `soyops models list` shows them all.")
    return registry.resolve(reference)


def _named(version: "Version") -> dict[str, Any]:
    return {"model": version.name, "version": version.number, "field": version.field}
