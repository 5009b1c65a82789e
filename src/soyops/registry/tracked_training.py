"""Training as a pipeline runs it: recorded in MLflow, reporting its progress, and going on after a stop."""

import sys
from pathlib import Path

from soyops.data.dataset import Dataset
from soyops.data.store import load_dataset
from soyops.errors import InputError
from soyops.events import announce, failure_announced, notice
from soyops.inference.suppression import SuppressionSettings
from soyops.registry.connection import Connection
from soyops.registry.jobs import TrainingJob, note_saves, open_saves
from soyops.registry.sources import find_ancestry
from soyops.registry.tracking import Run, RunWriter
from soyops.reports.contact_sheet import CONTACT_SHEET_FILE, save_contact_sheet
from soyops.training.ancestry import Ancestry
from soyops.training.hardware import choose_device
from soyops.training.plan import Plan
from soyops.training.record import Progress
from soyops.training.saves import Saves
from soyops.training.settings import TrainingSettings
from soyops.training.team import ALONE, Team, joined_team
from soyops.training.trainer import train
from soyops.workspace import local_store


def train_tracked(job: TrainingJob) -> None:
    """In each process of a team, or alone."""
    dataset, ancestry = load_dataset(job.data), find_ancestry(job.settings)
    key, parts = job.key(ancestry), (dataset, job.plan, job.settings, job.suppression, job.folder)
    with joined_team(choose_device(job.settings)) as team:
        if len(set(team.everyones(key))) > 1:
            raise InputError("The machines differ in their data, settings or SoyOps. Give them all the same.")
        if not team.leads:
            train(*parts, ancestry, team=team)
            return
        with local_store().lock(f"training-{key[:2]}"):  # the same job, started twice, trains once
            saves = open_saves(key)
            run = Run.open(Connection.open(), job.name, saves.read("run").decode())
            saves.write(0, run.id.encode(), "run")
            saves.flush()
            run.set_status("RUNNING")
            note_saves(job.folder, key)
            train_in_run(run, *parts, ancestry, saves=saves, team=team, ends_run=True)


def train_in_run(
    run: Run,
    dataset: Dataset,
    plan: Plan,
    settings: TrainingSettings,
    suppression: SuppressionSettings,
    folder: Path,
    ancestry: Ancestry,
    *,
    saves: Saves | None = None,
    team: Team = ALONE,
    ends_run: bool = False,
) -> None:
    def on_progress(progress: Progress) -> None:
        writer.history.append(progress)
        announce("progress", **progress.model_dump())

    def last_words() -> None:
        if record:
            run.complete(record)
        if ends_run:
            run.set_status("FINISHED" if record else "FAILED")

    run.note_in(folder)
    run.log_settings({"training": settings.model_dump(), **plan.model_dump()})
    save_contact_sheet(dataset, plan, settings.seed, folder / CONTACT_SHEET_FILE)
    record, writer = None, RunWriter(run, notice)
    try:
        record = train(dataset, plan, settings, suppression, folder, ancestry, on_progress, notice, saves, team)
    finally:
        writer.close(last_words)


if __name__ == "__main__":
    with failure_announced():
        train_tracked(TrainingJob.model_validate_json(Path(sys.argv[1]).read_bytes()))
