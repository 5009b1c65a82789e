"""One training, described so that any process can run it, or go on with it."""

import contextlib
import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from soyops.config import Frozen
from soyops.data.store import INDEX_FILE
from soyops.errors import SoyOpsError
from soyops.events import notice
from soyops.files import file_sha256, write_atomically
from soyops.inference.suppression import SuppressionSettings
from soyops.provenance import code_version
from soyops.signals import on_stop
from soyops.storage.store import store_at
from soyops.training.ancestry import Ancestry
from soyops.training.plan import Plan
from soyops.training.pretrained import find_backbone_weights
from soyops.training.saves import Saves
from soyops.training.settings import TrainingSettings
from soyops.workspace import find_services, local_store

_SAVES_FILE = "saves"
_NOT_IN_KEY = {"processes", "checkpoint_seconds", "backbone_weights", "init_from", "teacher"}


class TrainingJob(Frozen):
    name: str
    data: Path
    plan: Plan
    settings: TrainingSettings
    suppression: SuppressionSettings
    folder: Path  # for the result

    def key(self, ancestry: Ancestry) -> str:
        """By content, so it is the same on every machine."""
        weights = find_backbone_weights(self.settings)
        parts = [
            self.model_dump_json(exclude={"data": True, "folder": True, "settings": _NOT_IN_KEY}),
            file_sha256(self.data / INDEX_FILE),
            file_sha256(weights) if weights else self.settings.backbone_weights,
            *(bundle.sha256 if bundle else "" for bundle in (ancestry.parent, ancestry.teacher)),
            code_version(),
        ]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]


def run_job(job: TrainingJob) -> None:
    if job.settings.processes == 1:
        from soyops.registry.tracked_training import train_tracked

        return train_tracked(job)
    with tempfile.TemporaryDirectory() as scratch:
        write_atomically(file := Path(scratch, "job.json"), job.model_dump_json())
        python = [sys.executable, "-P", "-m"]
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        torchrun = [*python, "torch.distributed.run", *meeting, f"--nproc-per-node={job.settings.processes}"]
        command = [*torchrun, "--no-python", *python, "soyops.registry.tracked_training", str(file)]
        with subprocess.Popen(command) as process, on_stop(process.terminate):
            if process.wait():
                raise SoyOpsError("One of the training processes ended. The same command goes on from a checkpoint.")


def open_saves(key: str) -> Saves:
    storage = find_services().storage
    return Saves(key, local_store(), store_at(storage) if storage else None, notice)


def note_saves(checkpoint: Path, key: str) -> None:
    write_atomically(checkpoint / _SAVES_FILE, key)


def delete_saves(checkpoint: Path) -> None:
    """Once the model is registered."""
    with contextlib.suppress(OSError):
        open_saves((checkpoint / _SAVES_FILE).read_text()).delete()
