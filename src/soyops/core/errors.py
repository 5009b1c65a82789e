"""Failures that users read as one plain message, and the exit code of each."""

import errno
import importlib
import os
from collections.abc import Collection, Iterable
from types import ModuleType

from soyops.core.credentials import without_secrets

_READ_ONLY = "Get permission to use it, or work in a copy of your own."
_PATH_REMEDIES = {
    **dict.fromkeys((errno.ENOENT, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG), "Check the path."),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), _READ_ONLY),
    errno.ELOOP: "It leads through a link that points back to itself. Fix the link.",
}


class SoyOpsError(Exception):
    """A failure with a known cause."""

    exit_code = 1


class InputError(SoyOpsError):
    """Something that the user can fix. The message gives the file, the cause and the remedy."""

    exit_code = 2


class GateError(SoyOpsError):
    """The gate said no."""

    exit_code = 3


class Stopped(SoyOpsError):
    def __init__(self) -> None:
        super().__init__("Stopped. The same command goes on from where it was.")


def explain(error: BaseException) -> tuple[str, int]:
    """The message and the exit code."""
    message, exit_code = f"{type(error).__name__}: {error}", 1
    if _is_full_disk(error):
        message = "The disk is full. Make room, and run the same command again."
    elif isinstance(error, SoyOpsError):
        message, exit_code = str(error), error.exit_code
    elif isinstance(error, OSError) and error.filename and error.errno in _PATH_REMEDIES:
        message, exit_code = f"{error.filename}: {error.strerror}. {_PATH_REMEDIES[error.errno]}", 2
    elif any(sign in str(error) for sign in (os.strerror(errno.EROFS), "readonly database")):
        message, exit_code = f"The workspace is read-only. {_READ_ONLY}", 2
    elif type(error).__module__.startswith("mlflow"):
        message = f"MLflow failed, and `soyops doctor` says what to fix. Finished steps are kept. {str(error)[:300]}"
    return without_secrets(message), exit_code


def _is_full_disk(error: BaseException) -> bool:
    """By its words, since DVC, SQLite and `copytree` each wrap the error in their own."""
    signs = (*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "database or disk is full")
    return any(sign in str(error) for sign in signs)


def require_known_options(given: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"There is no option called {unknown[0][:100]}. The options are {', '.join(known)}.")


def optional_library(name: str) -> ModuleType:
    """For one that a field terminal's install, or every install, leaves out."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise SoyOpsError(f"This needs {error.name}. Run `python -m pip install {name}`.") from None
