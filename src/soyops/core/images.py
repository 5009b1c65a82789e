"""The one image decoder, and the one way to resize a photo for a network."""

import io
import math
import os
import re
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from soyops.core.errors import InputError
from soyops.core.files import PHOTO_SUFFIXES, list_files, require_file

Pixels = NDArray[np.uint8]  # height × width × RGB
Mask = NDArray[np.bool_]  # height × width
ImageSource = str | os.PathLike[str] | bytes | IO[bytes] | Pixels | Image.Image

MAX_PIXELS = 150_000_000
MAX_PHOTO_BYTES = 1 << 30
PAD_VALUE = 114
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "HEIF")
_ORIENTATION_TAG = 0x0112
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_STORED_PHOTO = re.compile(r"(?:^|[/\\])photos[/\\][0-9a-f]{2}[/\\][0-9a-f]{64}\.\w+$")
_DEPTHS = (8, 10, 12, 14, 16, 32)


def _open_heif(file: IO[bytes], name: str | bytes) -> ImageFile.ImageFile:
    from pillow_heif import HeifImageFile  # only for such a photo, since it is slow to load

    return HeifImageFile(file, name)


Image.register_open(
    "HEIF", _open_heif, lambda start: start[4:8] == b"ftyp" and start[8:11] in (b"hei", b"hev", b"mif", b"msf")
)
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
    valid: Mask | None = None


class Levels(NamedTuple):
    """What the values of a picture that is read in parts stand for."""

    no_data: float | None
    gain: float  # brings them into 0 to 255


def find_photos(folder: Path) -> list[Path]:
    """Those that can be opened, at any depth, in name order."""
    paths = (folder / file for file in list_files(folder))
    return sorted(path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES and path.is_file())


def decode_image(
    source: ImageSource,
    long_side: int | None = None,
    *,
    scale: float = 1,
    max_pixels: int = MAX_PIXELS,
    stored: bool = False,
) -> DecodedImage:
    """Upright 8-bit RGB. Pixels that are transparent or hold no data are painted the grey of a network's padding.

    With `long_side` or `scale`, a JPEG is decoded at the smallest scale that is that large.
    `max_pixels` limits what is decoded, so a JPEG that is decoded at reduced scale may have more.
    A `stored` photo, or one in a data set's folder, is never ambiguous: its boxes were drawn on a TIFF's first page.
    """
    if isinstance(source, Image.Image):
        return _from_pillow(source, max_pixels)
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3 or not source.size:
            raise InputError(f"The array is {source.dtype} {source.shape}. Pass uint8 RGB of height × width × 3.")
        return DecodedImage(np.ascontiguousarray(source), (source.shape[1], source.shape[0]))
    if path := file_name(source):
        require_file(path)
    elif not (isinstance(source, bytes) or hasattr(source, "read")):
        raise InputError(f"A photo is a path, bytes, an array or a PIL image, and this is a {type(source).__name__}.")
    name = path or "The photo"
    try:
        with _opened(source) as stream:
            stream.seek(0)
            head = stream.read(25)
            if head.startswith(_TIFF_STARTS):
                return _decode_tiff(stream, name, max_pixels, stored or is_stored_photo(name))
            with Image.open(stream, formats=_FORMATS) as image:
                size_wh, orientation = _load(image, long_side / max(image.size) if long_side else scale, max_pixels)
                if image.format == "PNG" and head[24] == 16:
                    pixels, valid = _turned(orientation, *_read_deep_png(stream, image.info.get("transparency")))
                else:
                    pixels, valid = _to_rgb(image)
                return _finish(pixels, valid, image.format or "", orientation, size_wh)
    except UnidentifiedImageError:
        raise InputError(f"{name} is empty or not an image. Save it as one of {', '.join(_FORMATS)}.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name} has over {max_pixels:,} pixels. Scale it down or cut it up.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # on a damaged file, each codec raises errors of its own
        raise InputError(f"{name} is damaged or cut short. Copy it again from its origin.") from error


def file_name(source: ImageSource) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def is_stored_photo(path: str) -> bool:
    """Whether it has the place and the name that a data set gives its photos."""
    return bool(_STORED_PHOTO.search(path))


def _from_pillow(image: Image.Image, max_pixels: int) -> DecodedImage:
    """The same pixels as its file gives. The caller's image stays as it is."""
    if not 0 < image.width * image.height <= max_pixels:
        raise InputError(f"The image is {image.width} × {image.height}. It must have 1 to {max_pixels:,} pixels.")
    try:
        upright = ImageOps.exif_transpose(image)
    except (OSError, ValueError, AssertionError) as error:
        raise InputError(f"The image cannot be decoded ({error}). Pass its path, or keep its file open.") from None
    is_deep = upright.mode.startswith(("I", "F"))
    return _finish(*(_to_8_bits([np.asarray(upright)], None, None) if is_deep else _to_rgb(upright)), "", 1)


def read_whole(stream: IO[bytes]) -> bytes:
    with _opened(stream) as opened:
        opened.seek(0)
        return opened.read()


def _opened(source: str | os.PathLike[str] | bytes | IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    if isinstance(source, str | os.PathLike):
        return Path(source).open("rb")
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return nullcontext(source) if getattr(source, "seekable", bool)() else io.BytesIO(source.read())


def _load(image: Image.Image, scale: float, max_pixels: int) -> tuple[tuple[int, int], int]:
    """Decodes it and turns it upright. Returns its full size, and the turn."""
    width, height = image.size
    if scale < 1:
        image.draft("RGB", (math.ceil(width * scale), math.ceil(height * scale)))
    if width * height > MAX_PIXELS or image.width * image.height > max_pixels:
        raise Image.DecompressionBombError
    orientation = image.getexif().get(_ORIENTATION_TAG)
    if orientation in (5, 6, 7, 8):
        width, height = height, width
    orientation = image.info.get("original_orientation") or orientation  # libheif has turned a HEIC already
    ImageOps.exif_transpose(image, in_place=True)
    return (width, height), int(orientation or 1) if orientation in range(2, 9) else 1


def _to_rgb(image: Image.Image) -> tuple[Pixels, Mask | None]:
    if not image.has_transparency_data:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB")), None
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    return np.asarray(image.convert("RGB")), _opaque(np.asarray(image.getchannel("A")))


def _read_deep_png(stream: IO[bytes], transparent: Any) -> tuple[Pixels, Mask | None]:
    """Pillow keeps only the upper 8 of a colour's 16 bits."""
    stream.seek(0)
    samples = np.asarray(cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED))
    if samples.ndim == 2:
        return _to_8_bits([samples], None, transparent)
    blue, green, red, *alpha = np.moveaxis(samples, -1, 0)
    return _to_8_bits([red, green, blue], alpha[0] if alpha else None, None)


def _decode_tiff(stream: IO[bytes], name: str, max_pixels: int, stored: bool) -> DecodedImage:
    from soyops.core.tiffs import read_tiff

    photo = read_tiff(stream, name, min(max_pixels, MAX_PIXELS), stored)
    orientation = photo.orientation if photo.orientation in range(2, 9) else 1
    if photo.bands:
        pixels, valid = _turned(
            orientation, *_to_8_bits(photo.bands, photo.alpha, photo.no_data, stated_gain(photo.bits))
        )
        return _finish(pixels, valid, "TIFF", orientation)
    with Image.open(stream, formats=["TIFF"]) as image:
        pixels, valid = _to_rgb(image)  # Pillow turns a TIFF as it loads it
        if photo.no_data is not None:
            values = np.atleast_3d(np.asarray(image))[..., :3]  # for a palette, the value is an index
            valid = _both(valid, _holds_data(list(np.moveaxis(values, -1, 0)), photo.no_data))
    if photo.alpha is not None:
        valid = _both(valid, *_turned(orientation, _opaque(photo.alpha)))
    return _finish(pixels, valid, "TIFF", orientation)


def from_bands(
    samples: NDArray[Any], alpha: NDArray[Any] | None, levels: Levels, palette: Pixels | None = None
) -> DecodedImage | None:
    """A part of a larger picture, as height × width × one or three bands. None if it holds no data."""
    bands = list(np.moveaxis(samples, -1, 0))
    valid = _valid(bands, alpha, levels.no_data)
    if valid is not None and not valid.any():
        return None
    if palette is not None:
        samples = palette.take(bands[0], axis=0, mode="clip")
    elif samples.dtype != np.uint8 or len(bands) == 1:
        samples = _to_8_bits(bands, alpha, levels.no_data, gain=levels.gain)[0]
    return _finish(samples, valid, "TIFF", 1)


def _opaque(alpha: NDArray[Any]) -> Mask:
    """Programs differ on the value for opaque, and lossy formats leave a little noise where alpha was 0."""
    return alpha > alpha.max() / 32


def _holds_data(bands: Sequence[NDArray[Any]], no_data: float) -> Mask:
    """One band at that value is only a dark or a bright colour."""
    return np.logical_or.reduce([band != no_data for band in bands])


def _both(first: Mask | None, second: Mask) -> Mask:
    return second if first is None else first & second


def _valid(bands: Sequence[NDArray[Any]], alpha: NDArray[Any] | None, no_data: float | None) -> Mask | None:
    valid = None if alpha is None else _opaque(alpha)
    if no_data is not None:
        with np.errstate(over="ignore"):  # the value may lie beyond the bands' type
            valid = _both(valid, _holds_data(bands, no_data))
    for band in bands if bands[0].dtype.kind == "f" else ():
        valid = _both(valid, np.isfinite(band))
    return valid


def _to_8_bits(
    bands: Sequence[NDArray[Any]], alpha: NDArray[Any] | None, no_data: float | None, gain: float | None = None
) -> tuple[Pixels, Mask | None]:
    """From one grey band or three colours, of any type and range."""
    valid, is_float = _valid(bands, alpha, no_data), bands[0].dtype.kind == "f"
    if bands[0].dtype != np.uint8:
        bands = [band if valid is None else np.where(valid, band, 0) for band in bands]
        gain = gain or gain_for(bands)
        with np.errstate(over="ignore"):
            bands = [(band * np.float32(gain) + 0.5 * is_float).clip(0, 255).astype(np.uint8) for band in bands]
    return np.dstack(list(bands) * (3 // len(bands))), valid


def stated_gain(bits: int) -> float | None:
    """With a depth such as 12 bits, the file itself says what white is."""
    return 2.0 ** (8 - bits) if bits % 8 else None


def gain_for(bands: Sequence[NDArray[Any]]) -> float:
    """The factor that brings values into 0 to 255. Files seldom record their range, so the values must tell it."""
    is_float = bands[0].dtype.kind == "f"
    # The brightest patch of 3 × 3, so that a hot pixel does not darken the rest.
    peak = max(float(cv2.erode(np.ascontiguousarray(band, np.float32), np.ones((3, 3))).max()) for band in bands)
    if is_float and peak <= 2:  # a glint reflects more than 1
        gain = 255.0
    else:
        gain = next((2.0 ** (8 - bits) for bits in _DEPTHS if peak < 1.1 * 2**bits), 255 / max(peak, 1))
    some = np.concatenate([band.flat[:: band.size // 4096 + 1] for band in bands]).astype(np.float64)
    if not is_float:  # a dark photo that was widened from 8 to 16 bits stays dark
        return 1 / 256 if 256 < peak < 2**16 and not ((some % 257).any() and (some % 256).any()) else gain
    was_8_bits = np.allclose(some * gain, (some * gain).round(), rtol=0, atol=0.07)
    # Plants and soil reflect little light, so reflectance fills only the low end of its range.
    return 255 / peak if 0 < peak * gain < 128 and not was_8_bits else gain


def _turned(orientation: int, *stored: NDArray[Any] | None) -> list[Any]:
    """Each array upright, by EXIF's code for the turn."""
    axes = (1, 0) if orientation > 4 else (0, 0)
    down, across = (-1 if orientation in mirrored else 1 for mirrored in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return [None if array is None else array.swapaxes(*axes)[::down, ::across] for array in stored]


def _finish(
    pixels: Pixels, valid: Mask | None, kind: str, orientation: int, size_wh: tuple[int, int] | None = None
) -> DecodedImage:
    valid = None if valid is None or valid.all() else np.ascontiguousarray(valid)
    if valid is not None:
        grey = np.full(pixels.shape, PAD_VALUE, np.uint8)
        pixels = np.asarray(cv2.copyTo(np.ascontiguousarray(pixels), valid.view(np.uint8), grey), np.uint8)
    size_wh = size_wh or (pixels.shape[1], pixels.shape[0])
    return DecodedImage(np.ascontiguousarray(pixels), size_wh, orientation, kind, valid)


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    """From bare pixels, so it carries no GPS tags or other metadata."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def upright_jpeg(
    source: ImageSource,
    longest_side: int | None = None,
    quality: int = 92,
    max_pixels: int = MAX_PIXELS,
    stored: bool = False,
) -> bytes:
    """Browsers cannot show HEIC or TIFF, and tools disagree on EXIF's turns. This is upright just as the boxes are."""
    image = decode_image(source, longest_side, max_pixels=max_pixels, stored=stored)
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
