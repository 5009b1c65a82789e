"""An ablation study, the trials that it stands for, and the papers' own studies."""

import hashlib
from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeInt, ValidationError, field_validator

from soyops.core.errors import InputError
from soyops.core.names import check_model_name, model_name_from
from soyops.core.schema import Frozen, describe_invalid, parse_yaml
from soyops.workspace.presets import RECIPES, look_up
from soyops.workspace.settings import Settings

MAX_TRIALS = 500
_VARIED_SECTIONS = {"augmentation", "training", "suppression", "export"}


def _archs(*names: str) -> dict[str, dict[str, Any]]:
    return {name: {"training.arch": name} for name in names}


def _with_loss(arch: str, inner_iou_ratio: float) -> dict[str, Any]:
    return {"training.arch": arch, "training.inner_iou_ratio": inner_iou_ratio}


BUILT_IN: dict[str, dict[str, Any]] = {
    "fei-yolo-table-3": {"recipe": "fei-yolo", "variants": _archs("yolov5su", "yolov5nu", "yolov5mu")},
    "fei-yolo-table-7": {
        "recipe": "fei-yolo",
        "variants": {
            "yolov5su": _with_loss("yolov5su", 1),
            "+ Inner-IoU": _with_loss("yolov5su", 0.75),
            "+ FasterNet": _with_loss("yolov5su-faster", 1),
            "+ FasterNet + Inner-IoU": _with_loss("yolov5su-faster", 0.75),
            "+ FasterNet + EMA": _with_loss("fei-yolo", 1),
            "fei-yolo": _with_loss("fei-yolo", 0.75),
        },
    },
    "eswim-table-3": {"recipe": "swim", "variants": _archs("yolov5n", "yolov5n-csppc", "yolov5n-ghost", "swim-t")},
    "eswim-table-4": {"recipe": "swim", "variants": _archs("swim-t", "swim-s", "swim-m", "swim", "swim-a")},
    "eswim-table-5": {
        "recipe": "swim",
        "variants": {"split, then augment": {}, "augment, then split": {"augment_before_split": True}},
    },
    "eswim-figure-10": {
        "recipe": "swim",
        "variants": {
            f"{arch} × {copies}": {"training.arch": arch, "augmentation.dataaug": copies}
            for arch in ("swim", "yolov5n")
            for copies in (0, 1, 3, 5, 7)
        },
    },
    "eswim-batch-size": {
        "recipe": "swim",
        "base": {"augmentation.dataaug": 0},
        "variants": {f"batch {size}": {"training.batch_size": size} for size in (16, 8, 32, 64)},
    },
}


class OutsideResults(Frozen):
    """Another detector's row. `annotations` gives meaning to the ids in `results`; both are COCO files."""

    results: Path
    annotations: Path
    parameters: int | None = None
    gflops: float | None = None
    latency_ms: float | None = Field(default=None, gt=0)


class Trial(Frozen):
    key: str  # the same whenever the result would be
    variant: str
    settings: Settings | None  # None for another detector's results
    augment_before_split: bool = False

    @property
    def keeps_bundle(self) -> bool:
        """One that leaks has none, so that it can never be registered or served."""
        return self.settings is not None and not self.augment_before_split

    @property
    def title(self) -> str:
        return f"{self.variant}, seed {self.settings.training.seed}" if self.settings else self.variant


class Study(Frozen):
    name: str
    recipe: str | None = None
    base: dict[str, Any] = {}
    variants: dict[str, dict[str, Any] | None] = Field(min_length=1)  # the first is the baseline
    outside: dict[str, OutsideResults] = {}
    seeds: tuple[NonNegativeInt, ...] = Field(default=(0, 1, 2), min_length=1)

    _check_name = field_validator("name")(check_model_name)

    @classmethod
    def find(cls, name_or_path: str) -> Self:
        path = Path(name_or_path)
        if name_or_path not in BUILT_IN and not path.is_file():
            raise InputError(f"{name_or_path} is no YAML file and no built-in study. Those are {', '.join(BUILT_IN)}.")
        values = BUILT_IN.get(name_or_path) or parse_yaml(path.read_bytes(), path)
        try:
            study = cls.model_validate(
                {"name": model_name_from(path.stem), **values} if isinstance(values, dict) else values
            )
        except ValidationError as error:
            raise InputError(f"{path}: {describe_invalid(error)}. docs/studies.md shows the format.") from None
        if twice := study.variants.keys() & study.outside.keys():
            raise InputError(f"{path}: {', '.join(twice)} is both a variant and an outside row. Rename one.")
        beside = {
            name: row.model_copy(
                update={"results": path.parent / row.results, "annotations": path.parent / row.annotations}
            )
            for name, row in study.outside.items()
        }
        return study.model_copy(update={"outside": beside})

    def trials(self, workspace: Settings, options: dict[str, Any]) -> list[Trial]:
        """Seed by seed, so that an unfinished study has something for every variant. Their keys are still empty."""
        seeds = list(dict.fromkeys(self.seeds))
        if len(seeds) * len(self.variants) > MAX_TRIALS:
            raise InputError(f"{self.name} has over {MAX_TRIALS} trials. Use fewer seeds or variants.")
        base = workspace.changed(look_up("recipe", RECIPES, self.recipe), self.name)
        base = base.changed(self.base, f"{self.name}, base").changed(options, "The command's options")
        trials = []
        for seed in seeds:
            for name, given in self.variants.items():
                changes, origin = dict(given or {}), f"{self.name}, variant {name}"
                leaks = bool(changes.pop("augment_before_split", False))
                settings = base.changed(look_up("recipe", RECIPES, changes.pop("recipe", None)), origin)
                if "recipe" in (given or {}):
                    settings = settings.changed(options, origin)
                settings = settings.changed(changes, origin).changed({"training.seed": seed}, origin)
                if settings.model_dump(exclude=_VARIED_SECTIONS) != workspace.model_dump(exclude=_VARIED_SECTIONS):
                    raise InputError(
                        f"{origin}: a study can change only {', '.join(sorted(_VARIED_SECTIONS))}. "
                        "Set the rest in soyops.yaml."
                    )
                varied = Settings.model_validate(settings.model_dump(include=_VARIED_SECTIONS))
                trials.append(Trial(key="", variant=name, settings=varied, augment_before_split=leaks))
        return trials


def keyed(trial: Trial, *inputs: str) -> Trial:
    """`inputs` identify whatever else decides the result: the data, the code and the starting weights."""
    content = "\n".join([trial.model_dump_json(exclude={"key", "variant"}), *inputs])
    return trial.model_copy(update={"key": hashlib.sha256(content.encode()).hexdigest()[:24]})
