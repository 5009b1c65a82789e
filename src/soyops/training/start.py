"""The network, its objective and its optimiser before the first step."""

import torch

from soyops.data.dataset import Dataset
from soyops.models.backbone import Backbone
from soyops.models.catalogue import build_network
from soyops.training.ancestry import Ancestry
from soyops.training.checkpoint import bundled_network
from soyops.training.hardware import choose_dtype, tune_for_training
from soyops.training.objective import Objective
from soyops.training.optimiser import Optimiser
from soyops.training.plan import Plan, relative_boxes
from soyops.training.pretrained import find_backbone_weights
from soyops.training.schedule import Schedule
from soyops.training.settings import TrainingSettings
from soyops.training.state import TrainingState
from soyops.training.transfer import load_matching_weights


def starting_state(
    dataset: Dataset, plan: Plan, settings: TrainingSettings, ancestry: Ancestry, device: torch.device
) -> tuple[TrainingState, list[str]]:
    """With notes on what was loaded or adapted."""
    backbone_weights = find_backbone_weights(settings)
    torch.manual_seed(settings.seed)
    network = build_network(
        settings.arch, len(dataset.classes), settings.backbone, backbone_weights, settings.inner_iou_ratio
    )
    notes = [load_matching_weights(network, dataset.classes, ancestry.parent)] if ancestry.parent else []
    for module in network.modules():
        if isinstance(module, Backbone) and settings.backbone_weights == "parent":
            module.freeze_stem()
    if adapted := network.head.adapt_to(relative_boxes(dataset).sizes_wh * plan.image_size, plan.image_size):
        notes.append(adapted)
    teacher = bundled_network(ancestry.teacher) if ancestry.teacher else None
    objective = Objective(network, teacher, settings.teacher_weight, choose_dtype(settings, device))
    tune_for_training(objective, device)
    optimiser = Optimiser(objective, settings, pretrained_backbone=bool(backbone_weights or ancestry.parent))
    return TrainingState(objective, optimiser, Schedule(settings, plan.views_an_epoch / settings.batch_size)), notes
