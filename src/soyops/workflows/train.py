"""Training as a pipeline runs it: in one process or several, recorded in MLflow, and going on after a stop."""

import contextlib
import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from soyops.config import Frozen
from soyops.data.dataset import Dataset
from soyops.data.store import INDEX_FILE, load_dataset
from soyops.errors import InputError, SoyOpsError
from soyops.events import announce, failure_announced, notice
from soyops.files import file_sha256, write_atomically
from soyops.inference.suppression import SuppressionSettings
from soyops.provenance import code_version
from soyops.registry.connection import Connection
from soyops.registry.sources import find_ancestry
from soyops.registry.tracking import Run, RunWriter
from soyops.signals import on_stop
from soyops.storage.store import store_at
from soyops.training.ancestry import Ancestry
from soyops.training.plan import Plan
from soyops.training.pretrained import find_backbone_weights
from soyops.training.record import Progress
from soyops.training.saves import Saves
from soyops.training.settings import TrainingSettings
from soyops.workspace import find_services, local_store

if TYPE_CHECKING:  # torch is loaded only by the functions that train
    from soyops.training.team import Team

_SAVES_FILE = "saves"
_NOT_IN_KEY = {"processes", "checkpoint_seconds", "backbone_weights", "init_from", "teacher"}


class TrainingJob(Frozen):
    name: str
    data: Path
    plan: Plan
    settings: TrainingSettings
    suppression: SuppressionSettings
    folder: Path  # for the result
    root: Path | None  # of the workspace; a pod has none

    def key(self, ancestry: Ancestry) -> str:
        """By content, so it is the same on every machine."""
        weights = find_backbone_weights(self.settings)
        parts = [
            self.model_dump_json(exclude={"data": True, "folder": True, "root": True, "settings": _NOT_IN_KEY}),
            file_sha256(self.data / INDEX_FILE),
            file_sha256(weights) if weights else self.settings.backbone_weights,
            *(bundle.sha256 if bundle else "" for bundle in (ancestry.parent, ancestry.teacher)),
            code_version(),
        ]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]


def run_job(job: TrainingJob) -> None:
    if job.settings.processes == 1:
        return train_tracked(job)
    with tempfile.TemporaryDirectory() as scratch:
        write_atomically(file := Path(scratch, "job.json"), job.model_dump_json())
        python = [sys.executable, "-P", "-m"]
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        torchrun = [*python, "torch.distributed.run", *meeting, f"--nproc-per-node={job.settings.processes}"]
        command = [*torchrun, "--no-python", *python, "soyops.workflows.train", str(file)]
        with subprocess.Popen(command) as process, on_stop(process.terminate):
            if process.wait():
                raise SoyOpsError("One of the training processes ended. The same command goes on from a checkpoint.")


def _open_saves(key: str, root: Path | None) -> Saves:
    storage = find_services(root).storage
    return Saves(key, local_store(root), store_at(storage) if storage else None, notice)


def delete_saves(checkpoint: Path, root: Path | None) -> None:
    """Once the model is registered."""
    with contextlib.suppress(OSError):
        _open_saves((checkpoint / _SAVES_FILE).read_text(), root).delete()


def train_tracked(job: TrainingJob) -> None:
    """In each process of a team, or alone."""
    from soyops.training.hardware import choose_device
    from soyops.training.team import joined_team
    from soyops.training.trainer import train

    dataset, ancestry = load_dataset(job.data), find_ancestry(job.settings, job.root)
    key, parts = job.key(ancestry), (dataset, job.plan, job.settings, job.suppression, job.folder)
    with joined_team(choose_device(job.settings)) as team:
        if len(set(team.everyones(key))) > 1:
            raise InputError("The machines differ in their data, settings or SoyOps. Give them all the same.")
        if not team.leads:
            train(*parts, ancestry, team=team)
            return
        with local_store(job.root).lock(f"training-{key[:2]}"):  # the same job, started twice, trains once
            saves = _open_saves(key, job.root)
            run = Run.open(Connection.open(job.root), job.name, saves.read("run").decode())
            saves.write(0, run.id.encode(), "run")
            saves.flush()
            run.set_status("RUNNING")
            write_atomically(job.folder / _SAVES_FILE, key)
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
    team: "Team | None" = None,
    ends_run: bool = False,
) -> None:
    from soyops.reports.contact_sheet import CONTACT_SHEET_FILE, save_contact_sheet
    from soyops.training.team import ALONE
    from soyops.training.trainer import train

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
        record = train(
            dataset, plan, settings, suppression, folder, ancestry, on_progress, notice, saves, team or ALONE
        )
    finally:
        writer.close(last_words)


if __name__ == "__main__":
    with failure_announced():
        train_tracked(TrainingJob.model_validate_json(Path(sys.argv[1]).read_bytes()))
