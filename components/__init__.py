"""Kubeflow components, each a few lines around a library call."""
