"""The one way to list a user's files, safe reads, atomic writes and content hashes."""

import errno
import hashlib
import os
import stat
import uuid
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from soyops.core.errors import InputError

STATE_FOLDER = ".soyops"
STATE_VARIABLE = "SOYOPS_STATE"
PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif"}
)
_LITTER = frozenset({"__macosx", "$recycle.bin", "system volume information", "@eadir", "__pycache__", "lost+found"})


def expand_home(path: str | os.PathLike[str]) -> str:
    return os.path.expanduser(path)  # noqa: PTH111  (Path's own raises on a file called ~draft.jpg)


def is_litter(name: str) -> bool:
    """Hidden, or left behind by an operating system."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def list_files(root: Path, skip_folders_with: str | None = None, litter: list[str] | None = None) -> list[str]:
    """Everything below `root` that is not a folder or litter, as sorted relative paths with forward slashes.

    Links to folders are followed, and each folder is listed once, under its own name if it has one below `root`.
    Nothing is opened. Broken links and pipes are listed too, so that whoever wants one can say what is wrong with it.
    The paths of what was skipped as litter are added to `litter`.
    """
    files: list[str] = []
    seen: set[str] = set()
    top = os.path.realpath(root)
    folders = deque([(os.fspath(root), top, "")])  # links join at the far end, so that they come last
    while folders:
        folder, real, prefix = folders.popleft()
        if real in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(f"{folder} cannot be listed ({error.strerror}). Check its permissions.") from None
        if prefix and any(entry.name == skip_folders_with for entry in entries):
            continue
        for entry in entries:
            if is_litter(entry.name):
                if litter is not None:
                    litter.append(prefix + entry.name)
            elif entry.is_dir(follow_symlinks=False):
                folders.appendleft((entry.path, str(Path(real, entry.name)), f"{prefix}{entry.name}/"))
            elif entry.is_symlink() and Path(entry.path).is_dir():
                target = os.path.realpath(entry.path)
                # A link back up would bring in the folders beside the one that was asked for.
                if not any(Path(inner).is_relative_to(target) for inner in (top, real)):
                    folders.append((entry.path, target, f"{prefix}{entry.name}/"))
            else:
                files.append(prefix + entry.name)
    return sorted(files)


def why_not_a_file(path: str | os.PathLike[str]) -> str | None:
    """The cause and the remedy, to follow the name. Opening a named pipe or a device could wait for ever."""
    try:
        mode = os.stat(path).st_mode  # noqa: PTH116  (pathlib doubles the cost of a small file)
    except OSError as error:
        if error.errno == errno.ELOOP:
            return "leads through a link that points back to itself. Fix or remove the link."
        if error.errno != errno.ENOENT:
            return f"cannot be read ({error.strerror}). Check the path and its permissions."
        if Path(path).is_symlink():
            return f"is a link to {Path(path).readlink()}, which does not exist. Fix or remove the link."
        return "does not exist. Check the path."
    if stat.S_ISDIR(mode):
        return "is a folder. Give a file."
    return None if stat.S_ISREG(mode) else "is a named pipe or a device. Save its content as an ordinary file."


def require_file(path: str | os.PathLike[str]) -> None:
    if fault := why_not_a_file(path):
        raise InputError(f"{os.fspath(path)} {fault}")


def file_stamp(path: str | os.PathLike[str]) -> str:
    """It changes whenever the file does. It is empty for a file that cannot be reached."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def write_atomically(path: Path, content: str | bytes | Iterable[bytes], *, durable: bool = False) -> None:
    """Readers see the old file or the new one, never a part. With `durable`, also after a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    content = content.encode() if isinstance(content, str) else content
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def name_within(folder: Path, path: Path) -> str:
    """Beginning with the folder's own name."""
    return path.absolute().relative_to(folder.absolute().parent).as_posix()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def user_cache() -> Path:
    """For what has no workspace to live in."""
    return Path(os.environ.get(STATE_VARIABLE) or Path.home() / ".cache" / "soyops")
