"""Outlines in each format that has them."""

import base64
import io

import numpy as np
import pytest
import supervision
from data.builders import labelme, reading_of, studio_region, via_region, voc, write
from data.test_rotation import turned_photo
from data.test_tools import brush, coco_of, lines, studio
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from soyops.core.images import decode_image
from soyops.core.outlines import Outlines, trace
from soyops.core.runs import Runs
from soyops.data.conversion import convert
from soyops.data.settings import DataSettings
from soyops.data.sources import read_dataset

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # in pycocotools
Y, X = np.mgrid[:100, :200] + 0.5
L_POINTS = [[20, 10], [40, 10], [40, 30], [60, 30], [60, 50], [20, 50]]
XS, YS = np.transpose(L_POINTS).tolist()
SHARES = np.divide(L_POINTS, (200, 100))


def block(left, top, right, bottom):
    return (left < X) & (right > X) & (top < Y) & (bottom > Y)


L_SHAPE = block(20, 10, 40, 50) | block(20, 30, 60, 50)
DIAMOND = abs(X - 100) + abs(Y - 50) < 20 * 2**0.5  # a square of 40, turned by 45°
OVAL = ((X - 100) / 20) ** 2 + ((Y - 50) / 40) ** 2 < 1
DISC = np.hypot(X - 100, Y - 50) < 30
HOLED = (block(20, 10, 60, 50) & ~block(30, 20, 45, 35)) | block(90, 60, 99, 70)


def png(mask, mode="L"):
    image, file = Image.fromarray(mask.astype(np.uint8) * 255), io.BytesIO()
    Image.merge(mode, [image] * len(mode)).save(file, "PNG")
    return file.getvalue()


def rle(mask):
    return {"size": [100, 200], "counts": coco_masks.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()}


def flat(points):
    return np.ravel(points).tolist()


def cvat(*shapes):
    return {"a.jpg": 1, "x.xml": f'<annotations><image name="a.jpg">{"".join(shapes)}</image></annotations>'}


def cvat_mask(mask):
    runs = np.diff([0, *np.flatnonzero(np.diff([0, *mask.ravel()])), mask.size])
    return f'<mask label="pod" rle="{", ".join(map(str, runs))}" left="20" top="10" width="40" height="40"/>'


def of_labelme(kind, points, **more):
    document = labelme("a.jpg", ("pod", kind, points))
    return {"a.jpg": 1, "a.json": document | {"shapes": [document["shapes"][0] | more]}}


def of_via(**shape):
    return {"a.jpg": 1, "x.json": {"a": {"filename": "a.jpg", "regions": [via_region("pod", **shape)]}}}


def of_studio(**value):
    return studio({"original_width": 200, "original_height": 100, "value": value | {"labels": ["pod"]}})


def of_voc(inside):
    return {"a.jpg": 1, "a.xml": f"<annotation><object><name>pod</name>{inside}</object></annotation>"}


def masks_in(source, **settings):
    return (
        read_dataset(source, DataSettings(**settings)).photos[0].boxes.all_outlines.masks([0, 0, 200, 100], (200, 100))
    )


BOX = {"bbox": [20, 10, 40, 40]}
PARTS = [[20, 10, 40, 10, 40, 50, 20, 50], [20, 30, 60, 30, 60, 50, 20, 50]]
GROUPED = [f'<polygon label="pod" group_id="1" points="{"{},{};{},{};{},{};{},{}".format(*one)}"/>' for one in PARTS]
TURNED = "<robndbox><cx>100</cx><cy>50</cy><w>40</w><h>40</h><angle>0.7854</angle></robndbox>"
SOURCES = {
    "coco polygon": (coco_of(BOX | {"segmentation": [flat(L_POINTS)]}), L_SHAPE),
    "coco overlapping parts": (coco_of(BOX | {"segmentation": PARTS}), L_SHAPE),
    "coco runs": (coco_of({"segmentation": rle(HOLED)}), HOLED),
    "coco turned": (coco_of({"bbox": [80, 30, 40, 40], "attributes": {"rotation": 45}}), DIAMOND),
    "coco past the edge": (coco_of({"segmentation": [[-20, 10, 20, 10, -20, 50]]}), (Y > 10) & (X + Y < 29.9)),
    "yolo": ({"a.jpg": 1, "classes.txt": "pod", "a.txt": " ".join(map(str, [0, *flat(SHARES)]))}, L_SHAPE),
    "ndjson": (
        {
            "a.jpg": 1,
            "x.ndjson": lines(
                {"type": "dataset", "class_names": ["pod"]},
                {"type": "image", "file": "a.jpg", "annotations": {"segments": [[0, *flat(SHARES)]]}},
            ),
        },
        L_SHAPE,
    ),
    "voc points": (
        of_voc(f"<polygon>{''.join(f'<pt><x>{x}</x><y>{y}</y></pt>' for x, y in L_POINTS)}</polygon>"),
        L_SHAPE,
    ),
    "voc turned": (of_voc(TURNED), DIAMOND),
    "voc png": (
        {
            "JPEGImages/a.jpg": 1,
            "Annotations/a.xml": voc([("pod", 20, 10, 60, 50)], "a.jpg"),
            "SegmentationObject/a.png": png(L_SHAPE),
        },
        L_SHAPE,
    ),
    "cvat overlapping parts": (cvat(*GROUPED), L_SHAPE),
    "cvat mask": (cvat(cvat_mask(L_SHAPE[10:50, 20:60])), L_SHAPE),
    "cvat turned": (cvat('<box label="pod" xtl="80" ytl="30" xbr="120" ybr="70" rotation="45"/>'), DIAMOND),
    "cvat ellipse": (cvat('<ellipse label="pod" cx="100" cy="50" rx="40" ry="20" rotation="90"/>'), OVAL),
    "labelme polygon": (of_labelme("polygon", L_POINTS), L_SHAPE),
    "labelme circle": (of_labelme("circle", [[100, 50], [130, 50]]), DISC),
    "labelme mask": (
        of_labelme("mask", [[20, 10], [59, 49]], mask=base64.b64encode(png(L_SHAPE[10:50, 20:60])).decode()),
        L_SHAPE,
    ),
    "studio polygon": (of_studio(points=(100 * SHARES).tolist()), L_SHAPE),
    "studio ellipse": (of_studio(x=50, y=50, radiusX=10, radiusY=40), OVAL),
    "studio turned": (studio(studio_region("pod", 50, 50 - 20 * 2**0.5, 20, 40, 45)), DIAMOND),
    "studio brush": (studio(brush((20, 10, 40, 50), (20, 30, 60, 50))), L_SHAPE),
    "studio bitmask": (
        of_studio(imageDataURL=f"data:image/png;base64,{base64.b64encode(png(L_SHAPE, 'RGBA')).decode()}"),
        L_SHAPE,
    ),
    "via polygon": (of_via(name="polygon", all_points_x=XS, all_points_y=YS), L_SHAPE),
    "via circle": (of_via(name="circle", cx=100, cy=50, r=30), DISC),
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_shape_is_read_as_what_it_encloses(name, tmp_path):
    files, expected = SOURCES[name]
    (mask,) = masks_in(write(tmp_path, files))
    assert (mask != expected).sum() <= (0 if expected is L_SHAPE or expected is HOLED else 0.01 * expected.sum())


def test_a_box_written_as_four_corners_is_no_outline(tmp_path):
    row = "0 0.9 0.0800000001 0.1 0.08 0.1000000001 0.8 0.9 0.8"
    for name, files in enumerate(
        [{"a.jpg": 1, "classes.txt": "pod", "a.txt": row}, coco_of({"segmentation": PARTS[:1]})]
    ):
        assert read_dataset(write(tmp_path / str(name), files)).photos[0].boxes.outlines is None


@pytest.mark.parametrize(
    "outline",
    [
        [[1, 2, 3]],
        [[20, 10, "x", 5, 9, 9]],
        [[20, 10, None, 5, 9, 9]],
        [flat(np.multiply(L_POINTS, 3))],
        {"size": [100, 200], "counts": [5]},
        7,
    ],
)
def test_a_sound_box_outlives_a_faulty_outline(outline, tmp_path):
    reading = reading_of(write(tmp_path, coco_of(BOX | {"segmentation": outline})))
    boxes = reading.labelled.photos[0].boxes
    assert (boxes.xyxy.tolist(), boxes.outlines) == ([[20, 10, 60, 50]], None)
    assert "Kept only the box of 1 outline" in reading.warnings[0]


def test_of_two_formats_that_agree_the_outlines_are_kept(tmp_path):
    write(tmp_path, {"a.xml": voc([("pod", 20, 10, 60, 50, "difficult")])} | of_labelme("polygon", L_POINTS))
    boxes = read_dataset(write(tmp_path, {"b.jpg": 2, "b.xml": voc([("pod", 1, 1, 9, 9)])})).photos[0].boxes
    assert (boxes.ignore.tolist(), boxes.outlines) == ([True], Outlines.of([[L_POINTS]]))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_an_outline_turns_with_its_photo(orientation, tmp_path):
    _, (width, height) = turned_photo(tmp_path / "a.jpg", orientation)
    # Of a triangle in the white box, and outside it, only the first corner is on white.
    row = "0 0.75 0.25 0.1 0.9 0.3 0.95"
    photo = read_dataset(
        write(tmp_path, {"a.txt": row, "classes.txt": "pod"}), DataSettings(exif_frame="stored")
    ).photos[0]
    pixels = decode_image(photo.path).pixels
    assert [pixels[y, x, 1] > 128 for x, y in photo.boxes.outlines.points.astype(int)] == [True, False, False]
    assert (photo.size_wh, photo.boxes.outlines.extents().tolist()) == ((width, height), photo.boxes.xyxy.tolist())


@pytest.fixture
def mixed(tmp_path):
    files = coco_of({"segmentation": rle(HOLED)}, {"segmentation": [flat(L_POINTS)]}, {"bbox": [100, 20, 80, 70]})
    files["x.json"]["images"][0]["outlined_by"] = "sam"
    return write(tmp_path / "in", files)


@pytest.mark.parametrize("target", ["coco", "yolo", "voc", "label-studio"])
def test_every_format_that_is_written_keeps_holes_parts_and_plain_boxes(target, mixed, tmp_path):
    _, messages = convert(mixed, tmp_path / "out", target, DataSettings())
    before, after = (read_dataset(source).photos[0] for source in (mixed, tmp_path / "out"))
    assert (masks_in(tmp_path / "out") == [HOLED, L_SHAPE, np.zeros_like(HOLED)]).all()
    assert (after.boxes.xyxy == before.boxes.xyxy).all()
    assert after.boxes.outlines.ring_counts.tolist() == [3, 1, 0]
    assert (after.outlined_by, "model-labelled" in str(messages)) == (
        ("sam", False) if target == "coco" else (None, True)
    )


def test_other_tools_read_the_outlines_that_we_write(mixed, tmp_path):
    convert(mixed, tmp_path / "coco", "coco", DataSettings())
    theirs = COCO(tmp_path / "coco/annotations.json")
    assert (theirs.annToMask(theirs.anns[1]) == HOLED).all()
    assert theirs.anns[1]["area"] == HOLED.sum()
    convert(write(tmp_path / "one", SOURCES["coco polygon"][0]), out := tmp_path / "voc", "voc", DataSettings())
    found = supervision.DetectionDataset.from_pascal_voc(str(out / "JPEGImages"), str(out / "Annotations"))[0][2]
    assert (found.mask[0] & L_SHAPE).sum() > 0.9 * max(L_SHAPE.sum(), found.mask[0].sum())


def test_masks_are_encoded_as_pycocotools_encodes_them():
    masks = [HOLED, np.zeros_like(HOLED), np.ones_like(HOLED), X > 150, DISC]
    assert Runs.of(Outlines.of([trace(mask) for mask in masks])).encoded((200, 100)) == list(map(rle, masks))
