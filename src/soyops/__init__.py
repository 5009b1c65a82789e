"""SoyOps: from labelled crop photos to a gated, registered and served detector."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from soyops.api.detector import Detector
    from soyops.api.workspace import Workspace
    from soyops.core.errors import GateError, InputError, SoyOpsError

__all__ = ["Detector", "GateError", "InputError", "SoyOpsError", "Workspace"]
_MODULES = {"Detector": "soyops.api.detector", "Workspace": "soyops.api.workspace"}

# No telemetry. Libraries read these when they are imported, and child processes inherit them.
for _name, _value in {
    "BENTOML_DO_NOT_TRACK": "True",
    "DVC_NO_ANALYTICS": "1",
    # With the default of 300,000, one other busy program slows training a hundredfold. Far fewer slow it when alone.
    "GOMP_SPINCOUNT": "10000",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "NNCF_CI": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}.items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    """Each name is imported when it is first used, so that every command starts quickly."""
    if name in __all__:
        return getattr(importlib.import_module(_MODULES.get(name, "soyops.core.errors")), name)
    raise AttributeError(f"module 'soyops' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
