"""A sheet of training views, as the network sees them."""

from pathlib import Path

import numpy as np
from PIL import Image

from soyops.core.drawing import draw_boxes
from soyops.data.dataset import Dataset
from soyops.training.plan import Plan
from soyops.training.views import open_views

CONTACT_SHEET_FILE = "views.jpg"
_ROWS, _COLUMNS, _MAX_WIDTH = 3, 6, 1600


def save_contact_sheet(dataset: Dataset, plan: Plan, seed: int, path: Path) -> None:
    views = open_views(dataset, plan, seed, cache_bytes=0)
    tiles = [draw_boxes(*views[number], dataset.classes, captions=False) for number in range(_ROWS * _COLUMNS)]
    framed = [np.pad(tile, ((3, 3), (3, 3), (0, 0)), constant_values=255) for tile in tiles]
    sheet = Image.fromarray(np.vstack([np.hstack(framed[row::_ROWS]) for row in range(_ROWS)]))
    sheet.thumbnail((_MAX_WIDTH, _MAX_WIDTH))
    sheet.save(path, quality=85)
