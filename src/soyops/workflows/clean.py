"""Freeing a workspace's disk space. Only files on this machine go, and no model version does."""

import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from soyops.core.files import STATE_FOLDER
from soyops.core.text import counted
from soyops.registry.layout import DATA_TAG
from soyops.registry.studies import concluded_trials, forget_trial, trial_size
from soyops.training import checkpoints
from soyops.versioning import disk_space, versions
from soyops.workspace.context import Context

_CHECKPOINT_DAYS = 7


@dataclass(frozen=True)
class Removable:
    kind: str
    what: str
    size: int  # in bytes
    effect: str
    remove: Callable[[], None]


def clean_workspace(context: Context, old_data: bool, confirmed: bool) -> list[Removable]:
    """What goes. Unless it is `confirmed`, nothing does."""
    with context.no_pipeline_running(), versions.locked(context.folder):
        found = [*_saved_steps(context), *_old_checkpoints(context), *_trials(context), *_photos(context, old_data)]
        for item in found if confirmed else ():
            item.remove()
    return found


def _saved_steps(context: Context) -> Iterator[Removable]:
    folder = context.folder / STATE_FOLDER / "pipeline"
    if files := [path.lstat() for path in folder.rglob("*") if path.is_file()]:
        size = sum(file.st_size for file in files if file.st_nlink == 1)  # photos are links into DVC's cache

        def remove() -> None:
            # The index goes first, so that it never names a step that is half gone.
            for part in (*folder.glob("cache*"), folder):
                shutil.rmtree(part)

        yield Removable("steps", "saved pipeline steps", size, "The next run does every step, training too.", remove)


def _old_checkpoints(context: Context) -> Iterator[Removable]:
    trainings: dict[str, list[Path]] = {}
    for path in Path(context.local_store.url, checkpoints.FOLDER).glob("*"):
        trainings.setdefault(path.stem, []).append(path)
    limit = time.time() - _CHECKPOINT_DAYS * 24 * 3600
    if old := [paths for paths in trainings.values() if all(path.stat().st_mtime < limit for path in paths)]:
        what = f"checkpoints of {counted(len(old), 'training')} that stopped over {_CHECKPOINT_DAYS} days ago"
        yield _files("checkpoints", what, "Each would start again.", [path for paths in old for path in paths])


def _trials(context: Context) -> Iterator[Removable]:
    if context.services.mlflow or context.services.storage:
        return
    connection = context.registry.connection
    if runs := concluded_trials(connection):

        def remove() -> None:
            for run_id in runs:
                forget_trial(connection, run_id)

        what, size = f"the files of {counted(len(runs), 'trial')}", sum(trial_size(connection, one) for one in runs)
        yield Removable("trials", what, size, "Their tables and curves stay. A study would train them again.", remove)


def _photos(context: Context, old_data: bool) -> Iterator[Removable]:
    root = context.folder
    if not versions.read_pin(root) or not (root / versions.DATA_FOLDER).exists():
        return
    if copies := disk_space.second_copies(root):
        what, size = f"second copies of {counted(len(copies), 'photo')}", sum(one.stat().st_size for one in copies)
        yield Removable("copies", what, size, "Links take their place.", partial(disk_space.link_copies, root, copies))
    if old_data and (unused := disk_space.unused_photos(root, _data_of_models(context))):
        what = f"{counted(len(unused), 'photo')} that only old data versions have"
        yield _files("old data", what, "Checking those versions out will need a remote.", unused)


def _data_of_models(context: Context) -> set[str]:
    """What each version was trained on, and what it was last judged on."""
    registry = context.registry
    models = [version for name in registry.names() for version in registry.versions(name)]
    judged_on = {verdict.data_hash for one in models if (verdict := one.verdict)}
    return judged_on | {versions.pin_hash(one.data_pin) for one in models if DATA_TAG in one.tags}


def _files(kind: str, what: str, effect: str, paths: list[Path]) -> Removable:
    def remove() -> None:
        for path in paths:
            path.chmod(0o600)  # or Windows would not delete it
            path.unlink()

    return Removable(kind, what, sum(path.stat().st_size for path in paths), effect, remove)
