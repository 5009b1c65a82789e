"""Pascal VOC's SegmentationObject: a PNG for each photo, in which each object has a colour of its own."""

import posixpath

import numpy as np

from soyops.core.boxes import Boxes, pairwise_iou
from soyops.data.formats.labels import Findings, Labels
from soyops.data.formats.listing import stem_of
from soyops.data.formats.masks import from_mask, open_png
from soyops.data.problems import Unusable

_BORDER_RGB = (224, 224, 192)  # of the pixels that VOC leaves undecided
_MOST_COLOURS = 2000
_MIN_IOU = 0.5


def add_mask_outlines(labels: Labels, findings: Findings) -> None:
    """Each colour goes to the box that it fills, because tools do not agree on their order."""
    file = posixpath.join(posixpath.dirname(posixpath.dirname(labels.file)), "SegmentationObject", stem_of(labels.file))
    if all(labels.outlines) or not (findings.listing.root / (file := f"{file}.png")).exists():
        return
    with findings.reading_outline(labels):
        image = open_png(findings.listing.read_bytes(file)).convert("RGB")
        colours = image.getcolors(_MOST_COLOURS)
        if colours is None or labels.recorded_wh not in (None, image.size):
            raise Unusable("malformed label", "it is no mask of this photo")
        codes = np.asarray(image.convert("RGBX")).view("<u4")[..., 0] & 0xFFFFFF
        wanted = (np.dot(rgb, (1, 1 << 8, 1 << 16)) for _, rgb in colours if rgb not in ((0, 0, 0), _BORDER_RGB))
        figures = [from_mask(codes == code) for code in wanted]
        found = Boxes([figure.corners for figure in figures], [0] * len(figures))
        iou = pairwise_iou(Boxes(labels.corners, [0] * len(labels.names)), found)
        while iou.max(initial=0) >= _MIN_IOU:
            row, column = np.unravel_index(iou.argmax(), iou.shape)
            labels.outlines[row] = labels.outlines[row] or figures[column].rings
            iou[row], iou[:, column] = 0, 0
