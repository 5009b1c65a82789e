"""Training as a pipeline runs it: recorded in MLflow, and reporting its progress."""

from pathlib import Path

from soyops.data.dataset import Dataset
from soyops.events import announce
from soyops.inference.suppression import SuppressionSettings
from soyops.registry.connection import Connection
from soyops.registry.sources import find_ancestry
from soyops.registry.tracking import Run, training_run
from soyops.reports.contact_sheet import CONTACT_SHEET_FILE, save_contact_sheet
from soyops.training.plan import Plan
from soyops.training.record import Progress
from soyops.training.settings import TrainingSettings
from soyops.training.trainer import train


def train_tracked(
    name: str, dataset: Dataset, plan: Plan, settings: TrainingSettings, suppression: SuppressionSettings, folder: Path
) -> None:
    with training_run(Connection.open(), name) as run:
        train_in_run(run, dataset, plan, settings, suppression, folder)


def train_in_run(
    run: Run, dataset: Dataset, plan: Plan, settings: TrainingSettings, suppression: SuppressionSettings, folder: Path
) -> None:
    def on_progress(progress: Progress) -> None:
        announce("progress", **progress.model_dump())
        run.log_figures(progress.figures, progress.step)

    def on_notice(message: str) -> None:
        announce("notice", message=message)

    run.note_in(folder)
    run.log_settings({"training": settings.model_dump(), **plan.model_dump()})
    save_contact_sheet(dataset, plan, settings.seed, folder / CONTACT_SHEET_FILE)
    record = train(dataset, plan, settings, suppression, folder, find_ancestry(settings), on_progress, on_notice)
    run.log_settings({"steps": record.steps, "best_step": record.best_step, "device": record.device})
