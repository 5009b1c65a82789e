"""The one image decoder, and the one way to resize a photo for a network."""

import io
import math
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import cv2
import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from soyops.errors import InputError
from soyops.files import list_files, require_file

Pixels = NDArray[np.uint8]  # height × width × RGB
ImageSource = str | os.PathLike[str] | bytes | IO[bytes] | Pixels

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif"}
)
MAX_PIXELS = 150_000_000
MAX_PHOTO_BYTES = 1 << 30
PAD_VALUE = 114
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "HEIF")
_ORIENTATION_TAG = 0x0112

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would warn about a 108 MP phone photo
ImageFile.MAXBLOCK = 1 << 20  # fewer reads, so that threads that decode seldom wait for each other
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `_decode` refuses these


@dataclass(frozen=True)
class DecodedImage:
    pixels: Pixels
    size_wh: tuple[int, int]  # of the full-size photo as it is shown; `pixels` may be smaller
    orientation: int = 1  # EXIF's code for the turn from the stored frame to the shown one
    format: str = ""  # Pillow's name for what the bytes are, whatever the extension says
    # As high and wide as `pixels`, and False where they are transparent or hold no data. None when all is photo.
    valid: NDArray[np.bool_] | None = None


def find_photos(folder: Path) -> list[Path]:
    """Those that can be opened, at any depth, in name order."""
    paths = (folder / file for file in list_files(folder))
    return sorted(path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES and path.is_file())


def decode_image(
    source: ImageSource, long_side: int | None = None, *, scale: float = 1, max_pixels: int = MAX_PIXELS
) -> DecodedImage:
    """Upright 8-bit RGB. With `long_side` or `scale`, a JPEG is decoded at the smallest scale that is that large.

    `max_pixels` limits what is decoded, so a JPEG that is decoded at reduced scale may have more.
    """
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3 or not source.size:
            raise InputError(f"The array is {source.dtype} {source.shape}. Pass uint8 RGB of height × width × 3.")
        return DecodedImage(np.ascontiguousarray(source), (source.shape[1], source.shape[0]))
    if path := file_name(source):
        require_file(path)
    name = path or "The photo"
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS) as image:
            return _decode(image, long_side / max(image.size) if long_side else scale, max_pixels)
    except UnidentifiedImageError:
        raise InputError(f"{name} is empty or not an image. Save it as one of {', '.join(_FORMATS)}.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name} has over {max_pixels:,} pixels. Scale it down or cut it up.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{name} cannot be decoded ({error}). Copy it again from its origin.") from None


def file_name(source: ImageSource) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def _decode(image: Image.Image, scale: float, max_pixels: int) -> DecodedImage:
    width, height = image.size
    if scale < 1:
        image.draft("RGB", (math.ceil(width * scale), math.ceil(height * scale)))
    if width * height > MAX_PIXELS or image.width * image.height > max_pixels:
        raise Image.DecompressionBombError
    orientation = image.getexif().get(_ORIENTATION_TAG)
    # Pillow reports a TIFF's size already upright.
    if image.format != "TIFF" and orientation in (5, 6, 7, 8):
        width, height = height, width
    orientation = image.info.get("original_orientation") or orientation  # libheif has turned a HEIC already
    ImageOps.exif_transpose(image, in_place=True)
    return DecodedImage(
        _to_rgb(image), (width, height), int(orientation or 1) if orientation in range(2, 9) else 1, image.format or ""
    )


def _to_rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        image = Image.fromarray(values * 255 if values.max() <= 1 else values)
    elif image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    """From bare pixels, so it carries no GPS tags or other metadata."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def upright_jpeg(
    source: ImageSource, longest_side: int | None = None, quality: int = 92, max_pixels: int = MAX_PIXELS
) -> bytes:
    """Browsers cannot show HEIC or TIFF, and tools disagree on EXIF's turns. This is upright just as the boxes are."""
    image = decode_image(source, longest_side, max_pixels=max_pixels)
    return encode_jpeg(fit_long_side(image, min(longest_side or MAX_PIXELS, max(image.size_wh))), quality)


def fitted_size(size_wh: tuple[int, int], long_side: int) -> tuple[int, int]:
    scale = long_side / max(size_wh)
    width, height = (max(1, round(side * scale)) for side in size_wh)
    return width, height


def fit_long_side(image: DecodedImage, long_side: int) -> Pixels:
    """The photo scaled, up or down, so that its longer side is `long_side`."""
    width, height = fitted_size(image.size_wh, long_side)
    pixels = image.pixels
    if pixels.shape[:2] == (height, width):
        return pixels
    # Bilinear sampling aliases beyond a factor of two, and area averaging is slow below it.
    method = cv2.INTER_AREA if pixels.shape[1] >= 2 * width else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method), np.uint8)


def middle(pixels: Pixels, side: int) -> Pixels:
    top, left = (max(0, length - side) // 2 for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]


def letterbox(pixels: Pixels, multiple: int) -> Pixels:
    """Pads the right and bottom edges up to a multiple of the network's stride, so coordinates do not move."""
    below, right = (-side % multiple for side in pixels.shape[:2])
    if not below and not right:
        return pixels
    padded = cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=(PAD_VALUE,) * 3)
    return np.asarray(padded, np.uint8)
