"""`Workspace.data`: importing, checking, converting and versioning labelled photos."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from soyops.api.base import Commands, PathLike, ReadingOptions, as_list, as_path, data_settings, optional_path
from soyops.api.results.data import (
    Audit,
    Checkout,
    Converted,
    DataChange,
    DataCheck,
    DataDiff,
    DataLog,
    DataOutlined,
    Pushed,
    Suggestions,
)
from soyops.core.errors import InputError
from soyops.core.text import counted, some
from soyops.data.dataset import Dataset
from soyops.data.store import load_dataset
from soyops.sam.weights import DEFAULT_SAM
from soyops.versioning import history, versions
from soyops.workspace.context import Context

if TYPE_CHECKING:
    from soyops.workflows.add_data import AddResult


class DataCommands(Commands):
    """A data version is named by its number or hash in `log`, or by the `NAME:VERSION` of a model trained on it."""

    def add(
        self,
        source: PathLike,
        *,
        group_by: str | None = None,
        restore_old_labels: bool = False,
        **reading: Unpack[ReadingOptions],
    ) -> DataChange:
        """Imports labelled photos, checks them, and makes a new data version."""
        from soyops.workflows.add_data import add_source

        context = self._context(data_settings(reading))
        return _as_change(
            add_source(
                context.folder,
                as_path(source),
                context.settings.data,
                group_by=group_by,
                restore_old_labels=restore_old_labels,
            )
        )

    def remove(self, *photos: str, groups: Sequence[str] = ()) -> DataChange:
        """Makes a new data version without those photos and groups. A name may be a pattern, as in `plot7_*`."""
        from soyops.workflows.add_data import remove_photos

        context = self._context()
        return _as_change(remove_photos(context.folder, photos, as_list(groups), context.settings.data))

    def split(self, *, new: bool = False, group_by: str | None = None) -> DataChange:
        """Applies the classes, groups and split of soyops.yaml to the stored data. `new` splits it afresh."""
        from soyops.workflows.add_data import update_dataset

        context = self._context()
        return _as_change(update_dataset(context.folder, context.settings.data, group_by=group_by, new_split=new))

    def outline(self, *, sam: PathLike = DEFAULT_SAM) -> DataOutlined:
        """Makes a new data version in which SAM has outlined each object that had only a box.

        `sam` is a name on Hugging Face, or a folder.
        """
        from soyops.workflows.outline import outline_dataset

        done = outline_dataset(self._context(), os.fspath(sam), self._notify)
        return DataOutlined(**dict(_as_change(done.change)), outlined=done.outlined, left=done.left)

    def check(
        self,
        source: PathLike,
        *,
        group_by: str | None = None,
        image_size: int | None = None,
        report: PathLike | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> DataCheck:
        """Reports what is in a source and what is wrong with it, and adds nothing."""
        from soyops.data.problems import list_problems
        from soyops.workflows.check_data import check_data

        context = self._context(data_settings(reading, group_by) | {"augmentation.image_size": image_size})
        check, page = check_data(context, as_path(source), optional_path(report))
        if check.problems:
            self._notify(f"{source} has {counted(len(check.problems), 'problem')}:\n{list_problems(check.problems)}")
        skips = context.settings.data.skip_bad
        is_usable = all(skips and problem.kind != "failed expectation" for problem in check.problems)
        leak_lines = list(map(str, check.leaks))
        return DataCheck(
            **check.summary(), report=page, source=Path(source), is_usable=is_usable, leak_lines=leak_lines
        )

    def convert(
        self,
        source: PathLike,
        destination: PathLike,
        *,
        to: Literal["coco", "yolo", "voc", "label-studio"],
        group_by: str | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Converted:
        """Writes a source's photos and labels in another format, into a new or empty folder."""
        from soyops.data.conversion import convert

        settings = self._context(data_settings(reading, group_by)).settings.data
        dataset, messages = convert(as_path(source), as_path(destination), to, settings)
        photos, boxes = len(dataset.photos), int(dataset.box_counts().sum())
        messages.append(f"Wrote {counted(photos, 'photo')} and {counted(boxes, 'box')} to {destination}.")
        return Converted(images=photos, boxes=boxes, classes=list(dataset.classes), messages=messages)

    def audit(
        self,
        source: PathLike | None = None,
        *,
        model: PathLike | None = None,
        group_by: str | None = None,
        top: int = 50,
        classes: Sequence[str] = (),
        review: bool = False,
        sam: PathLike = DEFAULT_SAM,
        host: str = "127.0.0.1",
        port: int = 3000,
        **reading: Unpack[ReadingOptions],
    ) -> Audit:
        """Ranks likely mistakes in a source's labels or, by default, in the workspace's.

        `classes` keeps those that concern these classes. `review` opens them on the labelling page, as `label` does.
        """
        from soyops.data.sources import read_dataset
        from soyops.evaluation.audit import audit_labels
        from soyops.inference.detector import Detector

        if review and source:
            raise InputError(
                "--review corrects the workspace's data. Add SRC with `soyops data add SRC`, then leave it out here."
            )
        context, wanted = self._context(data_settings(reading, group_by)), set(as_list(classes))
        if review:
            versions.current_pin(context.folder)  # or the corrections could not be saved
        dataset = read_dataset(as_path(source), context.settings.data) if source else self.load()
        if unknown := sorted(wanted - set(dataset.classes)):
            raise InputError(f"There is no class called {some(unknown)}. The classes are {some(dataset.classes, 20)}.")
        bundle, identity = context.open_model(model or self._own_model(context))
        self._notify(f"Running the model on {counted(len(dataset.photos), 'photo')}.")
        suspects = audit_labels(dataset, Detector(bundle, identity=identity, parallel=True))
        suspects = [one for one in suspects if not wanted or wanted & {one.label, one.suggested_label}][:top]
        if review and suspects:
            from soyops.api.labelling import label_and_save
            from soyops.workflows.correct import open_suspects

            label_and_save(context, open_suspects(context, dataset, suspects), host, port, os.fspath(sam), self._notify)
        return Audit(suspects=list(map(asdict, suspects)), was_reviewed=review)

    def suggest(self, folder: PathLike, *, model: PathLike | None = None, top: int = 20) -> Suggestions:
        """Ranks unlabelled photos by what they would add for a model's failing classes. `label` takes that order."""
        from soyops.workflows.suggest import suggest_photos

        found = suggest_photos(self._context(), as_path(folder), model)
        for fault in found.unreadable:
            self._notify(f"Passed over {fault}")
        photos, ranked = list(map(asdict, found.photos[:top])), len(found.photos)
        return Suggestions(
            model=found.model, classes=found.classes, ranked=ranked, photos=photos, folder=as_path(folder)
        )

    def load(self) -> Dataset:
        """The current version's photos, boxes, groups and split."""
        versions.require_pin(root := self._context().folder)
        return load_dataset(root / versions.DATA_FOLDER)

    def log(self) -> DataLog:
        """Lists the data versions, newest first."""
        root = self._context().folder
        current = versions.pin_hash(pin) if (pin := versions.read_pin(root)) else None
        return DataLog(versions=[one | {"current": one["hash"] == current} for one in history.read_history(root)[::-1]])

    def diff(self, old: str | int | None = None, new: str | int | None = None) -> DataDiff:
        """Compares two data versions. By default they are the current one and the one before it."""
        context = self._context()
        new_pin = _pin(context, new)
        old_pin = _pin(context, old) if old else history.previous_pin(context.folder, new_pin)
        before, after = (
            history.read_version(context.folder, pin, context.services.data_remote) if pin else Dataset((), ())
            for pin in (old_pin, new_pin)
        )
        return DataDiff(**asdict(history.compare(before, after)))

    def checkout(
        self,
        version: str | int | None = None,
        *,
        to: PathLike | None = None,
        remote: str | None = None,
        force: bool = False,
    ) -> Checkout:
        """Makes data/ that version or, with `to`, lays it out there. `force` discards changes made to data/ by hand."""
        context = self._context()
        root, pin, remote = context.folder, _pin(context, version), remote or context.services.data_remote
        if to:
            versions.restore_version(pin, folder := as_path(to), root=root, remote=remote, link=False)
        else:
            history.check_out(root, pin, remote=remote, force=force)
            folder = root / versions.DATA_FOLDER
        version = versions.pin_hash(pin)
        return Checkout(version=version, folder=folder, message=f"{folder} is version {version[:8]}.")

    def pull(self, *, remote: str | None = None, force: bool = False) -> Checkout:
        """Fetches the version in data.dvc from a DVC remote, verifies it, and makes it data/."""
        return self.checkout(remote=remote, force=force)

    def push(self, *, remote: str | None = None) -> Pushed:
        """Sends every data version to a DVC remote."""
        context = self._context()
        count, files = history.push(context.folder, remote or context.services.data_remote)
        message = f"Sent {counted(files, 'file')}. The remote has {counted(count, 'version')} of this workspace."
        return Pushed(versions=count, files=files, message=message)


def _pin(context: Context, version: str | int | None) -> str:
    if ":" in str(version):
        return context.registry.resolve(str(version)).data_pin
    return history.find_pin(context.folder, None if version is None else str(version))


def _as_change(result: AddResult) -> DataChange:
    return DataChange(
        changed=result.changed,
        version=versions.pin_hash(result.pin),
        added=result.added,
        corrected=result.corrected,
        removed=result.removed,
        images=len(result.dataset.photos),
        boxes=int(result.dataset.box_counts().sum()),
        classes=list(result.dataset.classes),
        messages=result.messages,
    )
