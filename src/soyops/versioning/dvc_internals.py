"""A data version's files in DVC's cache and on its remotes. DVC is imported only when one is touched.

This is all that SoyOps uses of DVC below its commands, which hash a whole folder for every change and cannot make a
version beside the workspace's own. pyproject.toml bounds dvc and dvc-data, and a contract test covers this module.
"""

import hashlib
import json
import logging
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soyops.core.credentials import without_secrets
from soyops.core.errors import InputError, SoyOpsError
from soyops.core.files import write_atomically
from soyops.core.text import counted, some

if TYPE_CHECKING:
    from dvc.repo import Repo
    from dvc_data.hashfile.tree import Tree

DATA_FOLDER = "data"
Files = dict[str, str]  # a path inside data/ → the MD5 that DVC knows it by
REMOTE_FOLDER = "files/md5"
_GIVEN_REMOTE = "soyops-given"
_SAFE_FILE = re.compile(r"(?:\w[\w.-]*/)*\w[\w.-]*")


@contextmanager
def open_repo(root: Path | None, remote: str | None = None) -> Iterator[Repo]:
    """A workspace's DVC repository or, with no root, an empty one. `remote` is a name or a URL."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    silence_dvc()
    with tempfile.TemporaryDirectory(prefix="soyops-") as scratch:
        config: dict[str, Any] = {"core": {}}
        if root is None:
            Path(scratch, ".dvc").mkdir()
            config["core"] = {"no_scm": True, "site_cache_dir": scratch}
        elif not (root / ".dvc").is_dir():
            raise InputError(f"{root} has no .dvc folder. Run `soyops init` there.")
        elif not any((folder / ".git").exists() for folder in (root.resolve(), *root.resolve().parents)):
            config["core"]["no_scm"] = True  # copied out of its git checkout
        if remote and (root is None or re.search(r"[/\\:]", remote)):
            url = remote if "://" in remote else str(Path(remote).resolve())
            config["remote"], remote = {_GIVEN_REMOTE: {"url": url}}, _GIVEN_REMOTE
        if remote:
            config["core"]["remote"] = remote
        try:
            with Repo(str(root or scratch), config=config) as repo:
                yield repo
        except DvcException as error:
            raise SoyOpsError(f"DVC failed: {without_secrets(str(error))}") from None


def silence_dvc() -> None:
    """It logs to stdout, which may be carrying JSON. Call this after importing it."""
    for name in ("dvc", "dvc_data", "dvc_objects"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def object_path(repo: Repo, md5: str) -> Path:
    return Path(repo.cache.local.oid_to_path(md5))


def object_name(md5: str) -> str:
    """Below a remote's `REMOTE_FOLDER`."""
    return f"{md5[:2]}/{md5[2:]}"


def has_remote(repo: Repo) -> bool:
    return bool(repo.config["core"].get("remote"))


def list_files(repo: Repo, version: str) -> Files:
    """A version's files. Its listing is fetched if the cache lacks it."""
    require_objects(repo, {"the list of files": version})
    return parse_listing(object_path(repo, version).read_bytes(), version)


def parse_listing(listing: bytes, version: str) -> Files:
    files = {entry["relpath"]: entry["md5"] for entry in json.loads(listing)}
    for file, md5 in files.items():
        if not _SAFE_FILE.fullmatch(file) or not re.fullmatch("[0-9a-f]{32}", md5):
            raise InputError(f"Data version {version[:8]} lists {file}, so SoyOps did not make it. Use another.")
    return files


def store_objects(repo: Repo, paths: dict[str, Path]) -> None:
    """Puts scratch files, keyed by their MD5, into the cache."""
    cache = repo.cache.local
    # A link would make the scratch file read-only too, and Windows cannot delete such files.
    cache.add([str(path) for path in paths.values()], cache.fs, list(paths), hardlink=os.name != "nt")


def as_tree(files: Files) -> Tree:
    """DVC's listing of a folder. Its `oid` is the version's hash."""
    from dvc_data.hashfile.tree import Tree

    tree = Tree.from_list([{"relpath": file, "md5": md5} for file, md5 in files.items()])
    tree.digest()
    return tree


def store_listing(repo: Repo, files: Files) -> str:
    """Makes a version of files that are in the cache, and returns its hash."""
    from dvc_data.hashfile.db import add_update_tree

    return str(add_update_tree(repo.cache.local, as_tree(files)).oid)


def require_objects(repo: Repo, files: Files) -> None:
    """Makes sure that the cache holds each file with the right content, fetching from the remote where it must."""
    wanted = unsound_objects(repo, files)
    wanted = {file: md5 for file, md5 in wanted.items() if not _refill(repo, file, md5)}
    if wanted and has_remote(repo):
        for md5 in wanted.values():
            object_path(repo, md5).unlink(missing_ok=True)
        _transfer(repo, "pull", wanted.values())
        wanted = unsound_objects(repo, wanted)
    if not wanted:
        return
    corrupt = {file: md5 for file, md5 in wanted.items() if object_path(repo, md5).exists()}
    if has_remote(repo):
        for md5 in corrupt.values():  # or plain DVC would take them for sound
            object_path(repo, md5).unlink(missing_ok=True)
    raise unavailable(wanted, corrupt, has_remote(repo))


def unavailable(wanted: Files, corrupt: Files, on_remote: bool) -> InputError:
    if on_remote:
        objects = some(f"{REMOTE_FOLDER}/{object_name(md5)}" for md5 in corrupt.values())
        first = f"Delete {objects} there, then run" if corrupt else "Run"
        place, remedy = "on the remote", f"{first} `soyops data push` from a workspace that has this version."
    else:
        place, remedy = "in DVC's cache", "Pull it from a remote with `soyops data pull --remote URL`."
    state = "corrupt (the content does not match its hash)" if corrupt else "missing"
    names = list(corrupt or wanted)
    return InputError(f"The data version has {counted(len(names), 'file')} {state} {place}: {some(names)}. {remedy}")


def _refill(repo: Repo, file: str, md5: str) -> bool:
    """Repairs the cache from the workspace's own copy, if that is sound."""
    copy = Path(repo.root_dir, DATA_FOLDER, file)
    if not copy.is_file() or new_md5(content := copy.read_bytes()).hexdigest() != md5:
        return False
    object_path(repo, md5).unlink(missing_ok=True)
    write_atomically(object_path(repo, md5), content)
    repo.cache.local.protect(str(object_path(repo, md5)))
    return True


def require_cached(repo: Repo, files: Files) -> None:
    """As `require_objects`, but trusts what the cache has, and so reads nothing."""
    require_objects(repo, {file: md5 for file, md5 in files.items() if not object_path(repo, md5).exists()})


def unsound_objects(repo: Repo, files: Files) -> Files:
    """DVC trusts whatever is in its cache, and by default whatever a remote sends. This reads the bytes."""

    def is_sound(md5: str) -> bool:
        try:
            with object_path(repo, md5).open("rb") as stream:
                return hashlib.file_digest(stream, new_md5).hexdigest() == md5.removesuffix(".dir")
        except FileNotFoundError:
            return False

    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(is_sound, files.values()))
    return {file: md5 for (file, md5), sound in zip(files.items(), verdicts, strict=True) if not sound}


def new_md5(content: bytes = b"") -> hashlib._Hash:
    return hashlib.md5(content, usedforsecurity=False)


def push_objects(repo: Repo, md5s: Iterable[str]) -> int:
    result = _transfer(repo, "push", md5s)
    if result.failed:
        raise SoyOpsError(f"{counted(len(result.failed), 'file')} could not be pushed. Check the remote and try again.")
    return len(result.transferred)


def _transfer(repo: Repo, direction: str, md5s: Iterable[str]) -> Any:
    from dvc_data.hashfile.hash_info import HashInfo
    from dvc_data.hashfile.transfer import transfer

    try:
        remote, cache = repo.cloud.get_remote_odb(), repo.cache.local
        if direction == "push":
            return transfer(cache, remote, {HashInfo("md5", md5) for md5 in md5s})
        found = list(remote.list_oids_exists(set(md5s)))
        paths = [remote.oid_to_path(md5) for md5 in found]
        return cache.add(paths, remote.fs, found, verify=False)  # the caller verifies, and names what is corrupt
    except Exception as error:  # each kind of remote has its own errors
        cause = without_secrets(str(error))
        raise SoyOpsError(f"The {direction} failed ({cause}). Check the remote's address and credentials.") from None


def files_on_disk(root: Path, repo: Repo) -> Files:
    """What data/ holds now. DVC reads only the files whose size or time has changed."""
    from dvc_data.hashfile.build import build

    cache = repo.cache.local
    tree: Any = build(cache, str((root / DATA_FOLDER).resolve()), cache.fs, "md5", dry_run=True)[2]
    # Finder and Explorer drop these wherever they look.
    return {"/".join(key): info.value for key, _, info in tree if key[-1] not in (".DS_Store", "Thumbs.db")}


def remote_has(repo: Repo, version: str) -> bool:
    return bool(repo.cloud.get_remote_odb().exists(version))
