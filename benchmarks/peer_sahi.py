"""SAHI's side of orthomosaic.py: seconds from a mosaic's file to its boxes, for each form of an untrained YOLO26n.

python peer_sahi.py MOSAIC FOLDER_WITH_PHOTOS

It runs in the peer's own venv, through the documented interfaces. The forms are kept in the current folder.
"""

import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
from peer import export
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction

# Its defaults, but for a second pass over the whole picture, which would only slow it.
_SLICING = {"slice_height": 640, "slice_width": 640, "perform_standard_pred": False, "verbose": 0}


def forms(photos: Path) -> dict[str, str]:
    if not (kept := Path("forms.json")).exists():
        (images := Path("calibration/images")).mkdir(parents=True, exist_ok=True)
        for photo in sorted(photos.glob("*.jpg"))[:8]:
            shutil.copy(photo, images)
        description = {"path": str(images.parent.resolve()), "train": "images", "val": "images", "names": ["plant"]}
        Path("calibration.yaml").write_text(json.dumps(description))
        kept.write_text(json.dumps(export("yolo26n", "calibration.yaml")))
    return dict(json.loads(kept.read_text()))


def seconds(file: str, mosaic: str) -> float:
    model = AutoDetectionModel.from_pretrained("ultralytics", file, device="cpu", image_size=640)
    get_sliced_prediction(np.zeros((640, 640, 3), np.uint8), model, **_SLICING)
    started = time.monotonic()
    get_sliced_prediction(mosaic, model, **_SLICING)
    return time.monotonic() - started


if __name__ == "__main__":
    print("\n" + json.dumps({name: seconds(file, sys.argv[1]) for name, file in forms(Path(sys.argv[2])).items()}))
