import numpy as np
import pytest

from soyops.core.boxes import Boxes
from soyops.core.outlines import Outlines, trace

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
