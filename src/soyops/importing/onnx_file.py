"""What an ONNX file says of itself."""

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import onnx
from google.protobuf.message import DecodeError

from soyops.core.errors import InputError
from soyops.inference.conventions import InputFormat, SideInput

_MAX_BYTES = 2**31 - 1  # protobuf's limit
_MIN_SIDE, _MAX_SIDE, _USUAL_STRIDE = 32, 4096, 32
_MAX_NOTE_CHARACTERS = 200_000
_PHOTO_DTYPES = ("float32", "float16", "uint8")

Shape = tuple[int | None, ...]  # None where a side is dynamic


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    model: onnx.ModelProto

    @classmethod
    def open(cls, path: Path) -> Self:
        """Weights that lie in a file beside it are taken in."""
        too_large = InputError(f"{path} is over 2 GB with its weights. Import a smaller network.")
        if path.stat().st_size > _MAX_BYTES:
            raise too_large
        try:
            model = onnx.load(path, format="protobuf")
        except DecodeError:
            model = onnx.ModelProto()
        except onnx.checker.ValidationError, ValueError:
            raise InputError(
                f"{path} keeps its weights in another file, which is missing or cut short. Copy both into one folder."
            ) from None
        if not model.graph.node:
            raise InputError(f"{path} is not an ONNX file, or is cut short. Export the model as ONNX, and import that.")
        if model.ByteSize() > _MAX_BYTES:
            raise too_large
        if (task := (file := cls(path, model))._notes.get("task", "detect")) != "detect":
            raise InputError(f"{path} was exported for the task '{task}'. Import a model that detects boxes.")
        return file

    @property
    def parameters(self) -> int:
        return sum(math.prod(tensor.dims) for tensor in self.model.graph.initializer)

    @property
    def is_from_yolo_exporter(self) -> bool:
        """YOLOv5's and Ultralytics' exporters leave these notes, and their networks all take RGB from 0 to 1."""
        return {"names", "stride"} <= self._notes.keys()

    @property
    def labels(self) -> tuple[str, ...] | None:
        names = self._note("names") or self._note("id2label")
        if isinstance(names, dict):
            by_number = {str(number): name for number, name in names.items()}
            names = [by_number.get(str(number)) for number in range(len(names))]
        if isinstance(names, list) and all(isinstance(name, str | int) for name in names):
            return tuple(map(str, names))
        return None

    def input_format(self, image_size: int | None) -> InputFormat:
        """With YOLO's fit, colours and levels, since no file states them."""
        weights = {tensor.name for tensor in self.model.graph.initializer}
        inputs = [one for one in self.model.graph.input if one.name not in weights]
        photos = [one for one in inputs if len(shape := _shape(one)) == 4 and 3 in (shape[1], shape[3])]
        if len(photos) != 1 or _dtype(photo := photos[0]) not in _PHOTO_DTYPES:
            taken = ", ".join(f"{one.name} {describe_shape(_shape(one))}" for one in inputs) or "nothing"
            raise InputError(f"{self.path} takes {taken}. Import a model that takes one colour photo.")
        batch, *sides = _shape(photo)
        if batch not in (1, None):
            raise InputError(f"{self.path} takes {batch} photos at once. Export it with a batch size of 1.")
        channels_first = sides[0] == 3
        height, width = sides[1:] if channels_first else sides[:2]
        if height and width and image_size not in (None, max(height, width)):
            raise InputError(f"{self.path} takes only photos of {width} × {height}. Leave out --image-size.")
        size_wh = (width, height) if height and width else self._dynamic_size(image_size)
        if not _MIN_SIDE <= min(size_wh) <= max(size_wh) <= _MAX_SIDE:
            raise InputError(
                f"{self.path} would take photos of {size_wh[0]} × {size_wh[1]}. "
                f"Give it sides of {_MIN_SIDE} to {_MAX_SIDE} pixels."
            )
        noted = self._note("stride")
        stride = noted if isinstance(noted, int) and _USUAL_STRIDE < noted <= max(size_wh) else _USUAL_STRIDE
        return InputFormat(
            size_wh=size_wh,
            stride=None if height and width else stride,
            channels_first=channels_first,
            dtype=_dtype(photo),
            side_inputs={place: self._side_input(one) for place, one in enumerate(inputs) if one is not photo},
        )

    def _dynamic_size(self, image_size: int | None) -> tuple[int, int]:
        match image_size or self._note("imgsz"):
            case int(side):
                return side, side
            case [int(height), int(width)]:
                return width, height
        raise InputError(
            f"{self.path} takes photos of any size, and does not say at which it was trained. "
            "Give their longer side with --image-size."
        )

    def _side_input(self, value: onnx.ValueInfoProto) -> SideInput:
        match _shape(value):
            case (_, 2) if "size" in value.name or "shape" in value.name:
                return SideInput(kind="size", dtype=_dtype(value))
            case (_, height, width) if "mask" in value.name:
                return SideInput(
                    kind="mask", dtype=_dtype(value), size_wh=(width, height) if height and width else None
                )
        raise InputError(
            f"{self.path} also takes {value.name} {describe_shape(_shape(value))}, which SoyOps cannot supply. "
            "Export it with the photo as its only input."
        )

    @property
    def _notes(self) -> dict[str, str]:
        return {note.key: note.value for note in self.model.metadata_props}

    def _note(self, key: str) -> object:
        """Exporters write Python's literals. One that cannot be read counts as missing."""
        try:
            return ast.literal_eval(self._notes.get(key, "")[:_MAX_NOTE_CHARACTERS])
        except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
            return None


def describe_shape(shape: Sequence[int | None]) -> str:
    return f"({' × '.join('any' if side is None else str(side) for side in shape)})"


def _shape(value: onnx.ValueInfoProto) -> Shape:
    return tuple(side.dim_value if side.dim_value > 0 else None for side in value.type.tensor_type.shape.dim)


def _dtype(value: onnx.ValueInfoProto) -> str:
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type or onnx.TensorProto.STRING).name
