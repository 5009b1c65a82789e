"""Kubeflow pipelines, and running them on this machine."""
