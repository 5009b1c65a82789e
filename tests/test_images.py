import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from soyops.errors import InputError
from soyops.images import decode_image, find_photos, fit_long_side, letterbox

COLOUR = (200, 120, 40)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def plain(mode="RGB", size_wh=(64, 48)):
    return Image.new("RGB", size_wh, COLOUR).convert(mode)


@pytest.mark.parametrize(
    ("image", "kind", "options", "colour"),
    [
        *((plain(), kind, {}, COLOUR) for kind in ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "HEIF")),
        (plain(), "MPO", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}, COLOUR),
        (plain("RGBA"), "PNG", {}, COLOUR),
        (plain("CMYK"), "JPEG", {}, COLOUR),
        (plain().quantize(), "PNG", {"transparency": b"\x80"}, COLOUR),
        (Image.new("L", (64, 48), 90), "JPEG", {}, (90,) * 3),
        (Image.new("LA", (64, 48), (90, 255)), "PNG", {}, (90,) * 3),
        (Image.new("I;16", (64, 48), 90 * 257), "PNG", {}, (90,) * 3),
        (Image.new("I;16", (64, 48), 90 * 257), "TIFF", {}, (90,) * 3),
        (Image.new("F", (64, 48), 90 / 255), "TIFF", {}, (90,) * 3),
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_kind_of_photo_decodes_to_its_colour(image, kind, options, colour):
    decoded = decode_image(saved(image, kind, **options))
    assert (decoded.size_wh, decoded.pixels.shape, decoded.pixels.dtype) == ((64, 48), (48, 64, 3), np.uint8)
    assert np.abs(decoded.pixels.astype(int) - colour).max() <= 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
def test_exif_turns_the_pixels_and_the_size(kind):
    image, exif = plain(), Image.Exif()
    image.paste("white", (0, 0, 16, 16))
    exif[0x0112] = 6
    decoded = decode_image(saved(image, kind, exif=exif.tobytes()))
    assert (decoded.size_wh, decoded.pixels.shape[:2], decoded.orientation) == ((48, 64), (64, 48), 6)
    assert decoded.pixels[8, 40].min() > 240  # top left has turned clockwise to top right


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "HEIF"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.8])
@pytest.mark.filterwarnings("ignore")
def test_a_cut_photo_is_refused_even_at_reduced_scale(kind, kept):
    content = saved(Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)), kind)
    with pytest.raises(InputError):
        decode_image(content[: int(len(content) * kept)], long_side=12)


@pytest.mark.filterwarnings("ignore")
def test_too_many_pixels_are_refused_from_the_header():
    content = bytearray(saved(plain(), "PNG"))
    content[16:24] = struct.pack(">II", 13_000, 13_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(InputError, match="150,000,000 pixels"):
        decode_image(bytes(content))


def test_a_jpeg_is_decoded_at_reduced_scale_and_keeps_its_full_size():
    decoded = decode_image(saved(plain(size_wh=(1600, 1200)), "JPEG"), long_side=320)
    assert (decoded.size_wh, decoded.pixels.shape[:2]) == ((1600, 1200), (300, 400))
    fitted = fit_long_side(decoded, 320)
    assert (fitted.shape[:2], letterbox(fitted, 32).shape[:2]) == ((240, 320), (256, 320))


def test_content_counts_and_not_the_extension(tmp_path):
    for name in ("a.b c.JPG", "._a.jpg", "notes.txt"):
        (tmp_path / name).write_bytes(saved(plain(), "PNG"))
    assert [decode_image(path).format for path in find_photos(tmp_path)] == ["PNG"]
