"""The plain formats. Every command loads this, so it imports nothing heavy."""

from typing import Literal

Format = Literal["onnx", "openvino", "ncnn"]

FILES: dict[Format, tuple[str, ...]] = {
    "onnx": ("model.onnx",),
    "openvino": ("model.xml", "model.bin"),
    "ncnn": ("model.param", "model.bin"),
}
RUNTIMES: dict[Format, str] = {"onnx": "onnxruntime", "openvino": "openvino", "ncnn": "ncnn"}  # by their packages
INPUT, OUTPUTS = "image", ("xyxy", "scores")
