"""Data versions. `data.dvc` and DVC's cache are the truth, and `data/` is a copy of the pinned version."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.core.outputs import require_empty
from soyops.core.schema import parse_yaml
from soyops.data.dataset import Dataset
from soyops.data.store import INDEX_FILE, load_dataset
from soyops.versioning import dvc_internals

if TYPE_CHECKING:
    from dvc.repo import Repo

DATA_FOLDER = dvc_internals.DATA_FOLDER
PIN_FILE = "data.dvc"
HISTORY_FILE = "data.history.jsonl"


def scratch_folder(root: Path) -> Path:
    return root / ".dvc" / "tmp" / "soyops"


def init_versioning(root: Path) -> None:
    """Makes a workspace a DVC repository, inside or outside git. Does nothing to one that already is."""
    from dvc.exceptions import InitError
    from dvc.repo import Repo

    if not (root / ".dvc" / "config").exists():
        dvc_internals.silence_dvc()
        root.mkdir(parents=True, exist_ok=True)
        try:
            repo = Repo.init(str(root), subdir=not (root / ".git").exists())
        except InitError:  # no git here, or git ignores this folder
            repo = Repo.init(str(root), no_scm=True)
        with repo, repo.config.edit() as config:
            config["core"].update(analytics=False, check_update=False)
    _ignore_in_git(root / ".dvc", ["/config.local", "/tmp", "/cache"])  # also for a `git init` that comes later
    _ignore_in_git(root, [f"/{DATA_FOLDER}"])
    with locked(root):
        pass


def _ignore_in_git(folder: Path, patterns: list[str]) -> None:
    file = folder / ".gitignore"
    lines = file.read_bytes().splitlines() if file.exists() else []
    if missing := [p.encode() for p in patterns if not {p.encode(), p.encode() + b"/"} & set(lines)]:
        write_atomically(file, b"\n".join([*lines, *missing, b""]))


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """One change at a time. Whoever takes the lock first clears up after a process that was killed."""
    if not (root / ".dvc").is_dir():
        raise InputError(f"{root} has no .dvc folder. Run `soyops init` there.")
    from filelock import FileLock  # it loads asyncio, and reading takes no lock

    scratch = scratch_folder(root)
    scratch.mkdir(parents=True, exist_ok=True)
    with FileLock(scratch / "lock"):
        shutil.rmtree(scratch / "staging", ignore_errors=True)
        if (scratch / "switching").exists():
            match_pin(root)
        yield


@contextmanager
def switching(root: Path) -> Iterator[None]:
    """While the marker exists, data/ may be between two versions, and data.dvc says which one holds."""
    marker = scratch_folder(root) / "switching"
    marker.touch()
    try:
        yield
    except BaseException:
        match_pin(root)
        raise
    marker.unlink(missing_ok=True)


def match_pin(root: Path) -> None:
    """Makes data/ the pinned version, whatever it holds."""
    if (root / PIN_FILE).exists():
        with dvc_internals.open_repo(root) as repo:
            repo.checkout([str((root / PIN_FILE).resolve())], force=True)
    else:
        shutil.rmtree(root / DATA_FOLDER, ignore_errors=True)
    (scratch_folder(root) / "switching").unlink(missing_ok=True)


def read_pin(root: Path) -> str | None:
    file = root / PIN_FILE
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.exists() else None


def require_pin(root: Path) -> str:
    if (pin := read_pin(root)) is None:
        raise InputError(f"{root} has no data yet. Add some with `soyops data add SRC`.")
    return pin


def _pinned_output(pin: str) -> dict[str, Any]:
    try:
        output = parse_yaml(pin, PIN_FILE)["outs"][0]
        if re.fullmatch(r"[0-9a-f]{32}\.dir", output["md5"]):
            return dict(output)
    except InputError, LookupError, TypeError:
        pass
    raise InputError(
        f"{PIN_FILE} does not pin a data set. Restore it from git, or with `soyops data checkout VERSION`."
    )


def pin_hash(pin: str) -> str:
    """DVC's hash of the version, as data.dvc spells it."""
    return str(_pinned_output(pin)["md5"])


def pin_bytes(pin: str) -> int:
    return int(_pinned_output(pin).get("size", 0))


def current_pin(root: Path) -> str:
    """The text of data.dvc, once it is certain that data/ is that version."""
    with locked(root):
        pin = require_pin(root)
        with dvc_internals.open_repo(root) as repo:
            require_unchanged(root, repo)
        return pin


def require_unchanged(root: Path, repo: Repo) -> dvc_internals.Files:
    require_present(root)
    files, version = dvc_internals.files_on_disk(root, repo), pin_hash(require_pin(root))
    if dvc_internals.as_tree(files).oid != version:
        raise InputError(
            f"{root / DATA_FOLDER} no longer matches {PIN_FILE}: one of them was changed by hand or by git. Restore "
            "the pinned version with `soyops data checkout --force`, and make changes with `soyops data add SRC`."
        )
    if not dvc_internals.object_path(repo, version).exists():  # the cache was emptied, or never filled
        dvc_internals.require_cached(repo, files)
        dvc_internals.store_listing(repo, files)
    return files


def require_present(root: Path) -> None:
    if not (root / DATA_FOLDER).exists():
        raise InputError(f"{root / DATA_FOLDER} is missing. Get it with `soyops data checkout` or `soyops data pull`.")


def commit_version(
    root: Path, index: bytes, new_photos: Mapping[str, Path], summary: Mapping[str, Any], removed: Collection[str] = ()
) -> str:
    """Adds and removes photos, by their place in data/, with a new index. Call it under the lock. Returns the pin.

    Everything slow happens beside data/, which then changes by renames alone.
    """
    data, staging, old_pin = root / DATA_FOLDER, scratch_folder(root) / "staging", read_pin(root)
    with dvc_internals.open_repo(root) as repo:
        files = require_unchanged(root, repo) if old_pin else {}
        dvc_internals.require_cached(repo, files)
        staging.mkdir()
        try:
            added = _add_to_cache(repo, index, new_photos, staging)
            for file, md5 in added.items():
                source = staging / md5
                link_or_copy(source, staging / f"{md5}.data", link=file != INDEX_FILE and may_link(source))
            files = {file: md5 for file, md5 in files.items() if file not in removed} | added
            size = sum(dvc_internals.object_path(repo, md5).stat().st_size for md5 in files.values())
            pin = _render_pin(old_pin, dvc_internals.store_listing(repo, files), size, len(files))
            with switching(root):
                for file, md5 in added.items():
                    (data / file).parent.mkdir(parents=True, exist_ok=True)
                    (staging / f"{md5}.data").replace(data / file)
                for file in removed:
                    (data / file).unlink()
                write_atomically(root / PIN_FILE, pin)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    _ignore_in_git(root, [f"/{DATA_FOLDER}"])
    note_in_history(root, summary, pin)
    return pin


def derive_version(
    pin: str, index: bytes, new_photos: Mapping[str, Path], root: Path | None, remote: str | None
) -> str:
    """A version beside the workspace's own, with more photos and another index. It is pushed if a remote is given."""
    with dvc_internals.open_repo(root, remote) as repo, tempfile.TemporaryDirectory() as scratch:
        files = dvc_internals.list_files(repo, pin_hash(pin))
        size = pin_bytes(pin)
        dvc_internals.require_objects(repo, {INDEX_FILE: files[INDEX_FILE]})
        size -= dvc_internals.object_path(repo, files[INDEX_FILE]).stat().st_size
        added = _add_to_cache(repo, index, new_photos, Path(scratch))
        size += sum(dvc_internals.object_path(repo, md5).stat().st_size for md5 in added.values())
        files |= added
        version = dvc_internals.store_listing(repo, files)
        if remote:
            dvc_internals.push_objects(repo, added.values())
            dvc_internals.push_objects(repo, [version])
    return _render_pin(None, version, size, len(files))


def note_in_history(root: Path, summary: Mapping[str, Any], pin: str) -> None:
    """Call it under the lock."""
    history = root / HISTORY_FILE
    entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **summary, "pin": pin}
    write_atomically(history, (history.read_bytes() if history.exists() else b"") + f"{json.dumps(entry)}\n".encode())


def _add_to_cache(repo: Repo, index: bytes, new_photos: Mapping[str, Path], staging: Path) -> dvc_internals.Files:
    """Each is also left in `staging`, under its MD5. The index comes last."""
    added = {}
    for file, source in {**new_photos, INDEX_FILE: None}.items():
        content = source.read_bytes() if source else index
        if source and hashlib.sha256(content).hexdigest() != Path(file).stem:
            raise InputError(f"{source} changed while it was being added. Run the command again.")
        added[file] = md5 = dvc_internals.new_md5(content).hexdigest()
        (staging / md5).write_bytes(content)
    dvc_internals.store_objects(repo, {md5: staging / md5 for md5 in added.values()})
    return added


def _render_pin(old_pin: str | None, version: str, size: int, file_count: int) -> str:
    """What `dvc add data` would write. A description or a remote that users gave the output is kept."""
    output = {"md5": version, "size": size, "nfiles": file_count, "hash": "md5", "path": DATA_FOLDER}
    document = yaml.safe_load(old_pin) if old_pin else {"outs": [{}]}
    document["outs"][0].update(output)
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def restore_version(
    pin: str, destination: Path, *, root: Path | None = None, remote: str | None = None, link: bool = True
) -> None:
    """Lays a version out in an empty folder, from a workspace or from a remote alone. Every file is verified.

    With `link`, photos are hard links into DVC's cache where the file system allows, and must not be written to.
    """
    require_empty(destination)
    if root is None and remote is None:
        raise InputError("Restoring a data version needs a workspace or a DVC remote. Give one.")
    with dvc_internals.open_repo(root, remote) as repo:
        files = dvc_internals.list_files(repo, pin_hash(pin))
        dvc_internals.require_objects(repo, files)
        # The index comes last, so a folder that has it is complete.
        for file in sorted(files, key=lambda file: file == INDEX_FILE):
            source, target = dvc_internals.object_path(repo, files[file]), destination / file
            target.parent.mkdir(parents=True, exist_ok=True)
            if file == INDEX_FILE:
                write_atomically(target, source.read_bytes())
                continue
            link_or_copy(source, target, link=link)


def may_link(cached: Path) -> bool:
    """Whether data/ may share the cache's file: only if this user cannot write to it, as root always can."""
    return os.name != "nt" and not os.access(cached, os.W_OK)


def link_or_copy(source: Path, target: Path, *, link: bool) -> None:
    """On Linux, a copy shares its blocks with the source where the file system can do that."""
    try:
        (os.link if link else shutil.copyfile)(source, target)
    except OSError:  # another file system, or one without links
        shutil.copyfile(source, target)


@contextmanager
def laid_out(pin: str, root: Path | None, remote: str | None) -> Iterator[Dataset]:
    """A version, whose photos last until the block ends."""
    if root:
        scratch_folder(root).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root and scratch_folder(root)) as scratch:
        restore_version(pin, Path(scratch), root=root, remote=remote)
        yield load_dataset(Path(scratch))
