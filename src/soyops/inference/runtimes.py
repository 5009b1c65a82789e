"""The engines that run a bundle's ONNX file: OpenVINO on CPUs, ONNX Runtime elsewhere."""

import functools
import importlib.metadata
import threading
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from soyops.core.images import Pixels
from soyops.inference.bundle import Precision
from soyops.inference.processing import Candidates

Engine = Literal["openvino", "onnxruntime"]
# Boxes, scores and, from format 3 on, features (rows × columns × channels).
Outputs = tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32] | None]
_FIXED_SHAPES = 4
_ANY_SHAPE = (-1, -1, 3)


class BundleRuntime(ABC):
    def __call__(self, pixels: Pixels) -> Candidates:
        return self.run(pixels)[:2]

    @abstractmethod
    def run(self, pixels: Pixels, any_shape: bool = False) -> Outputs:
        """`any_shape` says that this shape is not likely to come again."""


class OpenVinoRuntime(BundleRuntime):
    """Safe to call from several threads. With `parallel`, each call keeps to one core, for the most photos a second."""

    def __init__(self, onnx: Path, precision: Precision, parallel: bool) -> None:
        self._core = _openvino_core()
        self._model = self._core.read_model(onnx.read_bytes())
        # Always named: left alone, OpenVINO picks a precision that may not have been gated.
        self._config = {
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
            "PERFORMANCE_HINT": "THROUGHPUT" if parallel else "LATENCY",
            "ENABLE_CPU_PINNING": False,
        }
        self._lock = threading.Lock()
        self._compiled: dict[tuple[int, ...], tuple[Any, list[Any]]] = {}  # each with its idle requests

    def _graph_for(self, shape: tuple[int, ...]) -> tuple[Any, list[Any]]:
        """One of a fixed shape runs a sixth faster, and a camera gives only one or two. But each is slow to compile."""
        if shape not in self._compiled and len(self._compiled.keys() - {_ANY_SHAPE}) >= _FIXED_SHAPES:
            shape = _ANY_SHAPE
        if shape not in self._compiled:
            model = self._model.clone()
            model.reshape([1, *shape])
            self._compiled[shape] = self._core.compile_model(model, "CPU", self._config), []
        return self._compiled[shape]

    def run(self, pixels: Pixels, any_shape: bool = False) -> Outputs:
        with self._lock:
            compiled, idle = self._graph_for(_ANY_SHAPE if any_shape else pixels.shape)
            request = idle.pop() if idle else compiled.create_infer_request()
        outputs = request.infer(pixels[None], share_inputs=True)
        idle.append(request)
        return outputs[0][0], outputs[1][0], outputs[2][0] if len(outputs) > 2 else None


class OnnxRuntime(BundleRuntime):
    def __init__(self, onnx: Path) -> None:
        import onnxruntime

        providers: list[Any] = ["CPUExecutionProvider"]
        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
        self._session = onnxruntime.InferenceSession(onnx.read_bytes(), providers=providers)

    def run(self, pixels: Pixels, any_shape: bool = False) -> Outputs:
        xyxy, scores, *features = self._session.run(None, {"pixels": pixels[None]})
        return xyxy[0], scores[0], features[0][0] if features else None


def default_engine() -> Engine:
    return "openvino" if _installed("openvino") and not _installed("onnxruntime-gpu") else "onnxruntime"


def supported_precisions(engine: Engine) -> tuple[Precision, ...]:
    if engine != "openvino":
        return ("fp32",)
    abilities = _openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return tuple(precision for precision in get_args(Precision) if precision.upper() in abilities)


def open_runtime(onnx: Path, engine: Engine, precision: Precision, parallel: bool) -> BundleRuntime:
    return OpenVinoRuntime(onnx, precision, parallel) if engine == "openvino" else OnnxRuntime(onnx)


def _installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))


@functools.cache
def _openvino_core() -> Any:
    import openvino

    return openvino.Core()
