"""Checking a source of labelled photos, and writing its report."""

import tempfile
from functools import partial
from pathlib import Path

from soyops.core.files import write_atomically
from soyops.data.checking import Check, check_source
from soyops.reports.data_check import DATA_CHECK_REPORT, render_data_check
from soyops.training.plan import estimate_image_size
from soyops.workspace.context import Context


def check_data(context: Context, source: Path, report: Path | None) -> tuple[Check, Path]:
    """With where the report is. By default that is the workspace's reports, or else the current folder."""
    if not report:
        folder = context.root / "reports" if context.root else Path().absolute()
        if folder.is_relative_to(source.resolve()):  # a source is never written to
            folder = Path(tempfile.mkdtemp(prefix="soyops-"))
        report = folder / "data-check.html"
    DATA_CHECK_REPORT.require_replaceable(report)
    training_size = partial(estimate_image_size, augmentation=context.settings.augmentation)
    with check_source(source, context.settings.data, training_size) as check:
        write_atomically(report, render_data_check(check).encode(errors="backslashreplace"))
    return check, report
