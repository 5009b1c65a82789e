"""Keeping the served models in step with the registry."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from soyops.core.credentials import without_secrets
from soyops.core.errors import SoyOpsError
from soyops.core.files import STATE_FOLDER
from soyops.inference.detector import Detector
from soyops.inference.identity import Identity
from soyops.registry.approval import synchronise
from soyops.registry.client import Registry, rejection_mark
from soyops.registry.connection import registry_store
from soyops.registry.layout import DATABASE_FILE, SHADOW_TAG
from soyops.registry.state import RegisteredModel
from soyops.registry.version import Version
from soyops.serving import metrics
from soyops.serving.model_cache import ModelCache
from soyops.serving.models import Models, slot_of
from soyops.serving.options import ServiceOptions
from soyops.serving.shadow import Shadow
from soyops.workspace.context import Context

_POLL_SECONDS = 2.0
_FIRST_READ_SECONDS = 20.0
_RETRY_SECONDS = 8.0
_RECORD_RETRY_SECONDS = 600.0
_log = logging.getLogger("bentoml.soyops")


class _FailedBefore(Exception):
    pass


class RegistryPoller:
    """A new champion is loaded before it replaces the old. After a failure the old one serves on, unless rejected."""

    def __init__(self, models: Models, options: ServiceOptions) -> None:
        self._models, self._options = models, options
        self._cache, self._is_own_registry = ModelCache(options.state), not options.registry
        self._context = Context.open(options.workspace)
        self._tried, self._stopped = threading.Event(), threading.Event()
        self._followed: dict[str, Identity | None] = {}  # loaded from the registry, and cached
        self._was_read = False  # whole, at the last try
        self._retry_at: dict[str | None, float] = {}
        self._record_at: dict[str, float] = {}
        self._failures: dict[str, str] = {}

    def start(self) -> None:
        """It waits for the registry's word, since a cached model may have been rolled back meanwhile."""
        metrics.REGISTRY_READ.labels("mlflow")
        with self._surviving("The cached models cannot be listed"):
            for name, identity in self._cache.identities().items():
                with self._surviving(f"The cached copy of {name} cannot be loaded"):
                    self._models.put(name, Detector(self._cache.bundle(identity), identity=identity, parallel=True))
        threading.Thread(target=self._poll, daemon=True).start()
        self._tried.wait(_FIRST_READ_SECONDS)

    def stop(self) -> None:
        self._stopped.set()

    def refresh(self) -> None:
        if not self._was_read:
            with self._surviving("It is unknown whether a served model has been rejected"):
                store = registry_store(self._context.services, self._context.root)
                self._withdraw(lambda identity: store.read(rejection_mark(identity)) is not None)
        self._was_read = False
        with self._surviving("The registry cannot be read"):
            registry = self._connect()
            names = registry.names()
            unread = {*names, *(slot.partition("@")[0] for slot in self._models.served)}
            for name in sorted(unread):
                with self._surviving(f"The registry cannot be read for {name}"):
                    # Deleting a model leaves its experiment. Without one, this registry was lost and made anew.
                    if name not in names and not registry.client.get_experiment_by_name(name):
                        raise SoyOpsError(f"It has no trace of {name}. Restore it, or delete {self._options.state}.")
                    self._follow_model(registry, registry.model(name))
                    unread.remove(name)
            self._models.known, self._was_read = True, not unread
            if not unread:
                metrics.REGISTRY_READ.labels("mlflow").set_to_current_time()

    def _withdraw(self, is_rejected: Callable[[Identity], bool]) -> None:
        for slot, detector in self._models.served.items():
            if is_rejected(detector.identity):
                _log.warning("Version %s of %s was rejected, and is no longer served.", detector.version, slot)
                self._models.put(slot, None)
                self._followed.pop(slot, None)
                self._cache.put(slot, None)

    def _connect(self) -> Registry:
        workspace = self._options.workspace
        if (
            workspace
            and self._is_own_registry
            and self._models.served
            and not (workspace / STATE_FOLDER / DATABASE_FILE).exists()
        ):
            raise SoyOpsError(f"{DATABASE_FILE} is missing.")  # MLflow would make an empty one
        return self._context.registry

    def _follow(self, registry: Registry, name: str, champion: Version | None) -> None:
        identity = champion.identity if champion else None
        with self._surviving(f"The champion of {name} cannot be loaded"):
            if (name, identity) not in self._followed.items():
                with self._loaded(registry, champion) if champion else nullcontext() as detector:
                    self._models.put(name, detector)
                    self._cache.put(name, detector)
                self._followed[name] = identity
        metrics.UNLOADABLE.labels(name).set((name, identity) not in self._followed.items())

    def _follow_model(self, registry: Registry, model: RegisteredModel) -> None:
        name, rejected = model.name, {(one.name, one.number) for one in model.versions.values() if one.is_rejected}
        with self._surviving(f"The cached copy of a rejected version of {name} cannot be deleted"):
            self._withdraw(lambda identity: (identity.model, identity.version) in rejected)
        self._follow(registry, name, model.champion())
        champions = {slot_of(name, one.field): one for one in model.field_champions()}
        known = {slot for slot in (*self._models.served, *self._followed) if slot.startswith(f"{name}@")}
        for slot in sorted(known | champions.keys()):
            self._follow(registry, slot, champions.get(slot))
        if self._options.shadow_share:
            with self._surviving(f"The candidate of {name} cannot run in shadow"):
                self._follow_candidate(registry, name, model.candidate())
        if time.monotonic() >= self._record_at.get(name, 0):
            try:
                synchronise(registry, model)
            except Exception as error:  # no fault of the service, whose login may only allow reading
                _log.warning("The pages and tags of %s cannot be updated: %s", name, without_secrets(str(error)))
                self._record_at[name] = time.monotonic() + _RECORD_RETRY_SECONDS

    def _follow_candidate(self, registry: Registry, name: str, candidate: Version | None) -> None:
        shadows, champion = self._models.shadows, self._models.served.get(name)
        wanted = champion and champion.version, candidate and candidate.number
        if shadow := shadows.get(name):
            if shadow.versions != wanted:
                del shadows[name]
            if (tally := shadow.disagreement) is not shadow.saved:
                registry.set_tag(
                    registry.version(name, shadow.versions[1]), f"{SHADOW_TAG}.{shadow.key}", tally.model_dump_json()
                )
                shadow.saved = tally
        if name not in shadows and wanted[0] and candidate and wanted[0] != candidate.number:
            with self._loaded(registry, candidate) as detector:
                shadows[name] = Shadow(wanted[0], detector, self._options.shadow_share)

    @contextmanager
    def _loaded(self, registry: Registry, version: Version) -> Iterator[Detector]:
        """Its files last until the block ends. A bundle that failed is left alone for a while."""
        if time.monotonic() < self._retry_at.get(version.bundle_hash, 0):
            raise _FailedBefore
        self._retry_at[version.bundle_hash] = time.monotonic() + _RETRY_SECONDS
        with tempfile.TemporaryDirectory() as scratch:
            yield Detector(registry.bundle(version, Path(scratch)), identity=version.identity, parallel=True)
        del self._retry_at[version.bundle_hash]

    def _poll(self) -> None:
        while not self._stopped.is_set():
            self.refresh()
            self._tried.set()
            self._stopped.wait(_POLL_SECONDS)

    @contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        """A lasting failure is counted each time, and logged once."""
        try:
            yield
        except _FailedBefore:
            pass
        except Exception as error:
            metrics.REFRESH_FAILURES.inc()
            if self._failures.get(what) != type(error).__name__:
                _log.error("%s: %s", what, without_secrets(str(error)))
            self._failures[what] = type(error).__name__
        else:
            self._failures.pop(what, None)


def fail_fast() -> None:
    """MLflow would retry for minutes, and its pooled connections would miss a database restored from a backup."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
