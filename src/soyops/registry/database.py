"""The only SQL on MLflow's own tables, for two things that its client cannot do.

One is to find a model without importing MLflow, which takes longer than detecting. The other is to change the
locations that it has recorded. tests/test_registry.py holds both to the installed MLflow.
"""

import contextlib
import json
import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from soyops.core.files import write_atomically
from soyops.core.names import parse_reference
from soyops.registry import layout

if TYPE_CHECKING:
    from soyops.inference.bundle import Bundle
    from soyops.inference.identity import Identity

_CHAMPION = """SELECT version, value FROM registered_model_aliases JOIN registered_model_tags USING (name)
    WHERE name = ? AND alias = ? AND key = ?"""
_HAS_ALIAS = "SELECT 1 FROM registered_model_aliases WHERE name = ? AND alias = ?"
_VERSION = """SELECT source, key, value FROM model_versions JOIN model_version_tags USING (name, version)
    WHERE name = ? AND version = ? AND current_stage != 'Deleted_Internal'"""
_NAMES = "SELECT DISTINCT name FROM model_versions WHERE current_stage != 'Deleted_Internal'"
_COLUMNS_WITH_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def find_quickly(state: Path, reference: str, field: str | None = None) -> "tuple[Bundle, Identity] | None":
    """None unless the case is plain. The registry itself then decides, or says what is wrong."""
    from urllib.request import url2pathname

    from soyops.inference.bundle import Bundle
    from soyops.registry.version import Version

    name, number = parse_reference(reference)
    is_champion = number is None
    try:
        if recorded_location(state) != state.as_uri():
            return None
        with _reading(state) as database:
            if number is None:
                if not database.execute(_HAS_ALIAS, (name, layout.for_field(layout.CHAMPION, field))).fetchone():
                    field = None
                keys = [layout.for_field(key, field) for key in (layout.CHAMPION, layout.HISTORY_TAG)]
                ((number, history),) = database.execute(_CHAMPION, (name, *keys))
                if json.loads(history)[-1:] != [number]:  # the alias was moved by hand, and is yet to be judged
                    return None
            sources, tags, values = zip(*database.execute(_VERSION, (name, number)), strict=True)
    except (OSError, ValueError, sqlite3.Error):
        return None
    version = Version(name, number, sources[0], run_id="", created_ms=0, tags=dict(zip(tags, values, strict=True)))
    if is_champion and version.is_rejected:
        return None
    folder = Path(url2pathname(urlsplit(version.source).path), layout.BUNDLE_IN_MODEL)
    if folder.is_dir() and (bundle := Bundle.open(folder)).sha256 == version.bundle_hash:
        return bundle, version.identity
    return None


def only_other_model(state: Path, name: str) -> str | None:
    """The registry's one model with versions, if it is not called `name`."""
    with contextlib.suppress(sqlite3.Error), _reading(state) as database:
        names = [found for (found,) in database.execute(_NAMES)]
        return str(names[0]) if len(names) == 1 and names != [name] else None
    return None


def _reading(state: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(f"{(state / layout.DATABASE_FILE).as_uri()}?mode=ro", uri=True))


def follow_move(state: Path) -> None:
    """MLflow records absolute locations, so a moved or copied workspace would lose its models."""
    before, here = recorded_location(state), state.as_uri()
    if before == here:
        return
    if before and (state / layout.DATABASE_FILE).exists():
        with contextlib.closing(sqlite3.connect(state / layout.DATABASE_FILE)) as database, database:
            for table, column in _COLUMNS_WITH_LOCATIONS:
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))
    write_atomically(state / layout.LOCATION_FILE, here)


def recorded_location(state: Path) -> str | None:
    note = state / layout.LOCATION_FILE
    return note.read_text() if note.exists() else None
