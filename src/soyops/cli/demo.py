"""`soyops demo`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli.output import JsonOption, emit, progress, table
from soyops.cli.run import add_and_train
from soyops.cli.verdicts import describe_version
from soyops.errors import GateError, InputError

_MODEL = "rendered-pods"
_UNSEEN_TRAY_SEED = 1  # the sample set is seed 0


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The demo's workspace.")] = Path("soyops-demo"),
    minutes: Annotated[float, typer.Option(help="Train for this many minutes.")] = 2.0,
    as_json: JsonOption = False,
) -> None:
    """The whole loop on rendered pod trays: train, gate, approve, serve, and count one photo over HTTP."""
    from PIL import Image

    from soyops.presets import PRESETS
    from soyops.registry import approval
    from soyops.registry.store import Registry
    from soyops.sample.export import write_sample
    from soyops.sample.trays import CLASSES, render_tray
    from soyops.serving.launch import running_service
    from soyops.workspace import SETTINGS_FILE, Workspace

    exists = (folder / SETTINGS_FILE).exists()
    workspace = Workspace.open(folder) if exists else Workspace.create(folder, {"name": _MODEL, **PRESETS["pods"]})
    if workspace.settings.name != _MODEL:
        raise InputError(f"{folder} is another job's workspace. Give the demo a new folder.")
    root = workspace.root
    settings = workspace.settings.changed({"training.budget": {"minutes": minutes}}, "The command's options")
    progress("Rendering trays of pods.")
    write_sample(root / "rendered")
    summary = add_and_train(Workspace(root, settings), root / "rendered", None)
    if not summary["gate"]["passed"]:
        emit(summary, f"{describe_version(summary)}\n\nReport: {summary['report']}", as_json)
        raise typer.Exit(GateError.exit_code)

    registry = Registry.open(root)
    approval.approve(registry, registry.version(_MODEL, summary["version"]))
    progress("Approved. Starting the service, and sending it a new tray.")
    pixels, truth = render_tray(_UNSEEN_TRAY_SEED, 0)
    photo = root / "new-tray.jpg"
    Image.fromarray(pixels).save(photo, quality=92)
    with running_service(root) as client:
        counts = (
            client.post(f"/v1/models/{_MODEL}/detect", content=photo.read_bytes()).raise_for_status().json()["counts"]
        )

    rendered = dict(zip(CLASSES, truth.counts(len(CLASSES)).tolist(), strict=True))
    rows = [[name, str(counts[name]), str(rendered[name])] for name in CLASSES]
    rows.append(["all", str(sum(counts.values())), str(len(truth))])
    parts = [
        describe_version(summary),
        table(["Pods in a new tray", "Counted over HTTP", "Rendered"], rows),
        f"Report: {summary['report']}\nTo look further: cd {root}, then `soyops ui` or `soyops serve`.",
    ]
    emit({**summary, "counts": counts, "rendered_counts": rendered}, "\n\n".join(parts), as_json)
