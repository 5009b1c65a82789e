"""Training as a pipeline runs it: in one process or several, recorded in MLflow, and going on after a stop."""

import contextlib
import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from soyops.core.errors import InputError, SoyOpsError
from soyops.core.events import announce, failure_announced, notice
from soyops.core.files import file_sha256, write_atomically
from soyops.core.provenance import code_version
from soyops.core.schema import Frozen
from soyops.core.signals import on_stop
from soyops.data.dataset import Dataset
from soyops.data.splitting import require_sound_split
from soyops.data.store import INDEX_FILE, load_dataset
from soyops.inference.suppression import SuppressionSettings
from soyops.registry.tracking import Run, RunWriter
from soyops.storage.services import store_at
from soyops.training.ancestry import Ancestry
from soyops.training.checkpoints import CheckpointStore
from soyops.training.plan import Plan, plan_training
from soyops.training.record import Progress
from soyops.training.settings import TrainingSettings
from soyops.versioning.versions import DATA_FOLDER, current_pin
from soyops.workspace.context import Context

if TYPE_CHECKING:  # torch is loaded only by the functions that train
    from soyops.training.distributed import ProcessGroup

_CHECKPOINT_KEY_FILE = "checkpoints"
_NOT_IN_KEY = {"processes", "checkpoint_seconds", "backbone_weights", "init_from", "teacher"}


class TrainingJob(Frozen):
    name: str
    data: Path
    plan: Plan
    settings: TrainingSettings
    suppression: SuppressionSettings
    folder: Path  # for the result

    def key(self, ancestry: Ancestry, weights: Path | None) -> str:
        """By content, so it is the same on every machine."""
        parts = [
            self.model_dump_json(exclude={"data": True, "folder": True, "settings": _NOT_IN_KEY}),
            file_sha256(self.data / INDEX_FILE),
            file_sha256(weights) if weights else self.settings.backbone_weights,
            *(bundle.sha256 if bundle else "" for bundle in (ancestry.parent, ancestry.teacher)),
            code_version(),
        ]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]


def run_job(context: Context, job: TrainingJob) -> None:
    if job.settings.processes == 1:
        return train_tracked(context, job)
    with tempfile.TemporaryDirectory() as scratch:
        write_atomically(file := Path(scratch, "job.json"), job.model_dump_json())
        python = [sys.executable, "-P", "-m"]
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        torchrun = [*python, "torch.distributed.run", *meeting, f"--nproc-per-node={job.settings.processes}"]
        command = [*torchrun, "--no-python", *python, __name__, str(file), str(context.root or "")]
        with subprocess.Popen(command) as process, on_stop(process.terminate):
            if process.wait():
                raise SoyOpsError("One of the training processes ended. The same command goes on from a checkpoint.")


def train_only(context: Context) -> None:
    """For torchrun. Its result is the last checkpoint, from which the pipeline's own training step then goes on."""
    current_pin(context.folder)
    settings, data = context.settings, context.folder / DATA_FOLDER
    require_sound_split(dataset := load_dataset(data))
    training = settings.training
    if (weights := context.backbone_weights(training)) and training.backbone_weights.endswith(".safetensors"):
        training = training.model_copy(update={"backbone_weights": str(weights)})  # it may be run from a subfolder
    with tempfile.TemporaryDirectory() as scratch:
        plan, folder = plan_training(dataset, settings.augmentation), Path(scratch)
        job = TrainingJob(
            name=settings.name, data=data, plan=plan, settings=training, suppression=settings.suppression, folder=folder
        )
        train_tracked(context, job)


def _open_checkpoints(context: Context, key: str) -> CheckpointStore:
    storage = context.services.storage
    return CheckpointStore(key, context.local_store, store_at(storage) if storage else None, notice)


def delete_checkpoints(context: Context, checkpoint: Path) -> None:
    """Once the model is registered."""
    with contextlib.suppress(OSError):
        _open_checkpoints(context, (checkpoint / _CHECKPOINT_KEY_FILE).read_text()).delete()


def train_tracked(context: Context, job: TrainingJob) -> None:
    """Runs in every training process."""
    from soyops.training.distributed import joined_process_group
    from soyops.training.hardware import choose_device
    from soyops.training.trainer import train

    dataset, ancestry = load_dataset(job.data), context.ancestry(job.settings)
    key, parts = (
        job.key(ancestry, context.backbone_weights(job.settings)),
        (dataset, job.plan, job.settings, job.suppression, job.folder),
    )
    with joined_process_group(choose_device(job.settings)) as process_group:
        if len(set(process_group.all_gather(key))) > 1:
            raise InputError("The machines differ in their data, settings or SoyOps. Give them all the same.")
        if not process_group.is_main:
            train(*parts, ancestry, process_group=process_group)
            return
        with context.local_store.lock(f"training-{key[:2]}"):  # the same job, started twice, trains once
            checkpoints = _open_checkpoints(context, key)
            run = Run.open(context.registry.connection, job.name, checkpoints.read("run").decode())
            checkpoints.write(0, run.id.encode(), "run")
            checkpoints.flush()
            run.set_status("RUNNING")
            write_atomically(job.folder / _CHECKPOINT_KEY_FILE, key)
            train_in_run(run, *parts, ancestry, checkpoints=checkpoints, process_group=process_group, ends_run=True)


def train_in_run(
    run: Run,
    dataset: Dataset,
    plan: Plan,
    settings: TrainingSettings,
    suppression: SuppressionSettings,
    folder: Path,
    ancestry: Ancestry,
    *,
    checkpoints: CheckpointStore | None = None,
    process_group: ProcessGroup | None = None,
    ends_run: bool = False,
) -> None:
    from soyops.reports.contact_sheet import CONTACT_SHEET_FILE, save_contact_sheet
    from soyops.training.distributed import SINGLE_PROCESS
    from soyops.training.trainer import train

    def on_progress(progress: Progress) -> None:
        writer.history.append(progress)
        announce("progress", **progress.model_dump())

    def on_close() -> None:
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
            dataset,
            plan,
            settings,
            suppression,
            folder,
            ancestry,
            on_progress,
            notice,
            checkpoints,
            process_group or SINGLE_PROCESS,
        )
    finally:
        writer.close(on_close)


if __name__ == "__main__":
    with failure_announced():
        _job = TrainingJob.model_validate_json(Path(sys.argv[1]).read_bytes())
        train_tracked(Context.open(Path(sys.argv[2]) if sys.argv[2] else None), _job)
