"""Embedding photos in the background, so that a click finds its photo ready."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from soyops.core.images import ImageSource
from soyops.sam.embedding import Embedding
from soyops.sam.windows import Window

if TYPE_CHECKING:
    from soyops.sam.network import Sam

Part = tuple[str, Window]  # a photo's id, and a window of it
_KEPT, _MOST_WANTED = 12, 6  # each embedding takes 20 MB


class BackgroundEmbedder:
    """It loads SAM when the first part is wanted. A failure is raised to whoever asks next, and then tried again."""

    sam: Sam  # once there is an embedding

    def __init__(self, find_weights: Callable[[], Path], read_photo: Callable[[str], ImageSource]) -> None:
        self._find_weights, self._read_photo = find_weights, read_photo
        self._wanted: deque[Part] = deque(maxlen=_MOST_WANTED)
        self._done: OrderedDict[Part, Embedding | Exception] = OrderedDict()
        self._changed, self._in_torch, self._is_closed = threading.Condition(), threading.Lock(), False
        # A daemon, so that Ctrl-C does not wait for a download.
        threading.Thread(target=self._work, daemon=True).start()

    def want(self, parts: Sequence[Part]) -> None:
        """They go before all that was wanted earlier."""
        with self._changed:
            for part in reversed(parts):
                if part in self._wanted:
                    self._wanted.remove(part)
                if part in self._done:
                    self._done.move_to_end(part)
                else:
                    self._wanted.appendleft(part)
            self._changed.notify_all()

    def get(self, part: Part, seconds: float) -> Embedding | None:
        with self._changed:
            self.want([part])
            self._changed.wait_for(lambda: part in self._done, seconds)
            if isinstance(found := self._done.get(part), Exception):
                del self._done[part]
                raise found
            return found

    def close(self) -> None:
        """Waits for the photo in hand, because torch aborts a process that ends in the middle of its work."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        with self._in_torch:
            pass

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted or self._is_closed)
                if self._is_closed:
                    return
                if (part := self._wanted.popleft()) in self._done:
                    continue
            result: Embedding | Exception | None
            try:
                result = self._embed(part)
            except Exception as error:
                result = error
            with self._changed:
                if result:
                    self._done[part] = result
                if len(self._done) > _KEPT:
                    self._done.popitem(last=False)
                self._changed.notify_all()

    def _embed(self, part: Part) -> Embedding | None:
        weights = None if hasattr(self, "sam") else self._find_weights()
        with self._in_torch:
            if weights and not self._is_closed:
                from soyops.sam.network import Sam, leave_cores_for_clicks

                leave_cores_for_clicks()
                self.sam = Sam(weights)
            return None if self._is_closed else self.sam.embed(self._read_photo(part[0]), part[1])
