"""Readers and writers of other tools' label formats."""

from typing import Literal

FormatName = Literal[
    "coco", "yolo", "voc", "createml", "labelme", "cvat", "label-studio", "via", "csv", "hugging-face", "ndjson"
]
BoxFormat = Literal["xywh", "xyxy", "cxcywh"]
