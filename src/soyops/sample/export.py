"""Writes the rendered sample as a COCO data set."""

import io
import json
from pathlib import Path
from typing import Any

from PIL import Image

from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.core.images import Pixels
from soyops.sample.trays import CLASSES, SIZE_WH, render_tray

SAMPLE_SIZE = 120
_DESCRIPTION = "Rendered trays of soybean pods: the SoyOps sample data"


def write_sample(folder: Path, count: int = SAMPLE_SIZE, seed: int = 0, *, outlines: bool = False) -> None:
    """Writes `annotations.json` and `images/tray_0001.jpg` onwards. Replaces an earlier sample, and nothing else."""
    if count < 1 or seed < 0:
        raise InputError(f"Cannot render {count} photos from seed {seed}. Use a count from 1 and a seed from 0.")
    labels = folder / "annotations.json"
    earlier = set((folder / "images").glob("tray_[0-9][0-9][0-9][0-9].jpg"))
    is_sample = labels.exists() and _DESCRIPTION.encode() in labels.read_bytes()
    if (earlier or labels.exists()) and not is_sample:
        raise InputError(f"{folder} holds other data, which the sample would replace. Choose an empty folder.")
    # Marks the folder first, so that an interrupted render can be run again.
    info = {"description": _DESCRIPTION}
    write_atomically(labels, json.dumps({"info": info}))

    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for index in range(count):
        pixels, boxes = render_tray(seed, index)
        path = folder / "images" / f"tray_{index + 1:04d}.jpg"
        write_atomically(path, _jpeg(pixels))
        earlier.discard(path)
        images.append({"id": index + 1, "file_name": path.name, "width": SIZE_WH[0], "height": SIZE_WH[1]})
        rows = zip(boxes.xyxy.astype(int).tolist(), boxes.class_ids.tolist(), boxes.all_outlines.rings(), strict=True)
        for (x0, y0, x1, y1), class_id, rings in rows:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": index + 1,
                    "category_id": class_id + 1,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": (x1 - x0) * (y1 - y0),
                    "iscrowd": 0,
                }
                | ({"segmentation": [ring.round(2).ravel().tolist() for ring in rings]} if outlines else {})
            )
    coco = {
        "info": info,
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)],
        "images": images,
        "annotations": annotations,
    }
    write_atomically(labels, json.dumps(coco) + "\n")
    for path in earlier:
        path.unlink()


def _jpeg(pixels: Pixels) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "JPEG", quality=90, subsampling="4:2:0")
    return encoded.getvalue()
