"""The BentoML service: every approved model of one registry."""

import os
from pathlib import Path

import bentoml

from soyops.registry.store import Registry
from soyops.serving.access import KeyGuard
from soyops.serving.api import app
from soyops.serving.champions import Champions
from soyops.serving.launch import WORKSPACE_VARIABLE


# BentoML's own metrics make a new series for each unknown path, so the app serves ours instead.
@bentoml.service(name="soyops", workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
@bentoml.asgi_app(app)
class SoyOps:
    def __init__(self) -> None:
        root = os.environ.get(WORKSPACE_VARIABLE)
        self.champions = app.state.champions = Champions(Registry.open(Path(root) if root else None))
        self.champions.start()

    @bentoml.on_shutdown
    def stop(self) -> None:
        self.champions.stop()


SoyOps.add_asgi_middleware(KeyGuard)  # type: ignore[attr-defined]
