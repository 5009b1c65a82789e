"""The engines that run a bundle's ONNX file: OpenVINO on CPUs, ONNX Runtime elsewhere."""

import functools
import importlib.metadata
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from soyops.core.images import Pixels
from soyops.inference.bundle import Precision
from soyops.inference.conventions import Conventions, Tensor
from soyops.inference.masks import MaskMap
from soyops.inference.processing import Candidates, MaskedCandidates

Engine = Literal["openvino", "onnxruntime"]
# Boxes, scores, from format 3 on features (rows × columns × channels), and a mask map where one was asked for.
Outputs = tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32] | None, MaskMap | None]
_WITHOUT_MASK_MAP = 3  # outputs
_FIXED_SHAPES = 4
_Shapes = tuple[tuple[int, ...], ...] | None  # of each input; None is any that the file allows
# OpenVINO's binding sets itself up during its first call, and deadlocks on the GIL if another thread calls meanwhile.
_FIRST_CALL = threading.Lock()


class Session(ABC):
    """An ONNX file in an engine."""

    @abstractmethod
    def infer(self, inputs: Sequence[Tensor], any_shape: bool = False, first: int | None = None) -> list[Tensor]:
        """`any_shape` says that these shapes are not likely to come again. Only the `first` outputs are computed."""


class OpenVinoSession(Session):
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
        self._lock, self._has_run = threading.Lock(), False
        self._compiled: dict[tuple[_Shapes, int], tuple[Any, list[Any]]] = {}  # each with its idle requests

    def _graph_for(self, shapes: _Shapes, first: int | None) -> tuple[Any, list[Any]]:
        """One of a fixed shape runs a sixth faster, and a camera gives only one or two. But each is slow to compile."""
        count = len(self._model.outputs[:first])
        if len({shapes, *(known for known, _ in self._compiled)} - {None}) > _FIXED_SHAPES:
            shapes = None
        if (shapes, count) not in self._compiled:
            model = self._model.clone()
            for result in model.get_results()[count:]:
                model.remove_result(result)
            if shapes:
                model.reshape(dict(enumerate(map(list, shapes))))
            self._compiled[shapes, count] = self._core.compile_model(model, "CPU", self._config), []
        return self._compiled[shapes, count]

    def infer(self, inputs: Sequence[Tensor], any_shape: bool = False, first: int | None = None) -> list[Tensor]:
        with nullcontext() if self._has_run else _FIRST_CALL:
            outputs = self._infer(inputs, any_shape, first)
            self._has_run = True
        return outputs

    def _infer(self, inputs: Sequence[Tensor], any_shape: bool, first: int | None) -> list[Tensor]:
        with self._lock:
            compiled, idle = self._graph_for(None if any_shape else tuple(one.shape for one in inputs), first)
            request = idle.pop() if idle else compiled.create_infer_request()
        outputs = request.infer(list(inputs), share_inputs=True)
        idle.append(request)
        return [outputs[place] for place in range(len(compiled.outputs))]


class OnnxRuntimeSession(Session):
    def __init__(self, onnx: Path) -> None:
        import onnxruntime

        providers: list[Any] = ["CPUExecutionProvider"]
        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors are raised too, and its warnings are for whoever wrote the exporter
        self._session = onnxruntime.InferenceSession(onnx.read_bytes(), options, providers=providers)

    def infer(self, inputs: Sequence[Tensor], any_shape: bool = False, first: int | None = None) -> list[Tensor]:
        names = (one.name for one in self._session.get_inputs())
        return self._session.run(
            [one.name for one in self._session.get_outputs()[:first]], dict(zip(names, inputs, strict=True))
        )


class BundleRuntime:
    """A network that SoyOps exported."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __call__(self, pixels: Pixels) -> Candidates:
        return self.run(pixels)[:2]

    def with_mask_map(self, pixels: Pixels) -> MaskedCandidates:
        xyxy, scores, _, mask_map = self.run(pixels, masks=True)
        return xyxy, scores, mask_map

    def run(self, pixels: Pixels, any_shape: bool = False, masks: bool = False) -> Outputs:
        outputs = self._session.infer([pixels[None]], any_shape, None if masks else _WITHOUT_MASK_MAP)
        xyxy, scores, *dense = (output[0] for output in outputs)
        features, mask_map = (*dense, None, None)[:2]
        return xyxy, scores, features, mask_map


class ImportedRuntime(BundleRuntime):
    """A network from another framework, made to answer as ours do, for `classes` alone."""

    def __init__(self, session: Session, conventions: Conventions, classes: Sequence[str]) -> None:
        super().__init__(session)
        self._conventions, self._columns = conventions, [conventions.labels.index(name) for name in classes]

    def run(self, pixels: Pixels, any_shape: bool = False, masks: bool = False) -> Outputs:
        inputs, placement = self._conventions.input.encode(pixels)
        outputs = self._session.infer(inputs, any_shape and bool(self._conventions.input.stride))
        xyxy, scores = self._conventions.output.decode(outputs, placement)
        return xyxy, scores[:, self._columns], None, None


def default_engine() -> Engine:
    return "openvino" if _installed("openvino") and not _installed("onnxruntime-gpu") else "onnxruntime"


def supported_precisions(engine: Engine) -> tuple[Precision, ...]:
    if engine != "openvino":
        return ("fp32",)
    abilities = _openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return tuple(precision for precision in get_args(Precision) if precision.upper() in abilities)


def open_session(onnx: Path, engine: Engine, precision: Precision, parallel: bool) -> Session:
    return OpenVinoSession(onnx, precision, parallel) if engine == "openvino" else OnnxRuntimeSession(onnx)


def open_runtime(onnx: Path, engine: Engine, precision: Precision, parallel: bool) -> BundleRuntime:
    return BundleRuntime(open_session(onnx, engine, precision, parallel))


def _installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))


@functools.cache
def _openvino_core() -> Any:
    import openvino

    return openvino.Core()
