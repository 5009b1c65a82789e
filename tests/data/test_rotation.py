"""Labels on photos that EXIF turns land on their object, whichever frame they were drawn in."""

import numpy as np
import pytest
from data.builders import read, reading_of, voc, write
from PIL import Image

from soyops.core.images import decode_image

STORED_BOX = ("pod", 120, 10, 180, 40)
YOLO_ROW = {"a.txt": "0 0.75 0.25 0.3 0.3", "classes.txt": "pod"}


def turned_photo(path, orientation):
    """Writes a 200 × 100 photo with a white STORED_BOX. Returns where the decoder shows that box, and its size."""
    image = Image.new("RGB", (200, 100))
    image.paste("white", STORED_BOX[1:])
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(path, exif=exif.tobytes(), quality=95)
    shown = decode_image(path)
    rows, columns = np.nonzero(shown.pixels[..., 1] > 128)
    return ("pod", columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), shown.size_wh


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_the_recorded_size_tells_the_frame(tmp_path, suffix, orientation):
    shown_box, shown_size = turned_photo(tmp_path / f"a.{suffix}", orientation)
    assert shown_size == (100, 200)
    for labels in (voc([STORED_BOX]), voc([shown_box], size_wh=shown_size)):
        assert read(write(tmp_path, {"a.xml": labels})) == {"a": [shown_box]}
        assert reading_of(tmp_path).warnings == []


def test_boxes_that_fit_one_frame_only_tell_it(tmp_path):
    shown_box, _ = turned_photo(tmp_path / "a.jpg", 6)
    assert read(write(tmp_path, {"a.xml": voc([STORED_BOX], size_wh=(0, 0))})) == {"a": [shown_box]}


@pytest.mark.parametrize("orientation", range(2, 9))
def test_where_nothing_tells_it_says_so_and_a_setting_decides(tmp_path, orientation):
    shown_box, (width, height) = turned_photo(tmp_path / "a.jpg", orientation)
    write(tmp_path, YOLO_ROW)
    assert "EXIF rotation turns 1 photo (a.jpg)" in reading_of(tmp_path).warnings[0]
    assert read(tmp_path) == {"a": [("pod", 0.6 * width, 0.1 * height, 0.9 * width, 0.4 * height)]}
    assert read(tmp_path, exif_frame="stored") == {"a": [shown_box]}
    assert reading_of(tmp_path, exif_frame="shown").warnings == []


def test_an_upside_down_photo_follows_the_sources_other_photos(tmp_path):
    expected = {stem: [turned_photo(tmp_path / f"{stem}.jpg", turn)[0]] for stem, turn in {"a": 6, "b": 3}.items()}
    assert read(write(tmp_path, {"a.xml": voc([STORED_BOX]), "b.xml": voc([STORED_BOX])})) == expected
