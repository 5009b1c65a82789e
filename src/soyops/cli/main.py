"""The `soyops` command."""

import atexit
import gc
import json
import os
import sys
import traceback
from typing import Annotated

import typer

from soyops.cli import data, models, pipelines, predict, reviews, servers, start, train, upkeep
from soyops.cli.output import guard_terminal, progress
from soyops.core.credentials import without_secrets
from soyops.core.errors import explain

app = typer.Typer(
    help="Train, test and serve an object detector from labelled crop photos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    start.demo,
    start.init,
    train.run,
    train.ablate,
    train.tune,
    servers.label,
    train.evolve,
    start.architectures,
    predict.predict,
    predict.sheet,
    predict.evaluate,
    predict.score,
    servers.serve,
    servers.ui,
    start.doctor,
    upkeep.clean,
):
    app.command()(_command)
app.add_typer(data.app, name="data")
app.add_typer(models.app, name="models")
app.add_typer(reviews.app, name="reviews")
app.add_typer(pipelines.app, name="pipelines")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import distributions

        print("soyops", next((one.version for one in distributions(name="soyops")), "(exported with a model)"))
        raise typer.Exit


@app.callback()
def _own_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it comes with torch, and would list every uncollected object as a leak
        gc.freeze()


def main() -> None:
    # By default the collector walks every import and every label again and again, for a tenth of a command's time.
    gc.set_threshold(300_000)
    atexit.register(_skip_last_collection)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # or it searches every installed package for some
    guard_terminal()
    try:
        app()
    except Exception as error:
        if os.environ.get("SOYOPS_DEBUG"):
            progress(without_secrets(traceback.format_exc()))
        message, exit_code = explain(error)
        if message.startswith(type(error).__name__):
            message += "\nSet SOYOPS_DEBUG=1 to see where this happened."
        progress(message)
        if "--json" in sys.argv:
            print(json.dumps({"error": message}))
        sys.exit(exit_code)
