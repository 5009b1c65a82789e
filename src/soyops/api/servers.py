"""The methods of `Workspace` that start a server."""

import atexit
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from soyops.api.base import Commands, PathLike, as_list, as_path
from soyops.core.credentials import without_secrets
from soyops.core.errors import InputError
from soyops.core.servers import become_server, require_free_port, web_address
from soyops.sam.weights import DEFAULT_SAM

_LOOPBACK = "127.0.0.1"


class Server:
    """A server that runs in the background until `stop`, the end of a `with` block, or the end of this program."""

    def __init__(self, url: str, stopping: ExitStack | None = None) -> None:
        self.url, self._stopping = url, stopping or ExitStack()

    def stop(self) -> None:
        self._stopping.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"The server at {self.url}"


class ServerCommands(Commands):
    """Port 0 takes any free one. With `foreground`, the server replaces this process, and the call never returns."""

    def serve(
        self, *, host: str = _LOOPBACK, port: int = 3000, workers: int = 1, shadow: float = 0, foreground: bool = False
    ) -> Server:
        """Serves every approved model over HTTP, with pages at / and /review, and metrics at /metrics.

        `shadow` is the share of the photos that the candidate also runs on.
        """
        from soyops.serving.launch import serve_command
        from soyops.serving.options import ServiceOptions

        context, port = self._context(), port or require_free_port(_LOOPBACK, 0)
        root = context.root if context.services.mlflow else context.folder
        options = ServiceOptions(workspace=root, workers=workers, shadow_share=shadow)
        command, environment = serve_command(host, port, options)
        url = web_address(host, port)
        example = f"curl {url}/v1/models"
        if root:
            example = f"curl --data-binary @photo.jpg {url}/v1/models/{context.model_name}/detect"
        self._notify(f"Open {url}, or try: {example}")
        if foreground:
            become_server(command, environment)
        return _start(command, environment, host, port, options.state / f"service-{port}.log", "/readyz")

    def ui(self, *, port: int = 5000, foreground: bool = False) -> Server:
        """Opens MLflow's UI on the workspace's runs and models."""
        from soyops.registry.approval import synchronise

        context = self._context()
        registry, connection = context.registry, context.registry.connection
        if connection.uri.startswith(("http://", "https://")):
            self._notify(f"This workspace uses a server. MLflow's UI is at {without_secrets(connection.uri)}")
            return Server(without_secrets(connection.uri))
        port = require_free_port(_LOOPBACK, port)
        for name in registry.names():  # so that the pages are right also after changes that were made in the UI
            synchronise(registry, registry.model(name))
        self._notify(f"MLflow's UI is starting at {web_address(_LOOPBACK, port)}/#/models")
        command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", _LOOPBACK, "--port", str(port)]
        command += ["--workers", "1", "--no-serve-artifacts"]
        command += ["--default-artifact-root", connection.artifacts] if connection.artifacts else []
        # Its job runner would add twenty seconds and 3 GB. The URI may hold a password, so it is no argument.
        environment = os.environ | {
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_BACKEND_STORE_URI": connection.uri,
        }
        if foreground:
            become_server(command, environment)
        return _start(command, environment, _LOOPBACK, port, Path(context.local_store.url, "ui.log"), "/health")

    def label(
        self,
        folder: PathLike | None = None,
        *,
        photos: Sequence[str] = (),
        model: PathLike | None = None,
        classes: Sequence[str] = (),
        sam: PathLike = DEFAULT_SAM,
        host: str = _LOOPBACK,
        port: int = 3000,
    ) -> None:
        """Serves the labelling page until it is interrupted, and then makes a data version of the work.

        Without a folder, it opens the data set's own photos: those that `photos` names, or else all.
        `sam` is the model behind the click tools: a name on Hugging Face, a folder, or `none`.
        """
        from soyops.api.labelling import label_and_save
        from soyops.inference.detector import Detector
        from soyops.workflows.correct import reopen_photos
        from soyops.workflows.label import FolderReviewService

        if folder and photos:
            raise InputError(
                "--photo opens photos of the data set, and a folder opens new ones. Give one or the other."
            )
        if model and not folder:
            raise InputError(
                "--model needs a folder. To check the data set with a model, run `soyops data audit --review`."
            )
        context, detector = self._context(), None
        if model:
            bundle, identity = context.open_model(model)
            detector = Detector(bundle, identity=identity)
        service = (
            FolderReviewService(context, as_path(folder), detector, as_list(classes))
            if folder
            else reopen_photos(context, as_list(photos), as_list(classes))
        )
        label_and_save(context, service, host, port, os.fspath(sam), self._notify)


def _start(command: list[str], environment: dict[str, str], host: str, port: int, log: Path, ready_path: str) -> Server:
    from soyops.serving.launch import running_server

    log.parent.mkdir(parents=True, exist_ok=True)
    stopping = ExitStack()
    stopping.enter_context(running_server(command, environment, port, log, ready_path, host))
    atexit.register(stopping.close)
    return Server(web_address(host, port), stopping)
