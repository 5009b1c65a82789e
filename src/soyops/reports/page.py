"""Pages that load nothing: styles, plots and photos are all inside, and users' text is escaped."""

import base64
import io
from typing import TYPE_CHECKING, Any

import jinja2

from soyops.core.images import Pixels, encode_jpeg
from soyops.gate.verdict import figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("soyops.reports", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["figure"] = figure


def render_page(template_name: str, **context: Any) -> str:
    return _TEMPLATES.get_template(template_name).render(**context)


def figure_uri(plot: "Figure") -> str:
    """SVG with its text left as text, so that the browser's fonts draw any script."""
    import warnings

    import matplotlib

    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plot.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return data_uri("image/svg+xml", buffer.getvalue())


def photo_uri(pixels: Pixels) -> str:
    return data_uri("image/jpeg", encode_jpeg(pixels, quality=82))


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
