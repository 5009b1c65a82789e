"""The printed sheet of ArUco markers that gives a photo its scale. Places on it are in millimetres from its middle."""

import zlib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.core.outlines import Points
from soyops.core.outputs import OutputKind

DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_250)
_FILE = OutputKind("a marker sheet", rb"%PDF-1\.6\n% SoyOps marker sheet")
_DOTS_PER_MM = 10
_RULER_MM = 200
_INK = 130  # grey, so that a model does not take the writing for objects


class Layout(NamedTuple):
    """Six markers round the edge. One marker alone says little about the tilt, and markers far apart say much."""

    first_id: int
    side: int  # of a marker
    reach: tuple[int, int]  # from the middle to a corner marker's middle

    @property
    def markers(self) -> dict[int, Points]:
        """Each id's corners, clockwise from the top left."""
        square = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * self.side / 2
        middles = [np.multiply((x, y), self.reach) for y in (-1, 1) for x in (-1, 0, 1)]
        return {number: square + middle for number, middle in enumerate(middles, self.first_id)}


# Printed sheets are kept for years, so an id never changes its place or its size.
_SMALL, _LARGE = Layout(200, 28, (115, 80)), Layout(210, 42, (176, 114))
LAYOUTS = (_SMALL, _LARGE)
PAPERS = {"a4": ((297.0, 210.0), _SMALL), "letter": ((279.4, 215.9), _SMALL), "a3": ((420.0, 297.0), _LARGE)}


def draw_sheet(paper: str) -> NDArray[np.uint8]:
    """The whole page, in grey levels."""
    size, layout = PAPERS[paper]
    page = Image.new("L", (round(size[0] * _DOTS_PER_MM), round(size[1] * _DOTS_PER_MM)), 255)

    def at(x: float, y: float) -> tuple[int, int]:
        return round(page.width // 2 + x * _DOTS_PER_MM), round(page.height // 2 + y * _DOTS_PER_MM)

    for number, corners in layout.markers.items():
        marker = cv2.aruco.generateImageMarker(DICTIONARY, number, layout.side * _DOTS_PER_MM)
        page.paste(Image.fromarray(marker), at(*corners[0]))
    pen, level = ImageDraw.Draw(page), layout.reach[1] - layout.side / 2 - 5
    pen.line([at(-_RULER_MM / 2, level), at(_RULER_MM / 2, level)], _INK, 2)
    for x in range(-_RULER_MM // 2, _RULER_MM // 2 + 1, 10):
        pen.line([at(x, level - 1.5), at(x, level)], _INK, 2)
    text = f"SoyOps marker sheet. Print it at 100% and keep it flat. This line must be {_RULER_MM} mm long."
    pen.text(at(0, level - 3), text, _INK, ImageFont.load_default(3 * _DOTS_PER_MM), anchor="ms")
    return np.asarray(page)


def write_sheet(path: Path, paper: str) -> None:
    if path.suffix.lower() != ".pdf":
        raise InputError(f"The sheet is a PDF, so end the name {path} with .pdf.")
    _FILE.require_replaceable(path)
    write_atomically(path, _pdf(paper))


def _pdf(paper: str) -> bytes:
    """Written by hand, because Pillow cannot ask a viewer to print at true size."""
    page = draw_sheet(paper)
    rows, columns = page.shape
    width, height = (f"{dots / _DOTS_PER_MM / 25.4 * 72:.3f}" for dots in (columns, rows))

    def stream(keys: str, content: bytes) -> bytes:
        return f"<< {keys} /Length {len(content)} >>\nstream\n".encode() + content + b"\nendstream"

    objects = [
        b"<< /Type /Catalog /Pages 2 0 R /ViewerPreferences << /PrintScaling /None >> >>",
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {width} {height}] /Contents 4 0 R "
        "/Resources << /XObject << /Sheet 5 0 R >> >> >>".encode(),
        stream("", f"{width} 0 0 {height} 0 0 cm /Sheet Do".encode()),
        stream(
            f"/Type /XObject /Subtype /Image /Width {columns} /Height {rows} /ColorSpace /DeviceGray "
            "/BitsPerComponent 8 /Filter /FlateDecode",
            zlib.compress(page.tobytes()),
        ),
    ]
    body, index = b"%PDF-1.6\n% SoyOps marker sheet\n", "0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        index += f"{len(body):010} 00000 n \n"
        body += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    count = len(objects) + 1
    end = f"xref\n0 {count}\n{index}trailer\n<< /Size {count} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return body + end.encode()
