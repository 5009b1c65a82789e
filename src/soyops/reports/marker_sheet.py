"""The marker sheet as a page to print."""

import zlib
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.core.outputs import OutputKind
from soyops.inference.sheet import DICTIONARY, PAPERS

_FILE = OutputKind("a marker sheet", rb"%PDF-1\.6\n% SoyOps marker sheet")
_DOTS_PER_MM = 10
_RULER_MM = 200
_INK = 130  # grey, so that a model does not take the writing for objects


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
