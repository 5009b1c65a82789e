"""From a bundle's ONNX file, which takes any size, to a file of one size for each runtime."""

import importlib.metadata
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from soyops.core.errors import InputError, SoyOpsError, optional_library
from soyops.exporting.formats import FILES, INPUT, OUTPUTS, Format

# Those of the support matrix in ONNX-TensorRT's docs/operators.md that a network of fixed shape has a use for.
_TENSORRT_OPERATORS = """
    Abs Add AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose DepthToSpace Div Einsum Elu Erf Exp
    Expand Flatten Gather Gemm GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity InstanceNormalization
    LayerNormalization LeakyRelu Log MatMul Max MaxPool Min Mul Neg Pad Pow PRelu ReduceL2 ReduceMax ReduceMean
    ReduceSum Relu Reshape Resize Sigmoid Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Tanh Tile
    Transpose Unsqueeze Where
"""
OTHER_FORMATS = "Choose another format, or leave out --to."


def convert(source: Path, side: int, to: Format, folder: Path) -> None:
    """Writes the format's files, for an input of `side` × `side`."""
    model, paths = _for_one_size(onnx.load_from_string(source.read_bytes()), side), [folder / one for one in FILES[to]]
    if to == "openvino":
        openvino = optional_library("openvino")
        openvino.save_model(openvino.Core().read_model(model.SerializeToString()), paths[0], compress_to_fp16=False)
    elif to == "ncnn":
        _write_ncnn(_without_sums(_folded(model)), *paths)
    else:
        model = _folded(model)
        if unknown := sorted({node.op_type for node in model.graph.node} - set(_TENSORRT_OPERATORS.split())):
            raise InputError(f"This network uses {', '.join(unknown)}, which TensorRT may lack. {OTHER_FORMATS}")
        paths[0].write_bytes(model.SerializeToString())


def _for_one_size(model: onnx.ModelProto, side: int) -> onnx.ModelProto:
    """It starts where the bytes have become planes of floats, which every runtime takes, and gives only the boxes."""
    as_bytes = {model.graph.input[0].name}
    for node in model.graph.node:
        if as_bytes.intersection(node.input):
            if node.op_type == "Cast":
                break
            as_bytes.update(node.output)
    for reader in model.graph.node:
        reader.input[:] = [INPUT if name == node.output[0] else name for name in reader.input]
    model.graph.input.append(helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, [1, 3, side, side]))
    del model.graph.value_info[:]
    return onnx.utils.Extractor(model).extract_model([INPUT], list(OUTPUTS))


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """With the grids and shapes worked out into constants. ONNX Runtime's basic level adds no operator of its own."""
    import onnxruntime

    with tempfile.TemporaryDirectory() as scratch:
        path, options = Path(scratch, "folded.onnx"), onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(path), 4
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        folded = onnx.load(path)
    del folded.opset_import[:]
    folded.opset_import.extend(model.opset_import)
    return onnx.shape_inference.infer_shapes(folded, strict_mode=True)


def _without_sums(model: onnx.ModelProto) -> onnx.ModelProto:
    """pnnx drops the axis of a sum and keeps that of a mean, so each sum becomes a mean times its length."""
    graph, nodes = model.graph, []
    shapes = {one.name: [side.dim_value for side in one.type.tensor_type.shape.dim] for one in graph.value_info}
    constants = {one.name: one for one in graph.initializer}
    for node in graph.node:
        if node.op_type != "ReduceSum" or len(node.input) < 2:
            nodes.append(node)
            continue
        axes, (total,) = numpy_helper.to_array(constants[node.input[1]]).tolist(), node.output
        keeps = next((one.i for one in node.attribute if one.name == "keepdims"), 1)
        length = np.prod([shapes[node.input[0]][axis] for axis in axes])
        graph.initializer.append(numpy_helper.from_array(np.array(length, np.float32), f"{total}/length"))
        nodes.append(helper.make_node("ReduceMean", node.input[:1], [f"{total}/mean"], axes=axes, keepdims=keeps))
        nodes.append(helper.make_node("Mul", [f"{total}/mean", f"{total}/length"], [total]))
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model


def _write_ncnn(model: onnx.ModelProto, param: Path, weights: Path) -> None:
    """pnnx is ncnn's own converter. It leaves several files beside its input."""
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, Path(scratch, "model.onnx"))
        # Its own command would first import torch, only to start this program.
        command = [str(importlib.metadata.distribution("pnnx").locate_file("pnnx/pnnx")), "model.onnx", "fp16=0"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, encoding="utf-8", errors="replace")
        if done.returncode:
            raise SoyOpsError(f"pnnx could not convert this network. {OTHER_FORMATS}\n{done.stderr[-1000:]}")
        names = dict(zip(("in0", "out0", "out1"), (INPUT, *OUTPUTS), strict=True))
        layers = Path(scratch, "model.ncnn.param").read_text()
        param.write_text(re.sub(r"(?<= )(in0|out[01])\b", lambda found: names[found[0]], layers), newline="\n")
        weights.write_bytes(Path(scratch, "model.ncnn.bin").read_bytes())
