"""The decorator that makes a function a component."""

import importlib.metadata
import os

from kfp import dsl

# A cluster's tasks run in this image, which must have SoyOps installed. Local runs ignore it.
IMAGE = os.environ.get("SOYOPS_IMAGE", f"soyops:{importlib.metadata.version('soyops')}")

component = dsl.component(base_image=IMAGE, install_kfp_package=False, artifact_previews=False)
