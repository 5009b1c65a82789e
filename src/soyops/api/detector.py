"""`soyops.Detector`: a detector that can be loaded by its name in the registry."""

import os
from pathlib import Path
from typing import Self

from soyops.api.arguments import checked
from soyops.inference import detector
from soyops.inference.bundle import Precision
from soyops.inference.runtimes import Engine
from soyops.workspace.context import Context, is_bundle_path, root_around


class Detector(detector.Detector):
    @classmethod
    @checked
    def load(
        cls,
        model: str | os.PathLike[str],
        *,
        field: str | None = None,
        engine: Engine | None = None,
        precision: Precision | None = None,
        parallel: bool = False,
    ) -> Self:
        """`NAME` is the champion, `NAME:VERSION` any version, and a path with a separator in it a bundle's folder.

        A name is looked up in the workspace around the current folder. With `field`, `NAME` is that field's champion
        where it has one.
        """
        context = Context.open(None if is_bundle_path(model) else root_around(Path.cwd()))
        bundle, identity = context.open_model(model, field)
        return cls(bundle, identity=identity, engine=engine, precision=precision, parallel=parallel)
