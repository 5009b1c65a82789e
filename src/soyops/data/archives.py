"""Unpacking a zip within limits."""

import shutil
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from soyops.core.errors import InputError

MAX_UNPACKED_BYTES = 200 << 30
MAX_MEMBERS = 2_000_000
# Photos barely compress and labels about tenfold. Past a gigabyte, a hundredfold is no data set.
_MAX_RATIO, _RATIO_APPLIES_FROM = 100, 1 << 30


def unpack(archive_path: Path, destination: Path) -> None:
    try:
        # macOS and Linux write UTF-8 names without setting the flag that says so.
        with zipfile.ZipFile(archive_path, metadata_encoding="utf-8") as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
            _require_within_limits(archive_path, members, shutil.disk_usage(destination).free)
            targets = [destination.joinpath(*_safe_parts(archive_path, member.filename)) for member in members]
            for member, target in zip(members, targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, target.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)  # zipfile stops at the declared size
    except UnicodeDecodeError:
        raise InputError(f"{archive_path} has file names that are not UTF-8. Unpack it and give the folder.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise InputError(
            f"{archive_path} cannot be unpacked ({error}). Download it again, or unpack it and give the folder."
        ) from None


def _require_within_limits(archive_path: Path, members: list[zipfile.ZipInfo], free_bytes: int) -> None:
    size = sum(member.file_size for member in members)
    if len(members) > MAX_MEMBERS:
        cause = f"holds {len(members):,} files, and the limit is {MAX_MEMBERS:,}"
    elif size > MAX_UNPACKED_BYTES:
        cause = f"unpacks to {size / 2**30:,.0f} GB, and the limit is {MAX_UNPACKED_BYTES >> 30} GB"
    elif size > max(_RATIO_APPLIES_FROM, _MAX_RATIO * archive_path.stat().st_size):
        cause = f"unpacks to {size / 2**30:,.1f} GB, over the limit of {_MAX_RATIO} times its own size"
    elif size > free_bytes:
        cause = f"unpacks to {size / 2**30:,.1f} GB, and the temporary folder has {free_bytes / 2**30:,.1f} GB free"
    else:
        return
    raise InputError(f"{archive_path} {cause}. If you trust it, unpack it yourself and give the folder.")


def _safe_parts(archive_path: Path, name: str) -> tuple[str, ...]:
    path = PureWindowsPath(name)  # takes both kinds of slash
    if path.anchor or ".." in path.parts or any(PureWindowsPath(part).drive for part in path.parts):
        raise InputError(f"{archive_path} holds {name}, a path outside the zip. Zip the data set's folder again.")
    return path.parts
