"""Presets say what a job needs, and recipes how a paper trains. Both are parts of soyops.yaml."""

from typing import Any

from soyops.core.errors import InputError

Values = dict[str, Any]

PRESETS: dict[str, Values] = {
    "pods": {
        "roles": {"seeds": {"1-seed": 1, "2-seed": 2, "3-seed": 3, "4-seed": 4}},
        "data": {"split": {"train": 0.7, "validation": 0.2, "test": 0.1}},
        "suppression": {"across_classes": True},
        "gate": {"max_seed_error": 0.05},
    },
    "weeds": {
        "roles": {"crop": ["soybean"]},
        "data": {"split": {"train": 0.7, "validation": 0.23, "test": 0.07}},
        "suppression": {"across_classes": True},
        "gate": {"min_weed_ap50": 0.8},
    },
}

_SGD: Values = {
    "optimiser": "sgd",
    "learning_rate": 0.01,
    "momentum": 0.937,
    "weight_decay": 0.0005,
    "warm_up_steps": 100,
    "patience": 50,
    "inner_iou_ratio": None,
    "backbone": None,
}
_PLAIN_PHOTOS: Values = {
    "image_size": 640,
    "crop_size": None,
    "views": "whole",
    "dataaug": 0,
    "mosaic": 0,
    "translate": 0,
    "zoom": [1, 1],
    "stretch": 1,
    "flip_left_right": False,
    "flip_up_down": False,
    "quarter_turns": False,
    "hue": 0,
    "saturation": 0,
    "brightness": 0,
    "balanced_share": 0,
    "paste": 0,
}

RECIPES: dict[str, Values] = {
    "fei-yolo": {
        "training": {**_SGD, "arch": "fei-yolo", "batch_size": 8, "schedule": "linear", "budget": {"epochs": 500}},
        "augmentation": _PLAIN_PHOTOS
        | {"mosaic": 1, "translate": 0.1, "zoom": [0.5, 1.5], "flip_left_right": True}
        | {"hue": 0.015, "saturation": 0.7, "brightness": 0.4},
    },
    "swim": {
        "training": {**_SGD, "arch": "swim", "batch_size": 16, "schedule": "cosine", "budget": {"epochs": 100}},
        "augmentation": _PLAIN_PHOTOS | {"dataaug": 5},
    },
}


def look_up(kind: str, table: dict[str, Values], name: str | None) -> Values:
    if name is not None and name not in table:
        raise InputError(f"There is no {kind} called {name}. Choose {' or '.join(table)}.")
    return table[name] if name else {}
