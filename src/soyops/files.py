"""Atomic writes and content hashes."""

import hashlib
import os
import uuid
from pathlib import Path

STATE_VARIABLE = "SOYOPS_STATE"


def write_atomically(path: Path, content: str | bytes, *, durable: bool = False) -> None:
    """Readers see the old file or the new one, never a part. With `durable`, also after a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def user_cache() -> Path:
    """For what has no workspace to live in."""
    return Path(os.environ.get(STATE_VARIABLE) or Path.home() / ".cache" / "soyops")
