"""How a network from another framework takes a photo, and how it gives its boxes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from soyops.core.images import PAD_VALUE, Pixels
from soyops.core.schema import Frozen
from soyops.inference.processing import Candidates

Tensor = NDArray[Any]
Fit = Literal["letterbox", "stretch"]
Colours = Literal["RGB", "BGR"]
Levels = Literal["0 to 1", "ImageNet", "0 to 255"]
# After a row's four box columns: a score for each class, the same after an objectness, the best score and its class,
# or a logit for each class. With softmax, a last logit stands for no object.
Scores = Literal["classes", "objectness", "best", "sigmoid", "softmax"]
Layout = Literal["YOLOv5", "YOLOv8", "DETR", "final boxes"]

_OFFSETS_AND_DIVISORS: dict[Levels, tuple[Tensor, Tensor]] = {
    "0 to 1": (np.zeros(3), np.full(3, 255)),
    "ImageNet": (255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])),
    "0 to 255": (np.zeros(3), np.ones(3)),
}


class Placement(NamedTuple):
    """Where a photo lies in the network's input."""

    input_wh: tuple[int, int]
    corner: tuple[int, int]
    scale: tuple[float, float]


class SideInput(Frozen):
    """One that DETR exports take beside the photo: the input's width and height, or a mask of the pixels that count."""

    kind: Literal["size", "mask"]
    dtype: str
    size_wh: tuple[int, int] | None = None  # of a mask, where it is fixed

    def tensor(self, input_wh: tuple[int, int]) -> Tensor:
        if self.kind == "size":
            return np.array([input_wh], self.dtype)
        return np.ones((1, *(self.size_wh or input_wh)[::-1]), self.dtype)


class InputFormat(Frozen):
    size_wh: tuple[int, int]
    stride: int | None  # None where the size is fixed. Otherwise a letterbox is only padded to a multiple of it
    channels_first: bool
    dtype: str
    side_inputs: dict[int, SideInput] = {}  # by their places among the network's inputs
    fit: Fit = "letterbox"
    colours: Colours = "RGB"
    levels: Levels = "0 to 1"

    def __str__(self) -> str:
        size = "{} × {}".format(*self.size_wh)
        if self.fit == "stretch":
            fitted = f"stretched to {size}"
        else:
            fitted = f"letterboxed to {'at most ' if self.stride else ''}{size}"
        levels = "ImageNet's normalisation" if self.levels == "ImageNet" else f"levels from {self.levels}"
        return f"{self.colours} with {levels}, {fitted}"

    def encode(self, pixels: Pixels) -> tuple[list[Tensor], Placement]:
        """The network's inputs, for a photo that has been scaled already."""
        placed, placement = self._placed(pixels)
        offset, divisor = (part.astype(np.float32)[:, None, None] for part in _OFFSETS_AND_DIVISORS[self.levels])
        planes = placed.transpose(2, 0, 1).astype(np.float32, order="C")
        planes -= offset
        planes /= divisor
        planes = planes[::-1] if self.colours == "BGR" else planes
        tensors = [np.ascontiguousarray(planes if self.channels_first else planes.transpose(1, 2, 0), self.dtype)[None]]
        for place, side_input in sorted(self.side_inputs.items()):
            tensors.insert(place, side_input.tensor(placement.input_wh))
        return tensors, placement

    def _placed(self, pixels: Pixels) -> tuple[Pixels, Placement]:
        """A letterbox has the photo in its middle, as in YOLO's training."""
        (height, width), input_wh = pixels.shape[:2], self.size_wh
        if self.fit == "stretch":
            inner_wh = input_wh
        else:
            if self.stride:
                input_wh = width + -width % self.stride, height + -height % self.stride
            shrunk = min(1, input_wh[0] / width, input_wh[1] / height)
            inner_wh = max(1, round(width * shrunk)), max(1, round(height * shrunk))
        across, down = input_wh[0] - inner_wh[0], input_wh[1] - inner_wh[1]
        left, top = across // 2, down // 2
        placed = cv2.copyMakeBorder(
            cv2.resize(pixels, inner_wh),
            top,
            down - top,
            left,
            across - left,
            cv2.BORDER_CONSTANT,
            value=(PAD_VALUE,) * 3,
        )
        scale = inner_wh[0] / width, inner_wh[1] / height
        return np.asarray(placed, np.uint8), Placement(input_wh, (left, top), scale)


class OutputFormat(Frozen):
    outputs: tuple[int, ...]  # those that give a row for each candidate when they are put side by side
    transposed: bool = False
    scores: Scores
    class_count: int
    first_class: int = 0  # some networks leave class 0 unused
    corners: bool = False  # otherwise a centre and a size
    relative: bool = False  # in shares of the input's sides, not in its pixels

    def __str__(self) -> str:
        boxes = f"{'corners' if self.corners else 'centres and sizes'} in {'shares' if self.relative else 'pixels'}"
        return f"{self.layout} layout, {boxes}"

    @property
    def layout(self) -> Layout:
        if self.scores == "objectness":
            return "YOLOv5"
        if self.scores == "best":
            return "final boxes"
        return "YOLOv8" if self.scores == "classes" and (self.transposed or not self.relative) else "DETR"

    def rows(self, outputs: Sequence[Tensor]) -> NDArray[np.float32]:
        first, *others = (np.asarray(outputs[place], np.float32) for place in self.outputs)
        first = first[0].T if self.transposed else first.reshape(-1, first.shape[-1])
        # Where nothing was found, there are no rows to tell the number of columns by.
        columns = [one.reshape(len(first), 1 if self.scores == "best" else one.shape[-1]) for one in others]
        return np.hstack([first, *columns]) if columns else first

    def decode(self, outputs: Sequence[Tensor], placement: Placement) -> Candidates:
        """In the photo's pixels. A candidate has a score for its best class alone, as in its own framework."""
        rows = self.rows(outputs)
        xyxy = rows[:, :4] * (placement.input_wh * 2 if self.relative else 1)
        if not self.corners:
            xyxy = np.hstack([xyxy[:, :2] - xyxy[:, 2:] / 2, xyxy[:, :2] + xyxy[:, 2:] / 2])
        xyxy = (xyxy - placement.corner * 2) / (placement.scale * 2)
        best, class_ids = self._best(rows[:, 4:])
        known = np.flatnonzero((class_ids >= 0) & (class_ids < self.class_count) & np.isfinite(rows).all(axis=1))
        scores = np.zeros((len(rows), self.class_count), np.float32)
        scores[known, class_ids[known].astype(int)] = best[known]
        return xyxy.astype(np.float32), scores

    def _best(self, columns: NDArray[np.float32]) -> tuple[Tensor, Tensor]:
        if self.scores == "best":
            return columns[:, 0], columns[:, 1].round() - self.first_class
        if self.scores == "objectness":
            columns = columns[:, :1] * columns[:, 1:]
        elif self.scores == "sigmoid":
            columns = np.exp(-np.logaddexp(0, -columns))
        elif self.scores == "softmax":
            columns = softmax(columns)
        columns = columns[:, self.first_class : self.first_class + self.class_count]
        return columns.max(axis=1), columns.argmax(axis=1)


class Conventions(Frozen):
    input: InputFormat
    output: OutputFormat
    labels: tuple[str, ...]  # every class of the network, in its order


def softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True), np.float32)
