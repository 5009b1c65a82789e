"""Prometheus metrics. Labels take their values from the registry, the review queues or this code, so they are few."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from soyops.inference.checks import WARNING_KINDS
from soyops.inference.detector import Detector
from soyops.inference.prediction import Prediction
from soyops.serving.recent import RecentPhotos

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30)
_STATUSES = (200, 400, 429, 500)

REQUESTS = Counter("soyops_requests", "Detection requests answered.", ["model", "status"])
PHOTOS = Counter("soyops_photos", "Photos, by whether they could be read.", ["model", "outcome"])
WARNINGS = Counter("soyops_warnings", "Warnings that a photo's counts may be wrong.", ["model", "kind"])
LATENCY = Histogram(
    "soyops_request_seconds", "From a request's first byte to its detections.", ["model"], buckets=_SECONDS
)
STAGES = Histogram("soyops_stage_seconds", "Upload, queue, decode or detect.", ["model", "stage"], buckets=_SECONDS)
DETECTIONS = Counter("soyops_detections", "Objects found.", ["model", "label"])
SCORES = Histogram(
    "soyops_mean_score", "A photo's mean score.", ["model"], buckets=[tenth / 10 for tenth in range(1, 11)]
)
WAITING = Gauge("soyops_waiting_requests", "Requests being read or worked on.", multiprocess_mode="livesum")
MODEL_VERSION = Gauge("soyops_model_version", "The version served, or 0.", ["model"], multiprocess_mode="mostrecent")
UNLOADABLE = Gauge(
    "soyops_champion_unloadable", "1 while the champion cannot be loaded.", ["model"], multiprocess_mode="livemax"
)
REGISTRY_READ = Gauge(
    "soyops_registry_read_timestamp_seconds", "When it was last read.", ["registry"], multiprocess_mode="livemin"
)
CAPTURES = Counter("soyops_captures", "Photos for review: kept, dropped for lack of room, or failed.", ["outcome"])
REFRESH_FAILURES = Counter("soyops_refresh_failures", "Failures to read the registry or to load a model.")


def note_served(model: str, detector: Detector | None) -> None:
    """Series start at zero, since Prometheus sees no increase in one that first appears at 1."""
    MODEL_VERSION.labels(model).set((detector and detector.version) or 0)
    if "@" in model:  # a field's requests count with its model's
        return
    for outcome in ("kept", "dropped", "failed"):
        CAPTURES.labels(outcome)
    for status in _STATUSES:
        REQUESTS.labels(model, status)
    for outcome in ("read", "refused"):
        PHOTOS.labels(model, outcome)
    for kind in WARNING_KINDS:
        WARNINGS.labels(model, kind)
    for label in detector.classes if detector else ():
        DETECTIONS.labels(model, label)


def note_prediction(model: str, prediction: Prediction) -> None:
    PHOTOS.labels(model, "read").inc()
    for warning in prediction.warnings:
        WARNINGS.labels(model, warning.kind).inc()
    for label, count in prediction.counts.items():
        if count:
            DETECTIONS.labels(model, label).inc(count)
    if prediction.boxes:
        SCORES.labels(model).observe(prediction.boxes.scores.mean())


@contextlib.contextmanager
def stage(model: str, name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    STAGES.labels(model, name).observe(time.perf_counter() - started)


def exposition(served: dict[str, Detector], recent: RecentPhotos) -> bytes:
    return generate_latest(_all_workers()) + generate_latest(_drift(served, recent))


def _all_workers() -> CollectorRegistry:
    if not (folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
        return REGISTRY
    # BentoML replaces a worker that died, but leaves its gauges standing.
    for file in Path(folder).glob("gauge_live*.db"):
        if not psutil.pid_exists(pid := int(file.stem.rpartition("_")[2])):
            with contextlib.suppress(FileNotFoundError):  # another worker was quicker
                multiprocess.mark_process_dead(pid)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    return registry


def _drift(served: dict[str, Detector], recent: RecentPhotos) -> Collector:
    """Worked out at each scrape from what all the workers saw."""
    drift = GaugeMetricFamily(
        "soyops_drift", "Above 1, recent photos are unlike training's.", labels=["model", "signal"]
    )
    photos = GaugeMetricFamily("soyops_drift_photos", "The recent photos that drift is measured on.", labels=["model"])
    watched = GaugeMetricFamily("soyops_drift_watched", "0 where drift cannot be measured.", labels=["model"])
    in_fields = GaugeMetricFamily(
        "soyops_field_drift", "The drift of one field's photos.", labels=["model", "field", "queue", "signal"]
    )
    for model, detector in served.items():
        reference, windows = detector.bundle.manifest.reference, {}
        with contextlib.suppress(OSError, sqlite3.Error):
            windows = recent.windows(detector) if reference else {}
        watched.add_metric([model], bool(windows))
        photos.add_metric([model], len(windows.get(None, ())))
        for field, window in windows.items():
            if field and f"{model}@{field.field}" in served:  # the field has got its own model since
                continue
            for signal, value in (reference.drift(window) if reference and window else {}).items():
                (in_fields if field else drift).add_metric([model, *(field or ()), signal], value)
    return _Fixed([drift, in_fields, photos, watched])


@dataclass
class _Fixed(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families
