"""What goes beside a plain file: its numbers, the steps around it in words, and the example."""

import importlib.metadata
import re
import textwrap
from pathlib import Path
from typing import Any, Self

from PIL import Image

from soyops.core.images import PAD_VALUE, Pixels
from soyops.core.schema import Frozen
from soyops.exporting import example
from soyops.exporting.formats import FILES, RUNTIMES, Format
from soyops.inference.bundle import Bundle, Precision
from soyops.inference.identity import Identity

SAMPLE_FILE = "sample.png"
_README = """{name} for {runtime}, exported by SoyOps

  python -m pip install -r requirements.txt
  python example.py PHOTO...

It needs Python 3.10 or later. To check a device, run it on {sample}, which should give these counts:

{counts}

It gives boxes only: no outlines, and no warnings. It does not adapt to a photo's light or distance, so give it photos like those that it learned from. model.json has the numbers below, and the gate's verdict on this folder.

Before the network

  1. Turn the photo upright by its EXIF tag, and make it 8-bit RGB.
  2. Scale it until its longer side is {image_size} px. Average over areas to shrink it twice or more, and otherwise sample it bilinearly.
  3. {placing}
  4. Pass it as `image`: float32, {batch}3 x {side} x {side}, in the order red, green, blue, from 0 to 255. Do not normalise it.

The network is in {files}. Run it in {precision}, as the gate did. A runtime that is left to compute in 16 bits gives other answers.

After the network

  `xyxy` ({batch}candidates x 4) has each box's left, top, right and bottom, in pixels of the input. `scores` ({batch}candidates x {class_count}) has its score from 0 to 1 for each class, in the order of the thresholds below.

  1. Each pair of a box and a class is a candidate. Clip the boxes to the scaled photo.
  2. Go through those that reach the lowest threshold, best score first. Drop each one that has an IoU over {iou} with one {rivals} that was kept.{voting}
  3. Keep those that reach their class's threshold, and scale them back to the photo.

Thresholds

{thresholds}
"""  # noqa: E501
_ONE_INPUT = "Put it at the top left of a square of {side} px that is filled with grey {grey}."
_TILES = (
    "Cut it into squares of {side} px that overlap by {overlap} px or more, and fill what lies beyond the photo with "
    "grey {grey}. Of a square's boxes, keep those whose centres lie on its own side of the middle of each overlap."
)
_VOTING = (
    " Move each kept box to the mean, weighted by score, of the candidates of its class that have at least half its "
    "score and an IoU of 0.7 or more with it."
)


class Description(Frozen):
    """model.json."""

    format_version: int = 1
    model: str | None
    version: int | None
    bundle_hash: str
    format: Format
    precision: Precision
    classes: tuple[str, ...]
    thresholds: dict[str, float]
    image_size: int  # the photo's longer side, once it is scaled
    input_size: int  # both sides of the network's input
    tile_overlap: int
    pad_value: int = PAD_VALUE
    suppression_iou: float
    suppress_across_classes: bool
    box_voting: bool
    gated_with: str  # the runtime and its version
    gate: dict[str, Any] | None = None

    @classmethod
    def of(cls, bundle: Bundle, identity: Identity, to: Format, precision: Precision) -> Self:
        """The input is square, so that a photo has the same scale whichever way the camera is held."""
        manifest, processing = bundle.manifest, bundle.manifest.processing
        side = processing.tiling.size if processing.tiling else processing.image_size
        return cls(
            model=identity.model,
            version=identity.version,
            bundle_hash=bundle.sha256,
            format=to,
            precision=precision,
            classes=manifest.classes,
            thresholds=manifest.thresholds,
            image_size=processing.image_size,
            input_size=side + -side % processing.stride,
            tile_overlap=processing.tiling.overlap if processing.tiling else 0,
            suppression_iou=processing.suppression.iou,
            suppress_across_classes=processing.suppression.across_classes,
            box_voting=processing.box_voting,
            gated_with=f"{RUNTIMES[to]} {importlib.metadata.version(RUNTIMES[to])}",
        )

    def save(self, folder: Path) -> None:
        (folder / "model.json").write_text(self.model_dump_json(indent=2), "utf-8")

    def in_words(self, sample_counts: dict[str, int]) -> str:
        placing = _TILES if self.image_size > self.input_size else _ONE_INPUT
        text = _README.format(
            name=f"{self.model}:{self.version}",
            runtime=RUNTIMES[self.format],
            sample=SAMPLE_FILE,
            counts="\n".join(f"  {name}: {count}" for name, count in sample_counts.items()),
            image_size=self.image_size,
            placing=placing.format(side=self.input_size, overlap=self.tile_overlap, grey=self.pad_value),
            batch="" if self.format == "ncnn" else "1 x ",
            side=self.input_size,
            files=" and ".join(FILES[self.format]),
            precision="INT8, with the rest in fp32" if self.precision == "int8" else self.precision,
            class_count=len(self.classes),
            iou=self.suppression_iou,
            rivals="of any class" if self.suppress_across_classes else "of its class",
            voting=_VOTING if self.box_voting else "",
            thresholds="\n".join(f"  {name}: {self.thresholds[name]:.4g}" for name in self.classes),
        )
        return "".join(f"{_wrapped(line)}\n" for line in text.splitlines())


def requirements_for(to: Format) -> list[str]:
    """Not exact, since a device's own Python decides. Only ONNX files are sure to load in an older runtime."""
    runtime = RUNTIMES[to]
    return ["numpy", "pillow", runtime if to == "onnx" else f"{runtime}>={importlib.metadata.version(runtime)}"]


def write_guide(description: Description, detector: example.Detector, sample: Pixels, folder: Path) -> None:
    """The example, what it needs, and a photo with the counts that it should give."""
    Image.fromarray(sample).save(folder / SAMPLE_FILE)
    counts = example.count(detector(folder / SAMPLE_FILE), list(description.classes))
    (folder / "README.txt").write_text(description.in_words(counts), "utf-8")
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements_for(description.format)))
    (folder / "example.py").write_bytes(Path(example.__file__).read_bytes())


def _wrapped(line: str) -> str:
    margin = re.match(r"(  (\d\. )?)?", line)
    return textwrap.fill(line, 100, subsequent_indent=" " * len(margin[0]) if margin else "")
