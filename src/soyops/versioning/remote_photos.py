"""A data version whose photos stay in S3 until they are needed, so that a pod downloads only those that it reads.

Its folder holds the index, and a list of the version's files in place of the photos.
"""

import json
import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from soyops.core.files import write_atomically
from soyops.core.outputs import require_empty
from soyops.data.dataset import Dataset, Photo
from soyops.data.store import INDEX_FILE, load_dataset
from soyops.storage.base import Store
from soyops.storage.services import store_at
from soyops.versioning import dvc_internals
from soyops.versioning.versions import pin_hash

_LIST_FILE = "remote.json"
_DOWNLOADS = 32  # at once. They wait on the network, so the number of cores plays no part


def lay_out_index(pin: str, remote: str, destination: Path) -> None:
    """Fails now, and not in the middle of a run, if the remote lacks any of the version's files."""
    require_empty(destination)
    store, version = store_at(remote), pin_hash(pin)
    files = dvc_internals.parse_listing(_download(store, "the list of files", version), version)
    stored = store.list(dvc_internals.REMOTE_FOLDER)
    if missing := {file: md5 for file, md5 in files.items() if dvc_internals.object_name(md5) not in stored}:
        raise dvc_internals.unavailable(missing, {}, on_remote=True)
    write_atomically(destination / _LIST_FILE, json.dumps({"remote": remote, "files": files}))
    write_atomically(destination / INDEX_FILE, _download(store, INDEX_FILE, files[INDEX_FILE]))


def has_remote_photos(folder: Path) -> bool:
    return (folder / _LIST_FILE).is_file()


class RemotePhotos:
    """Fills an empty folder with the data set that `lay_out_index` left in `source`. Every photo is verified."""

    def __init__(self, source: Path, folder: Path) -> None:
        listed = json.loads((source / _LIST_FILE).read_bytes())
        self._store = store_at(listed["remote"])
        self._files = {str(folder / file): (file, md5) for file, md5 in listed["files"].items()}
        shutil.copyfile(source / INDEX_FILE, folder / INDEX_FILE)
        stored = load_dataset(folder)
        photos = (replace(photo, path=_RemotePath(photo.path, photos=self)) for photo in stored.photos)
        self.dataset: Dataset = replace(stored, photos=tuple(photos))

    def __contains__(self, path: str) -> bool:
        return path in self._files

    def fetch_all(self, photos: Iterable[Photo]) -> None:
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            list(pool.map(self.fetch, (str(photo.path) for photo in photos)))

    def fetch(self, path: str) -> None:
        if path in self and not os.path.exists(path):  # noqa: PTH110
            write_atomically(Path(path), _download(self._store, *self._files[path]))


class _RemotePath(Path):
    """Downloads its photo when it is first opened. Steps that sample a few photos thus need not say which."""

    def __init__(self, *parts: str | os.PathLike[str], photos: RemotePhotos | None = None) -> None:
        super().__init__(*parts)
        self._photos = photos  # None in the paths that pathlib derives from this one

    def __fspath__(self) -> str:
        if self._photos:
            self._photos.fetch(str(self))
        return str(self)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return str(self) in self._photos if self._photos else super().is_file(follow_symlinks=follow_symlinks)


def _download(store: Store, file: str, md5: str) -> bytes:
    """In one request. DVC's own transfer takes three, and cannot be called from several threads."""
    content = store.read(f"{dvc_internals.REMOTE_FOLDER}/{dvc_internals.object_name(md5)}")
    if content is None or dvc_internals.new_md5(content).hexdigest() != md5.removesuffix(".dir"):
        raise dvc_internals.unavailable({file: md5}, {} if content is None else {file: md5}, on_remote=True)
    return content
