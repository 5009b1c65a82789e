"""What a field's reviews teach when nothing is replayed.

Beside replayed data, a network can tell the field from the base by its looks, and so learn wrong labels there while it
stays right on the base. Alone, wrong labels have nowhere to hide.
"""

from dataclasses import replace

from soyops.data.dataset import Dataset
from soyops.evaluation.metrics import Metrics
from soyops.inference.bundle import Bundle
from soyops.settings import Settings
from soyops.training.ancestry import Ancestry
from soyops.training.batches import endless_batches
from soyops.training.hardware import choose_device
from soyops.training.plan import plan_training
from soyops.training.start import starting_state
from soyops.training.validation import TorchRuntime, Validator
from soyops.training.views import TrainingViews

_STEPS, _WARM_UP_STEPS = 60, 5


def rehearse(candidate: Bundle, base: Bundle, dataset: Dataset, base_test: Dataset) -> Metrics:
    """On the base test photos, of a copy of the base that is then thrown away."""
    lineage = candidate.manifest.lineage
    steps = min(_STEPS, lineage.steps)
    changes = {"budget": {"steps": steps}, "warm_up_steps": _WARM_UP_STEPS, "device": "auto"}
    settings = Settings.model_validate(lineage.settings).changed({"training": changes}, "")
    training, plan = settings.training, plan_training(dataset.field_part(), settings.augmentation)
    device = choose_device(training)
    state, _ = starting_state(dataset, plan, training, Ancestry(base), device)
    batches = endless_batches(TrainingViews(dataset.field_part(), plan, training.seed), training.batch_size, device)
    for step in range(steps):
        state.optimiser.step(*next(batches), state.schedule.rate(step))
        state.average.update(step + 1)
    scored = replace(base_test, photos=tuple(replace(photo, split="validation") for photo in base_test.photos))
    runtime = TorchRuntime(state.average.network, state.objective.dtype)
    return Validator(scored, candidate.manifest.processing).score(runtime)
