"""Data sets: reading, checking, splitting and versioning them."""

from typing import Literal

FormatName = Literal[
    "coco", "yolo", "voc", "createml", "labelme", "cvat", "label-studio", "via", "csv", "hugging-face", "ndjson"
]
BoxFormat = Literal["xywh", "xyxy", "cxcywh"]
