"""What the parts of `Workspace` share."""

import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from soyops.api.advice import add_python_advice
from soyops.api.arguments import checked
from soyops.core.errors import InputError, SoyOpsError, explain
from soyops.core.files import expand_home
from soyops.core.names import check_field_name
from soyops.core.text import harmless
from soyops.data import BoxFormat, FormatName
from soyops.workspace.context import Context

if TYPE_CHECKING:
    from soyops.inference.bundle import Precision
    from soyops.inference.runtimes import Engine

PathLike = str | os.PathLike[str]


class ReadingOptions(TypedDict, total=False):
    """How a source of labels is read. Each is the setting of its name under `data`."""

    skip_bad: bool
    unlabelled: Literal["skip", "background"]
    empty: Literal["skip", "background"]
    exif_frame: Literal["shown", "stored"]
    format: FormatName
    box_format: BoxFormat
    mm_per_pixel: float
    labels: PathLike
    class_column: str
    labelled_area: PathLike


class DetectionOptions(TypedDict, total=False):
    """Those of a detector's call."""

    min_score: float | None
    ground_width: float | None
    mm_per_pixel: float | None
    marker: bool
    tile: bool
    tile_size: int | None
    intervals: bool
    outlines: bool


class RuntimeOptions(TypedDict, total=False):
    """How a detector runs."""

    engine: "Engine | None"
    precision: "Precision | None"
    parallel: bool


@contextmanager
def explained() -> Iterator[None]:
    """What a command calls bad input, such as a read-only folder, is an InputError in Python too."""
    try:
        yield
    except Exception as error:
        add_python_advice(error)
        message, exit_code = explain(error)
        if isinstance(error, SoyOpsError) or exit_code != InputError.exit_code:
            raise
        raise InputError(message) from error


class Commands:
    """Every call reads soyops.yaml afresh, so an edit takes effect at once."""

    def __init_subclass__(cls) -> None:
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                setattr(cls, name, explained()(checked(method)))

    def __init__(self, root: Path | None, quiet: bool = False) -> None:
        self._root, self._quiet = root, quiet

    def _context(self, changes: dict[str, Any] | None = None) -> Context:
        return Context.open(self._root).changed(given(changes or {}))

    def _own_model(self, context: Context) -> str:
        """The one that is meant when none is named."""
        return self._former_name(context) or context.model_name

    def _former_name(self, context: Context) -> str | None:
        if former := context.former_name:
            name = context.model_name
            self._notify(
                f"Using {former}, since {name} has no versions. `soyops models rename {former}` makes it {name}."
            )
        return former

    def _notify(self, message: str) -> None:
        if not self._quiet:
            print(harmless(message), file=sys.stderr, flush=True)


def as_path(path: PathLike) -> Path:
    return Path(expand_home(path))


def as_place(path: PathLike) -> str:
    """A path, or a place in S3."""
    return path.rstrip("/") if isinstance(path, str) and path.startswith("s3://") else as_path(path).as_posix()


def as_list(names: Iterable[str]) -> list[str]:
    """One name is not a list of its letters."""
    return [names] if isinstance(names, str) else list(names)


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else as_path(path)


def optional_field(field: str | None) -> str | None:
    return None if field is None else check_field_name(field)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """An option that was left out changes nothing."""
    return {key: value for key, value in options.items() if value is not None}


def data_settings(reading: ReadingOptions, group_by: str | None = None) -> dict[str, Any]:
    paths = {"labels": reading.get("labels"), "labelled_area": reading.get("labelled_area")}
    layers = {key: expand_home(path) for key, path in paths.items() if path}
    return {f"data.{key}": value for key, value in {**reading, **layers, "group_by": group_by}.items()}
