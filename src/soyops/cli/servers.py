"""`soyops serve`, `ui` and `label`."""

from pathlib import Path
from typing import Annotated

import typer

from soyops.cli.options import Address, Port, Sam, workspace
from soyops.sam.weights import DEFAULT_SAM


def serve(
    host: Address = "127.0.0.1",
    port: Port = 3000,
    workers: Annotated[int, typer.Option(min=1, max=64, help="Processes, each with one thread per core.")] = 1,
    shadow: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Also run the candidate on this share of the photos.")
    ] = 0,
) -> None:
    """Serve every approved model over HTTP, with pages at / and /review, and Prometheus metrics at /metrics."""
    workspace().serve(host=host, port=port, workers=workers, shadow=shadow, foreground=True)


def ui(port: Port = 5000) -> None:
    """Open MLflow's UI on the workspace's runs and models."""
    workspace().ui(port=port, foreground=True)


def label(
    folder: Annotated[
        Path | None, typer.Argument(help="Photos without labels. If left out, the data set's own are opened.")
    ] = None,
    photos: Annotated[
        list[str] | None,
        typer.Option("--photo", help="Reopen this photo of the data set. Repeat it, or give a pattern."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME[:VERSION]", help="Start each photo with this model's boxes.")
    ] = None,
    classes: Annotated[list[str] | None, typer.Option("--class", help="A class to offer. Repeat it for more.")] = None,
    sam: Sam = DEFAULT_SAM,
    host: Address = "127.0.0.1",
    port: Port = 3000,
) -> None:
    """Label photos in the browser. They join the data set when you stop this with Ctrl-C, or at `soyops run`."""
    workspace().label(folder, photos=photos or (), model=model, classes=classes or (), sam=sam, host=host, port=port)
