import cv2
import numpy as np
import pytest

from soyops.core.boxes import Boxes
from soyops.core.measures import covered_share, measure
from soyops.core.outlines import Outlines, trace
from soyops.sample.trays import SIZE_WH, lay_tray


def rectangle(left, top, right, bottom):
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def boxed(objects):
    points = [np.vstack(rings or [(0, 0)]) for rings in objects]
    xyxy = [[*one.min(axis=0), *one.max(axis=0)] for one in points]
    return Boxes(xyxy, [0] * len(xyxy), outlines=Outlines.of(objects))


def ring_of(places):
    return np.column_stack([places.real, places.imag])


def band(turns, length=200, width=20):
    """Square at its ends. `turns` gives its heading, in degrees, from 0 to 1 along it."""
    headings = np.exp(1j * np.radians(turns(np.linspace(0, 1, 201))))
    middle = np.r_[0, ((headings[1:] + headings[:-1]) / 2).cumsum()] * length / 200
    return ring_of(np.r_[middle + headings * 0.5j * width, (middle - headings * 0.5j * width)[::-1]])


@pytest.fixture(scope="module")
def pods():
    trays = [lay_tray(3, index) for index in range(3)]
    return [placed.pod for tray in trays for placed in tray.pods]


def errors(found, pods):
    return found.length / [pod.length for pod in pods] - 1, found.width / [pod.width for pod in pods] - 1


@pytest.mark.parametrize(
    "turns",
    [
        pytest.param(lambda share: 0 * share, id="level"),
        pytest.param(lambda share: 0 * share + 37, id="diagonal"),
        pytest.param(lambda share: 90 * share, id="quarter circle"),
        pytest.param(lambda share: 200 * share, id="horseshoe"),
        pytest.param(lambda share: 120 * share**3, id="hook"),
        pytest.param(lambda share: 50 * np.cos(2 * np.pi * share), id="S"),
    ],
)
def test_length_follows_the_curve_whichever_way_the_ring_runs(turns):
    ring = band(turns)
    found = measure(boxed([[ring], [np.roll(ring[::-1], 77, axis=0) + 5000]]))
    assert found.length == pytest.approx([200, 200], rel=0.025)
    assert found.width == pytest.approx([20, 20], rel=0.05)
    assert found.area == pytest.approx([4000, 4000], rel=0.001)


def test_round_and_square_objects_are_measured_straight():
    circle = np.exp(2j * np.pi * np.arange(90) / 90)
    shapes = [ring_of(10 * circle), ring_of((15 * circle.real + 10j * circle.imag) * (0.6 + 0.8j))]
    found = measure(boxed([[ring] for ring in (*shapes, rectangle(0, 0, 20, 20))]))
    assert found.length == pytest.approx([20, 30, 20], rel=0.01)
    assert found.width == pytest.approx([20, 20, 20], rel=0.01)


def test_a_turned_box_is_as_long_as_its_side_and_not_its_diagonal():
    lengths = np.array([26, 32, 38, 42, 50, 60, 80, 500])
    found = measure(boxed([[band(lambda share: 0 * share + 20, length)] for length in lengths]))
    assert found.length == pytest.approx(lengths, rel=0.05)


def test_holes_specks_and_pieces():
    whole, hole, speck = rectangle(0, 0, 100, 20), rectangle(10, 5, 50, 15), rectangle(20, 22, 24, 27)
    found = measure(boxed([[hole, whole], [whole, speck], [rectangle(0, 0, 40, 20), rectangle(60, 0, 100, 20)]]))
    assert found.area == pytest.approx([1600, 2020, 1600], rel=0.015)
    assert found.length == pytest.approx([100] * 3, rel=0.02)
    assert found.width == pytest.approx([20] * 3, rel=0.02)


@pytest.mark.filterwarnings("error")
def test_missing_and_flat_outlines():
    found = measure(boxed([[], [[(3, 3)] * 3], [[(0, 0), (10, 0), (5, 0)]]]))
    assert np.array(found[:3]) == pytest.approx(
        np.array([[np.nan, 0, 0], [np.nan, 0, 10], [np.nan, 0, 0]]), nan_ok=True, abs=0.2
    )
    assert not len(measure(Boxes()).length)
    assert covered_share(Outlines.absent(2), (9, 9)) == 0


def test_true_outlines_give_the_pods_true_sizes(pods):
    length, width = np.abs(errors(measure(boxed([[pod.outline] for pod in pods])), pods))
    assert np.median(length) < 0.015 and length.max() < 0.06
    assert np.median(width) < 0.02 and width.max() < 0.08


def test_a_masks_steps_add_no_length(pods):
    length, width = np.abs(errors(measure(boxed([trace(pod.mask) for pod in pods])), pods))
    assert np.median(length) < 0.02 and np.median(width) < 0.04


def test_wobble_adds_no_length(pods):
    rng = np.random.default_rng(0)
    noise = [cv2.blur(rng.normal(0, 0.7, pod.outline.shape), (1, 3)) for pod in pods]
    found = measure(boxed([[pod.outline + wobble] for pod, wobble in zip(pods, noise, strict=True)]))
    length, width = np.abs(errors(found, pods))
    assert np.median(length) < 0.02 and np.median(width) < 0.05


def test_the_box_gives_back_the_tips_that_a_rounded_outline_lost(pods):
    def rounded(pod):
        blurred = cv2.GaussianBlur(np.pad(pod.alpha, 6), (0, 0), 1.5)
        return [ring / 2 - 6 for ring in trace(cv2.resize(blurred, None, fx=2, fy=2) > 0.5)]

    alone = boxed([rounded(pod) for pod in pods])
    in_true_boxes = alone.moved_to(boxed([[pod.outline] for pod in pods]).xyxy)
    assert np.median(errors(measure(alone), pods)[0]) < -0.08
    length, width = np.abs(errors(measure(in_true_boxes), pods))
    assert np.median(length) < 0.03 and np.median(width) < 0.04


def test_cover_counts_overlaps_once_and_only_inside_the_photo():
    framed = [rectangle(0, 0, 50, 50), rectangle(10, 10, 20, 20)]
    outlines = Outlines.of([framed, [], [rectangle(40, 0, 130, 10)], [rectangle(-30, -30, -5, -5)]])
    assert covered_share(outlines, (100, 50)) == (2400 + 500) / 5000
    assert covered_share(outlines.moved_to(outlines.points * 200), (20_000, 10_000)) == pytest.approx(0.58, rel=0.002)


def test_cover_of_a_tray_is_that_of_its_painted_pods():
    tray, painted = lay_tray(3, 0), np.zeros(SIZE_WH[::-1], bool)
    for placed in tray.pods:
        painted[placed.window] |= placed.pod.mask
    assert covered_share(tray.boxes.outlines, SIZE_WH) == pytest.approx(painted.mean(), rel=0.01)
