"""`soyops doctor`."""

from dataclasses import asdict
from typing import Annotated

import typer

from soyops.cli.output import JsonOption, emit, table


def doctor(
    host: Annotated[str | None, typer.Option(metavar="URL", help="Also check this Kubeflow Pipelines.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Check the workspace, MLflow, the storage, the GPU and the runtimes. Exit 1 means that something needs mending."""
    from soyops.cli.checkup import examine

    findings = examine(host)
    rows = [[one.check, "ok" if one.ok else "FAILED", one.detail] for one in findings]
    text = [
        table(["Check", "Outcome", "Found"], rows),
        *(f"{one.check}: {one.remedy}" for one in findings if one.remedy),
    ]
    sound = all(one.ok for one in findings)
    emit({"ok": sound, "checks": list(map(asdict, findings))}, "\n\n".join(text), as_json)
    if not sound:
        raise typer.Exit(1)
