"""The `soyops` command."""

import gc
import json
import os
import sys
import traceback

import typer

from soyops.cli import ablate, architectures, data, demo, init, models, pipelines, predict, run, score, servers
from soyops.cli.output import progress
from soyops.errors import SoyOpsError

app = typer.Typer(
    help="From labelled crop photos to a gated, registered and served detector.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    demo.demo,
    init.init,
    run.run,
    ablate.ablate,
    architectures.architectures,
    predict.predict,
    score.score,
    servers.serve,
    servers.ui,
):
    app.command()(_command)
app.add_typer(data.app, name="data")
app.add_typer(models.app, name="models")
app.add_typer(pipelines.app, name="pipelines")


def main() -> None:
    # By default the collector walks every import and every label again and again, for a tenth of a command's time.
    gc.set_threshold(100_000)
    try:
        app()
    except Exception as error:
        if os.environ.get("SOYOPS_DEBUG"):
            traceback.print_exc()
        message, exit_code = _explain(error)
        progress(message)
        if "--json" in sys.argv:
            print(json.dumps({"error": message}))
        sys.exit(exit_code)


def _explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, SoyOpsError):
        return str(error), error.exit_code
    if isinstance(
        error, FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError | PermissionError
    ):
        return f"{error.filename}: {error.strerror}. Check the path.", 2
    return f"{type(error).__name__}: {error}\nSet SOYOPS_DEBUG=1 to see where this happened.", 1
