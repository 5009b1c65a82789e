import numpy as np
import pytest
import torch
from PIL import Image

from soyops.core.boxes import Boxes
from soyops.core.images import decode_image
from soyops.core.outlines import Outlines, trace
from soyops.data.dataset import Dataset, Photo
from soyops.inference.masks import outlined
from soyops.inference.processing import Processing, detect
from soyops.models.mask_head import mask_loss
from soyops.training.batches import stack_views
from soyops.training.thresholds import with_fitted_classes
from soyops.training.transforms import View

SQUARE, HOLE, TRIANGLE = [[0, 0], [6, 0], [6, 6], [0, 6]], [[2, 2], [4, 2], [4, 4], [2, 4]], [[1, 1], [5, 1], [1, 5]]
MIXED = Boxes(
    [[0, 0, 6, 6], [1, 1, 2, 2], [1, 1, 5, 5]], [0, 1, 2], outlines=Outlines.of([[SQUARE, HOLE], [], [TRIANGLE]])
)


@pytest.mark.parametrize("seed", range(20))
def test_a_traced_mask_comes_back_exactly(seed):
    mask = np.random.default_rng(seed).random((13, 17)) < 0.1 + seed / 25
    assert (Outlines.of([trace(mask)]).masks((0, 0, 17, 13), (17, 13))[0] == mask).all()


def test_a_ring_inside_another_is_a_hole():
    assert MIXED.outlines.masks((0, 0, 6, 6), (6, 6)).sum(axis=(1, 2))[:2].tolist() == [32, 0]


def test_each_object_can_have_its_own_frame():
    shares = MIXED.outlines.masks(MIXED.xyxy, (300, 300)).mean(axis=(1, 2))
    assert shares == pytest.approx([32 / 36, 0, 0.5], abs=0.005)


def test_outlines_stay_with_their_boxes():
    joined = Boxes.join([Boxes([[7, 7, 9, 9]], [0]), MIXED[np.array([2, 0])]]).scaled(2, 1).shifted(1, 0)
    plain, triangle, holed = joined.outlines.rings()
    assert (plain, triangle[0].tolist(), len(holed)) == ([], [[3, 1], [11, 1], [3, 5]], 2)
    assert joined.xyxy[1].tolist() == [3, 1, 11, 5]


def test_a_mask_map_gives_the_outline_that_its_loss_is_least_for():
    """Two touching discs, whose map is fitted directly, so that only the two readings of it are compared."""
    circle = np.column_stack([np.cos(turns := np.linspace(0, 2 * np.pi, 60, endpoint=False)), np.sin(turns)])
    centres, radii = np.array([[30, 30], [54, 50]]), np.array([[20], [11]])
    discs = Outlines.of([[centre + radius * circle] for centre, radius in zip(centres, radii, strict=True)])
    boxes = Boxes(np.hstack([centres - radii, centres + radii]), [0, 0], outlines=discs)
    blank = np.zeros((96, 96, 3), np.uint8)
    _, targets = stack_views(
        [
            View(blank, Boxes()),
            View(blank, Boxes.join([boxes.moved_to(boxes.xyxy + step) for step in np.arange(-1, 1, 0.07)])),
        ]
    )
    mask_map = torch.zeros(2, 8, 24, 24, requires_grad=True)
    optimiser = torch.optim.Adam([mask_map], 0.2)
    for _ in range(60):
        optimiser.zero_grad()
        mask_loss(mask_map, targets.image_ids, targets.mask_frames, targets.masks, targets.mask_extents).backward()
        optimiser.step()

    found = outlined(boxes.replace(outlines=None), mask_map.detach()[1].permute(1, 2, 0).numpy(), (96, 96)).outlines
    ours, true = (one.masks((0, 0, 96, 96), (384, 384)) for one in (found, discs))
    assert ((ours & true).sum(axis=(1, 2)) / (ours | true).sum(axis=(1, 2)) > 0.95).all()
    assert ours.sum(axis=(1, 2)) == pytest.approx(true.sum(axis=(1, 2)), rel=0.02)


@pytest.mark.parametrize(("label", "fitted"), [((22, 22, 74, 74), (0,)), ((16, 16, 80, 80), ())])
def test_boxes_are_fitted_to_outlines_only_where_validation_gains(label, fitted, tmp_path):
    def runtime(pixels):
        mask_map = np.zeros((24, 24, 8), np.float32)
        mask_map[..., 0] = -4
        mask_map[5:19, 5:19, 0] = 4  # from 20 to 76, in a box from 16 to 80
        return np.float32([[16, 16, 80, 80]]), np.float32([[0.9]]), mask_map

    Image.new("RGB", (96, 96)).save(path := tmp_path / "a.png")
    dataset = Dataset(("pod",), (Photo("a", "a", path, (96, 96), Boxes([label], [0]), "a", "validation"),))
    processing = with_fitted_classes(dataset, runtime, Processing(image_size=96, outlines=True))
    assert processing.fitted_classes == fitted
    found = detect(decode_image(path), runtime, processing, 0.5)
    assert found.xyxy[0] == pytest.approx([20, 20, 76, 76] if fitted else label, abs=0.5)
