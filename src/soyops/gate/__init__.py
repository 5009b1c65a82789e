"""The gate: evidence in, a verdict out. It knows nothing of the registry."""
