"""`soyops serve` and `soyops ui`."""

import os
import sys
from typing import Annotated

import typer

from soyops.cli.output import progress
from soyops.credentials import without_secrets
from soyops.watchdog import become_server

Port = Annotated[int, typer.Option(min=1, max=65535)]


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs SOYOPS_API_KEY.")] = "127.0.0.1",
    port: Port = 3000,
    workers: Annotated[int, typer.Option(min=1, max=64, help="Processes, each with a thread a core.")] = 1,
    shadow: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Also run the candidate on this share of the photos.")
    ] = 0,
) -> None:
    """Serve every approved model over HTTP, with pages at / and /review, and Prometheus metrics at /metrics."""
    from soyops.ports import web_address
    from soyops.serving.launch import serve_command
    from soyops.serving.options import ServiceOptions

    command, environment = serve_command(host, port, ServiceOptions(workers=workers, shadow_share=shadow))
    address = web_address(host, port)
    progress(f"Open {address}, or try: curl --data-binary @photo.jpg {address}/v1/models/NAME/detect")
    become_server(command, environment)


def ui(port: Port = 5000) -> None:
    """Open MLflow's UI on the workspace's runs and models."""
    from soyops.ports import require_free_port
    from soyops.registry.approval import synchronise
    from soyops.registry.store import Registry

    registry = Registry.open()
    connection = registry.connection
    if connection.uri.startswith(("http://", "https://")):
        progress(f"This workspace uses a server. MLflow's UI is at {without_secrets(connection.uri)}")
        return
    require_free_port("127.0.0.1", port)
    for name in registry.names():  # so that the pages are right also after changes that were made in the UI
        synchronise(registry, registry.model(name))
    progress(f"MLflow's UI is starting at http://127.0.0.1:{port}/#/models")
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    if connection.artifacts:
        options += ["--default-artifact-root", connection.artifacts]
    # Its job runner would add twenty seconds and 3 GB. The URI may hold a password, so it is no argument.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": connection.uri}
    become_server([sys.executable, "-P", "-m", "mlflow", "server", *options], os.environ | environment)
