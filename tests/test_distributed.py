import os
import subprocess
import sys

import psutil
import pytest
import torch
from harness import QUICK_TRAINING, add_settings, eventually, server, started

from soyops.core.errors import SoyOpsError
from soyops.data.settings import DataSettings
from soyops.data.store import load_dataset
from soyops.models.catalogue import build_network
from soyops.training.batches import endless_batches
from soyops.training.distributed import SINGLE_PROCESS, joined_process_group
from soyops.training.objective import Objective
from soyops.training.optimiser import Optimiser
from soyops.training.plan import plan_training
from soyops.training.settings import AugmentationSettings, TrainingSettings
from soyops.training.views import TrainingViews
from soyops.workflows.add_data import add_source
from soyops.workspace.context import Context

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
CPU = torch.device("cpu")


def first_gradients(dataset, arch, process_group=SINGLE_PROCESS, most_views=8):
    """With BatchNorm's statistics fixed, and memory that holds only so many views."""
    torch.manual_seed(0)
    objective = Objective(build_network(arch, len(dataset.classes)), None, 1, torch.float32)
    views = TrainingViews(dataset, plan_training(dataset, AugmentationSettings(image_size=384, crop_size=64)), 0)
    objective(*next(endless_batches(views, 8, CPU)))
    objective.eval()

    def allocate(_, inputs):
        if len(inputs[0]) > most_views:
            raise torch.OutOfMemoryError

    objective.register_forward_pre_hook(allocate)
    optimiser, batch = (
        Optimiser(objective, TrainingSettings(), False),
        next(endless_batches(views, 8, CPU, 0, process_group)),
    )
    if process_group.size > 1:
        optimiser.join(process_group, [batch])
    optimiser.find_gradients(*batch)
    return torch.cat([parameter.grad.flatten() for parameter in objective.parameters()]), optimiser.parts


def test_two_processes_find_the_gradients_of_one_with_the_doubled_batch(first_run):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(
        [*TORCHRUN, __file__, first_run[0]], env=environment, capture_output=True, text=True, check=False
    )
    errors = [float(line.split()[1]) for line in run.stdout.splitlines() if line.startswith("error")]
    assert (run.returncode, len(errors)) == (0, 3), run.stderr[-3000:]
    assert max(errors) < 1e-4


def test_out_of_memory_a_batch_is_accumulated_in_parts(tray_dataset):
    (whole, _), (accumulated, parts) = (first_gradients(tray_dataset, "swim", most_views=most) for most in (8, 3))
    assert parts == 4
    assert torch.cosine_similarity(whole, accumulated, 0) > 0.99
    assert accumulated.norm().item() == pytest.approx(whole.norm().item(), rel=0.1)
    with pytest.raises(SoyOpsError, match="out of memory"):
        first_gradients(tray_dataset, "swim", most_views=1)


def test_when_a_rank_dies_the_run_ends_and_torchrun_goes_on_with_one_writer(trays, tmp_path):

    root = Context.create(tmp_path / "pods").root
    add_settings(root, QUICK_TRAINING)
    add_source(root, trays, DataSettings())
    (log := root / ".soyops" / "pipeline.log").touch()
    with started(root, "run", "--set", "training.processes=2") as process:
        eventually(lambda: '"step": 20,' in log.read_text() or not process.alive(), pause=0.02)
        children = psutil.Process(process.pid).children(recursive=True)
        ranks = {child.environ().get("RANK"): child for child in children}
        ranks["1"].kill()
        assert process.wait(90) == 1
    assert not psutil.wait_procs(children, 10)[1]

    with server([*TORCHRUN, "-m", "soyops", "run", "--train-only"], tmp_path / "log", cwd=root) as process:
        assert process.wait() == 0, process.log()
    assert process.log().count("Going on from the checkpoint of step") == 1
    registry = Context.open(root).registry
    (run,) = registry.client.search_runs([registry.connection.experiment_id("pods")])
    assert sorted(point.step for point in registry.client.get_metric_history(run.info.run_id, "loss/box")) == [
        20,
        40,
        60,
    ]
    with started(root, "run") as process:
        eventually(lambda: "train-model" in process.log() or not process.alive())
        assert "Going on from the checkpoint of step 60" in process.log()


if __name__ == "__main__":
    from pathlib import Path

    data = load_dataset(Path(sys.argv[1], "data"))
    with joined_process_group(CPU) as both:
        for name in ("sprout", "swim", "fei-yolo"):
            shared = first_gradients(data, name, both)[0]
            if both.is_main:
                alone = first_gradients(data, name)[0]
                print("error", ((shared - alone).norm() / alone.norm()).item())
