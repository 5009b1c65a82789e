import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from soyops.core.errors import InputError
from soyops.core.images import PAD_VALUE, decode_image, find_photos, fit_long_side, letterbox, upright_jpeg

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
        *((plain(), kind, {}, COLOUR) for kind in ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "HEIF", "AVIF")),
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


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF"])
def test_exif_turns_the_pixels_and_the_size(kind):
    image, exif = plain(), Image.Exif()
    image.paste("white", (0, 0, 16, 16))
    exif[0x0112] = 6
    decoded = decode_image(saved(image, kind, exif=exif.tobytes()))
    assert (decoded.size_wh, decoded.pixels.shape[:2], decoded.orientation) == ((48, 64), (64, 48), 6)
    assert decoded.pixels[8, 40].min() > 240  # top left has turned clockwise to top right


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "HEIF", "AVIF"])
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


PHOTO = cv2.resize(np.random.default_rng(1).integers(1, 255, (6, 8, 3), np.uint8), (64, 48))
RED, GREEN, BLUE = np.moveaxis(PHOTO, -1, 0)
OTHER = 255 - GREEN
INSIDE = np.zeros((48, 64), bool)
INSIDE[8:, :40] = True


def tiff(*pages, **shared):
    """A page is an array, or an array and its own options."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for page in pages:
            samples, options = page if isinstance(page, tuple) else (page, {})
            writer.write(samples, **{"metadata": None, **shared, **options})
    return buffer.getvalue()


def png(samples):
    return cv2.imencode(".png", samples if samples.ndim == 2 else samples[..., [2, 1, 0, 3][: samples.shape[2]]])[
        1
    ].tobytes()


def bands(*planes, role=None, marks=(), **options):
    items = "".join(f'<Item name="X" sample="{n}" role="{role}">{mark}</Item>' for n, mark in enumerate(marks))
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>")] if marks else []
    return tiff(
        np.dstack(planes), **{"photometric": "minisblack", "planarconfig": "contig", "extratags": tags} | options
    )


def no_data(samples, value, **options):
    filled = np.where(INSIDE[..., None], samples, np.array(value).astype(samples.dtype))
    return tiff(filled, photometric="rgb", extratags=[(42113, "s", 0, str(value))], **options)


@pytest.mark.parametrize("write", [tiff, png])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("clean", [PHOTO, GREEN])
def test_16_bit_files_give_the_same_photo_whatever_depth_they_hold(write, bits, clean):
    samples = (clean / 255 * (2**bits - 1)).round().astype(np.uint16)
    samples[0, 0] = 65535  # a hot pixel
    assert (decode_image(write(samples)).pixels == np.atleast_3d(clean))[1:].all()


def test_a_dark_photo_that_was_widened_stays_dark():
    dark = PHOTO // 8
    for samples in (dark * np.uint16(257), dark / np.float32(255), dark.astype(np.float32)):
        assert (decode_image(tiff(samples, photometric="rgb")).pixels == dark).all()


def test_reflectance_fills_the_range():
    pixels = decode_image(tiff(PHOTO / np.float32(255) * 0.23, photometric="rgb")).pixels
    assert pixels.max() == 255
    assert np.abs(pixels.astype(int) - PHOTO).mean() < 10


FIVE, FIVE_NAMES = (BLUE, GREEN, RED, OTHER, OTHER), ("Blue", "Green", "Band 3: red (668 nm)", "Red edge", "NIR")
LAYOUTS = {
    "floats to 1": tiff(PHOTO / np.float32(255), photometric="rgb", compression="zlib", predictor=3),
    "doubles to 255": tiff(PHOTO.astype(float), photometric="rgb", compression="lzw"),
    "signed": tiff(PHOTO.astype(np.int16) * 16, photometric="rgb"),
    "packed 12 bits": tiff(PHOTO.astype(np.uint16) * 16, photometric="rgb", bitspersample=12),
    "unmarked": bands(RED, GREEN, BLUE),
    "unmarked planes": tiff(
        np.stack([RED, GREEN, BLUE]),
        photometric="minisblack",
        planarconfig="separate",
        tile=(16, 16),
        compression="zstd",
    ),
    "planes": tiff(np.stack([RED, GREEN, BLUE]), photometric="rgb", planarconfig="separate"),
    "overviews": tiff(PHOTO, (PHOTO[::2, ::2], {"subfiletype": 1}), PHOTO[::4, ::4], tile=(16, 16), compression="lzw"),
    "thumbnail first": tiff((PHOTO[::4, ::4], {"subfiletype": 1}), PHOTO),
    "three pages": tiff(RED, GREEN, BLUE),
    "named backwards": bands(BLUE, GREEN, RED, role="description", marks="BGR", photometric="rgb"),
    "five named": bands(*FIVE, role="description", marks=FIVE_NAMES),
    "five marked": bands(*FIVE, role="colorinterp", marks=("Blue", "Green", "Red", "Undefined", "NIR")),
    "five, RGB first": bands(RED, GREEN, BLUE, OTHER, OTHER, photometric="rgb", extrasamples=[0, 0]),
    "infrared as alpha": bands(
        RED, GREEN, BLUE, OTHER * INSIDE, role="description", marks=("", "", "", "nir"), photometric="rgb"
    ),
    "page names": tiff(
        *((band, {"extratags": [(285, "s", 0, name)]}) for band, name in zip(FIVE, FIVE_NAMES, strict=True))
    ),
    "page descriptions": tiff(*((band, {"description": name}) for band, name in zip(FIVE, FIVE_NAMES, strict=True))),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.filterwarnings("error")
def test_every_layout_of_a_tiff_gives_the_same_photo(layout):
    decoded = decode_image(LAYOUTS[layout])
    assert np.array_equal(decoded.pixels, PHOTO)
    assert (decoded.size_wh, decoded.valid, decoded.format) == ((64, 48), None, "TIFF")


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": list(FIVE_NAMES)}}},
        {"imagej": True, "metadata": {"axes": "CYX", "Labels": list(FIVE_NAMES)}},
    ],
)
def test_a_stack_names_its_pages_in_one_list(options, tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack(FIVE), **options)
    assert np.array_equal(decode_image(tmp_path / "stack.tif").pixels, PHOTO)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (bands(*FIVE), "5 bands .1 unnamed.*gdal_translate -b R"),
        (tiff(*FIVE), "5 pages.*GTIFF_DIR:R"),
        (bands(GREEN, RED, OTHER, role="description", marks=("Green", "Red", "NIR")), "1 Green, 2 Red, 3 NIR"),
        (tiff(PHOTO, PHOTO), "2 photos as pages"),
        (LAYOUTS["unmarked planes"][:-200], "is damaged"),
    ],
    ids=["bands", "pages", "no blue", "photos", "cut"],
)
def test_an_ambiguous_tiff_is_refused_and_not_guessed_at(content, words):
    with pytest.raises(InputError, match=words):
        decode_image(content)


def palette_png():
    image = Image.fromarray(np.where(INSIDE, GREEN, 0).astype(np.uint8)).convert("P")
    return saved(image, "PNG", transparency=0)


RGBA = np.dstack([PHOTO, INSIDE * np.uint8(255)])
MASKED = {
    **{kind: saved(Image.fromarray(RGBA), kind, lossless=True, exact=True) for kind in ("PNG", "TIFF", "WEBP")},
    "16-bit PNG": png(RGBA.astype(np.uint16) * 16),
    "16-bit TIFF": tiff(np.dstack([PHOTO * np.uint16(257), RGBA[..., 3]]), photometric="rgb", extrasamples=[2]),
    "white no-data": no_data(PHOTO, 255),
    "12 bits, no-data above": no_data(PHOTO.astype(np.uint16) * 16, 65535),
    "float no-data": no_data(PHOTO / np.float32(255), -3.4028234663852886e38),
    "NaN": tiff(np.where(INSIDE[..., None], PHOTO / 255, np.nan), photometric="rgb"),
    "mask page": tiff(PHOTO, (INSIDE, {"subfiletype": 4, "photometric": "mask"}), compression="zlib"),
    "palette": palette_png(),
}


@pytest.mark.parametrize("kind", MASKED)
@pytest.mark.filterwarnings("error")
def test_transparent_and_no_data_pixels_are_outside_the_photo(kind):
    decoded, clean = decode_image(MASKED[kind]), GREEN[..., None] if kind == "palette" else PHOTO
    assert np.array_equal(decoded.valid, INSIDE)
    assert (decoded.pixels == np.where(INSIDE[..., None], clean, PAD_VALUE)).all()
    shown = decode_image(upright_jpeg(MASKED[kind])).pixels
    assert np.abs(shown[:, 50:].astype(int) - PAD_VALUE).max() <= 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_and_masked_files_turn_as_ordinary_ones_do(orientation):
    exif, tags = Image.Exif(), [(274, "H", 1, orientation)]
    exif[0x0112] = orientation
    expected = decode_image(saved(Image.fromarray(RGBA), "PNG", exif=exif))
    for content in (
        tiff(RGBA * np.uint16(257), photometric="rgb", extratags=tags),
        tiff((PHOTO, {"extratags": tags}), (INSIDE, {"subfiletype": 4, "photometric": "mask"})),
    ):
        decoded = decode_image(content)
        assert (decoded.size_wh, decoded.orientation) == (expected.size_wh, orientation)
        assert np.array_equal(decoded.pixels, expected.pixels)
        assert np.array_equal(decoded.valid, expected.valid)
