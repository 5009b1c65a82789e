"""Where an unfinished training's latest state is kept: on this machine, and in the shared store if there is one."""

import hashlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from soyops.storage.base import Store

FOLDER = "checkpoints"
_DIGEST, _STEP = 32, 8


class CheckpointStore:
    """Training outlives a store that fails, and never waits for the shared one."""

    def __init__(self, key: str, local: Store, shared: Store | None, on_notice: Callable[[str], None]) -> None:
        self._key, self._local, self._shared, self._on_notice = key, local, shared, on_notice
        self._stores = [store for store in (local, shared) if store]
        self._thread = ThreadPoolExecutor(1)
        self._upload: Future[None] | None = None
        self._failing: set[str] = set()

    def read(self, name: str = "state") -> bytes:
        """The latest that is whole, or nothing."""
        found = [bytes(_STEP)]
        for store in self._stores:
            if content := store.read(self._place(name)):
                if hashlib.sha256(content[_DIGEST:]).digest() == content[:_DIGEST]:
                    found.append(content[_DIGEST:])
                else:
                    self._on_notice(f"The checkpoint in {store.url} does not match its hash, and is passed over.")
        return max(found)[_STEP:]

    def write(self, step: int, content: bytes, name: str = "state") -> None:
        stamped = step.to_bytes(_STEP) + content
        sealed = hashlib.sha256(stamped).digest() + stamped
        self._write(self._local, name, sealed)
        if self._shared:
            if self._upload:
                self._upload.cancel()  # if it has not begun, this one takes its place
            self._upload = self._thread.submit(self._write, self._shared, name, sealed)

    def flush(self) -> None:
        if self._upload:
            self._upload.result()

    def delete(self) -> None:
        for store in self._stores:
            for name in ("state", "run"):
                store.delete(self._place(name))

    def _write(self, store: Store, name: str, content: bytes) -> None:
        try:
            store.write(self._place(name), content)
            self._failing.discard(store.url)
        except OSError as error:
            if store.url not in self._failing:
                self._on_notice(f"A checkpoint could not be saved in {store.url}, and training goes on. {error}")
            self._failing.add(store.url)

    def _place(self, name: str) -> str:
        return f"{FOLDER}/{self._key}.{name}"
