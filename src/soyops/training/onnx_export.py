"""The one use of PyTorch's tracing ONNX exporter, which is deprecated.

It takes 0.6 CPU seconds for `sprout`, where the newer exporter takes 11.5. tests/test_library_contracts.py covers it.
"""

import warnings
from pathlib import Path

import torch

from soyops.models.network import ExportedNetwork, Network


def export_onnx(network: Network, path: Path) -> None:
    """For one uint8 photo of any height and width that the stride divides."""
    cells, grid = {1: "cells"}, {1: "rows", 2: "columns"}
    outputs = {"xyxy": cells, "scores": cells, "features": grid}
    if network.mask_head:
        outputs["mask_map"] = {1: "mask_rows", 2: "mask_columns"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            ExportedNetwork(network).eval(),
            (torch.zeros(1, 160, 224, 3, dtype=torch.uint8),),
            path,
            input_names=["pixels"],
            output_names=list(outputs),
            dynamic_axes={"pixels": {1: "height", 2: "width"}, **outputs},
            opset_version=17,
            dynamo=False,
        )
