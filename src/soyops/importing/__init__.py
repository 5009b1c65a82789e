"""Making a bundle of a detector that was trained elsewhere, from its ONNX file."""
