"""What all components share."""

import importlib.metadata
import os
from pathlib import Path
from typing import TYPE_CHECKING

from kfp import dsl

if TYPE_CHECKING:
    from soyops.workspace.context import Context

# A cluster's tasks run in this image, which must have SoyOps installed. Local runs ignore it.
IMAGE = os.environ.get("SOYOPS_IMAGE", f"soyops:{importlib.metadata.version('soyops')}")

component = dsl.component(base_image=IMAGE, install_kfp_package=False, artifact_previews=False)


def task_context() -> Context:
    """A local task runs in its workspace's folder. A pod has no workspace, and its variables name the services."""
    from soyops.workspace.context import Context, root_around

    return Context.open(root_around(Path.cwd()))
