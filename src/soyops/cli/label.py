"""`soyops label`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli.output import progress
from soyops.cli.servers import Port


def label(
    folder: Annotated[Path, typer.Argument(help="Photos without labels. They are only read.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME[:VERSION]", help="Start from this model's boxes, and not from none.")
    ] = None,
    classes: Annotated[list[str] | None, typer.Option("--class", help="A class to offer. Repeat it for more.")] = None,
    host: Annotated[str, typer.Option(help="Any address but loopback needs SOYOPS_API_KEY.")] = "127.0.0.1",
    port: Port = 3000,
) -> None:
    """Label photos in the browser. They join the data set when you stop this with Ctrl-C, or at `soyops run`."""
    from soyops.data.problems import counted
    from soyops.evolution.labelling import FolderReviewService, save_labels
    from soyops.inference.detector import Detector
    from soyops.serving.label_server import serve_reviews
    from soyops.workspace import Workspace

    workspace = Workspace.find()
    service = FolderReviewService(workspace, folder, Detector.load(model) if model else None, classes or [])
    left = counted(service.summaries()[0].waiting, "photo")
    serve_reviews(
        service, host, port, lambda address: progress(f"{left} to label. Open {address}/review, and stop with Ctrl-C.")
    )
    for message in save_labels(workspace):
        progress(message)
