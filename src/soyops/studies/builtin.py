"""The papers' studies, at the papers' size, in the shape of a study's YAML file."""

from typing import Any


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
