"""Copies of the models being served, for a restart while the registry is away or damaged."""

import shutil
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.inference.bundle import Bundle
from soyops.inference.detector import Detector
from soyops.inference.identity import Identity

_INDEX = TypeAdapter(dict[str, Identity])


class ModelCache:
    def __init__(self, state: Path) -> None:
        self._index, self._bundles = state / "served.json", state / "bundles"
        self._lock = FileLock(state / "cache.lock")  # the workers share it

    def identities(self) -> dict[str, Identity]:
        return _INDEX.validate_json(self._index.read_bytes()) if self._index.exists() else {}

    def bundle(self, identity: Identity) -> Bundle:
        bundle = Bundle.open(self._bundles / identity.bundle_hash)
        if bundle.sha256 != identity.bundle_hash:
            raise InputError(f"{bundle.folder} has been changed.")
        return bundle

    def put(self, name: str, detector: Detector | None) -> None:
        with self._lock:
            try:
                index = {key: kept for key, kept in self.identities().items() if key != name}
            except ValueError:  # a damaged index must not keep new models out of the cache
                index = {}
            if detector:
                index[name] = detector.identity
                try:
                    self.bundle(detector.identity)
                except InputError:
                    detector.bundle.copy_to(self._bundles / detector.bundle.sha256)
            write_atomically(self._index, _INDEX.dump_json(index))
            for folder in self._bundles.glob("*"):
                if folder.name not in {kept.bundle_hash for kept in index.values()}:
                    shutil.rmtree(folder)
