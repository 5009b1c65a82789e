"""Settings for training. They import no torch, so that every command can read them."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from soyops.core.schema import Frozen
from soyops.models.architectures import SPROUT_DESIGNS, check_architecture

MAX_IMAGE_SIZE = 4096
ScheduleShape = Literal["hold", "linear", "cosine"]


class AugmentationSettings(Frozen):
    image_size: int | None = Field(default=None, ge=64, le=MAX_IMAGE_SIZE, multiple_of=32)
    crop_size: int | None = Field(default=None, ge=64, le=MAX_IMAGE_SIZE, multiple_of=32)
    views: Literal["crops", "whole"] = "crops"
    wide_views: bool = True
    dataaug: int = Field(default=0, ge=0, le=100)
    mosaic: float = Field(default=0, ge=0, le=1)
    translate: float = Field(default=0.1, ge=0, le=0.5)
    zoom: tuple[float, float] = (0.55, 1.8)
    stretch: float = Field(default=1.15, ge=1)
    flip_left_right: bool = True
    flip_up_down: bool = True
    quarter_turns: bool = True
    hue: float = Field(default=0.02, ge=0, le=0.5)
    saturation: float = Field(default=0.5, ge=0, le=1)
    brightness: float = Field(default=0.4, ge=0, le=1)
    balanced_share: float = Field(default=0.5, ge=0, le=1)
    paste: int = Field(default=3, ge=0, le=16)
    field_share: float = Field(default=0, ge=0, lt=1)  # of the views, from a field's reviewed photos

    @model_validator(mode="after")
    def _zoom_is_a_range(self) -> Self:
        if not 0 < self.zoom[0] <= self.zoom[1]:
            raise ValueError("zoom is the least and the greatest factor, both above 0")
        return self


class Budget(Frozen):
    """One of epochs, minutes and steps. With none, the length follows from the data."""

    epochs: float | None = Field(default=None, gt=0)
    minutes: float | None = Field(default=None, gt=0)
    steps: int | None = Field(default=None, ge=0)
    stop_after: int | None = Field(default=None, ge=0)  # cuts the schedule short, to rebuild a run that the clock ended

    @model_validator(mode="after")
    def _one_at_most(self) -> Self:
        if sum(value is not None for value in (self.epochs, self.minutes, self.steps)) > 1:
            raise ValueError("give only one of epochs, minutes and steps")
        return self


class TrainingSettings(Frozen):
    arch: str = "sprout"
    backbone: str | None = None  # a timm model, in place of the sprout's own
    backbone_weights: str = "pretrained"  # or "imagenet", "none", "parent", or a .safetensors file
    init_from: str | None = None  # this and the teacher are NAME[:VERSION], or a bundle's folder
    teacher: str | None = None
    teacher_weight: float = Field(default=1, gt=0)
    inner_iou_ratio: float | None = Field(
        default=None, ge=0.5, le=1.5
    )  # None is the architecture's own; 1 is plain CIoU
    outlines: bool = True  # learn them where the data has them; only the sprouts can
    budget: Budget = Budget()
    seed: int = Field(default=0, ge=0, lt=2**32)
    batch_size: int | None = Field(default=None, ge=2)  # None leaves it to the device
    optimiser: Literal["adamw", "sgd"] = "adamw"
    schedule: ScheduleShape = "hold"
    warm_up_steps: int = Field(default=40, ge=1)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    learning_rate: float = Field(default=0.004, gt=0)
    backbone_rate_share: float = Field(default=0.25, gt=0)
    weight_decay: float = Field(default=0.05, ge=0)
    patience: int = Field(default=12, ge=1)
    keep: Literal["best", "last"] = "best"
    processes: int = Field(default=1, ge=1, le=64)  # on this machine, which share each batch
    checkpoint_seconds: float = Field(default=60, gt=0)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    mixed_precision: bool | Literal["fp16"] = True  # fp16 is what a GPU without bf16 gets anyway

    _check_arch = field_validator("arch")(check_architecture)

    @model_validator(mode="after")
    def _backbone_fits(self) -> Self:
        if self.backbone and self.arch not in SPROUT_DESIGNS:
            raise ValueError(f"{self.arch} has its own backbone; only {' and '.join(SPROUT_DESIGNS)} take another")
        return self

    @model_validator(mode="after")
    def _has_its_parent(self) -> Self:
        if self.backbone_weights == "parent" and not self.init_from:
            raise ValueError("backbone_weights is parent, so init_from must name one")
        return self

    @model_validator(mode="after")
    def _batch_can_be_shared(self) -> Self:
        if fault := self.batch_fault(self.processes):
            raise ValueError(fault)
        return self

    def batch_fault(self, processes: int) -> str | None:
        if not self.batch_size or (self.batch_size % processes == 0 and self.batch_size >= 2 * processes):
            return None
        return f"{processes} processes share each batch, so make training.batch_size a multiple of that: twice or more"

    @property
    def usual_batch_size(self) -> int:
        """Where no GPU makes it larger."""
        return self.batch_size or 16

    @property
    def chosen_backbone(self) -> str | None:
        """None for the papers' networks, which have their own."""
        return (self.backbone or SPROUT_DESIGNS[self.arch].backbone) if self.arch in SPROUT_DESIGNS else None


class ExportSettings(Frozen):
    fast: bool = True  # also offer bf16 and INT8, where this CPU has them
    int8: bool = True
