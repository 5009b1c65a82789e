"""Checking a source of labelled photos, and writing its report."""

import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.data.checking import Check, check_source
from soyops.data.inspection import Inspector
from soyops.data.sources import Reading
from soyops.reports.data_check import DATA_CHECK_REPORT, render_data_check
from soyops.training.plan import estimate_image_size, plan_training
from soyops.workflows.add_data import preview_add, workspace_inspector
from soyops.workspace.context import Context


def check_data(context: Context, source: Path, report: Path | None) -> tuple[Check, Path]:
    """With where the report is. By default that is the workspace's reports, or else the current folder."""
    if not report:
        folder = context.root / "reports" if context.root else Path().absolute()
        if folder.is_relative_to(source.resolve()):  # a source is never written to
            folder = Path(tempfile.mkdtemp(prefix="soyops-"))
        report = folder / "data-check.html"
    DATA_CHECK_REPORT.require_replaceable(report)
    inspector = workspace_inspector(context.root) if context.root else Inspector()
    with check_source(source, context.settings.data, inspector, partial(_training_size, context, inspector)) as check:
        write_atomically(report, render_data_check(check).encode(errors="backslashreplace"))
    return check, report


def _training_size(context: Context, inspector: Inspector, reading: Reading) -> int:
    """A run works it out from the training split of all the workspace's data, so this does too."""
    data, augmentation = context.settings.data, context.settings.augmentation
    if augmentation.image_size:
        return augmentation.image_size
    with suppress(InputError):  # `data add` reports what stands in its way
        added = preview_add(context.root, reading, inspector, data)
        if added.subset("train").box_counts().any():
            return plan_training(added, augmentation).image_size
    return estimate_image_size(reading.dataset(data), augmentation)
