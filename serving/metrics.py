"""Prometheus metrics. Every label takes its values from the registry or from this code, never from a request."""

import os

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from soyops.inference.prediction import Prediction

REQUESTS = Counter("soyops_requests", "Detection requests answered.", ["model", "status"])
LATENCY = Histogram("soyops_request_seconds", "From a request's first byte to its detections.", ["model"])
DETECTIONS = Counter("soyops_detections", "Objects found.", ["model", "label"])
MODEL_VERSION = Gauge("soyops_model_version", "The version served, or 0.", ["model"], multiprocess_mode="livemax")
REFRESH_FAILURES = Counter("soyops_refresh_failures", "Failures to read the registry or to load a champion.")


def count_detections(model: str, prediction: Prediction) -> None:
    for label, count in prediction.counts.items():
        DETECTIONS.labels(model, label).inc(count)


def exposition() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    across_workers = CollectorRegistry()
    multiprocess.MultiProcessCollector(across_workers)
    return generate_latest(across_workers)
