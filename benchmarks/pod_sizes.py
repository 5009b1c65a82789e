"""How far a model's lengths and widths are from the true ones, on rendered trays that it has not seen.

    python benchmarks/pod_sizes.py WORKSPACE [--model NAME:VERSION] [--trays 20]

The model must have learned outlines, as from `soyops.sample.export.write_sample(folder, outlines=True)`.
"""

import argparse
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from soyops import Workspace
from soyops.core.boxes import Boxes, pairwise_iou
from soyops.core.images import Pixels, encode_jpeg
from soyops.core.measures import Floats, projected
from soyops.inference.prediction import Prediction
from soyops.inference.sheet import PAPERS
from soyops.reports.marker_sheet import draw_sheet
from soyops.sample.trays import SIZE_WH, Tray, lay_tray, photograph

SEED = 18  # the sample that models learn from is seed 0
MM_PER_PIXEL = 0.5  # a seed is then about 7 mm wide
_FOCAL_LENGTH = 0.8 * SIZE_WH[0]  # a phone's main camera
_MIDDLE = np.divide(SIZE_WH, 2)


@dataclass(frozen=True)
class Scene:
    pixels: Pixels
    boxes: Boxes
    sizes_mm: Floats  # each pod's length and width

    @classmethod
    def flat(cls, index: int) -> Scene:
        tray = lay_tray(SEED, index)
        return cls(photograph(tray), tray.boxes, _sizes_mm(tray))

    @classmethod
    def with_markers(cls, index: int, tilt: float, shown: Iterable[int] = range(6)) -> Scene:
        """The markers of an A4 sheet lie in the tray, clear of pods. Each tray's camera leans another way."""
        (width, height), layout = PAPERS["a4"]
        page = cv2.resize(
            draw_sheet("a4"), (round(width / MM_PER_PIXEL), round(height / MM_PER_PIXEL)), None, 0, 0, cv2.INTER_AREA
        )
        markers = np.array(list(layout.markers.values()))[list(shown)]
        cards = (np.hstack([markers[:, 0] - 4, markers[:, 2] + 4]) / MM_PER_PIXEL).astype(int)  # with a white rim
        in_photo, in_page = (cards + np.tile(size, 2) // 2 for size in (SIZE_WH, page.shape[::-1]))

        tray = lay_tray(SEED, index)
        is_clear = ~pairwise_iou(tray.boxes, Boxes(in_photo, [0] * len(cards))).any(axis=1)
        tray = replace(tray, pods=[pod for pod, clear in zip(tray.pods, is_clear, strict=True) if clear])
        pixels = photograph(tray)
        for (left, top, right, bottom), (x0, y0, x1, y1) in zip(in_photo, in_page, strict=True):
            pixels[top:bottom, left:right] = 30 + 0.75 * page[y0:y1, x0:x1, None]
        return cls(pixels, tray.boxes, _sizes_mm(tray)).tilted(tilt, towards=137.5 * index)

    def tilted(self, degrees: float, towards: float) -> Scene:
        """As a camera sees it that swings round the tray's middle. Pods that leave the photo are dropped."""
        axis = np.array([math.cos(math.radians(towards)), math.sin(math.radians(towards)), 0])
        turn = cv2.Rodrigues(axis * math.radians(degrees))[0]
        camera = np.array([[_FOCAL_LENGTH, 0, _MIDDLE[0]], [0, _FOCAL_LENGTH, _MIDDLE[1]], [0, 0, 1]])
        view = camera @ np.column_stack([turn[:, :2], (0, 0, _FOCAL_LENGTH)]) @ _shift(*-_MIDDLE)
        between_centres = _shift(-0.5, -0.5) @ view @ _shift(0.5, 0.5)
        table = np.median(self.pixels, axis=(0, 1)).tolist()
        pixels = cv2.warpPerspective(self.pixels, between_centres, SIZE_WH, flags=cv2.INTER_CUBIC, borderValue=table)
        outlines = self.boxes.all_outlines.moved_to(projected(self.boxes.all_outlines.points, view))
        boxes = Boxes(outlines.extents(), self.boxes.class_ids, outlines=outlines).clipped(SIZE_WH)
        in_view = boxes.areas > 0
        return Scene(np.asarray(pixels, np.uint8), boxes[in_view], self.sizes_mm[in_view])

    def errors(self, prediction: Prediction) -> Floats:
        """In length and width, as shares, for each pod that was found and that counts towards the means."""
        if not (sizes := prediction.sizes):
            raise SystemExit("The model gives no outlines. Train it on trays with outlines.")
        overlaps = pairwise_iou(prediction.boxes, self.boxes)
        counted = (overlaps.max(axis=1) > 0.5) & sizes.is_measured
        return (np.column_stack([sizes.length, sizes.width]) / self.sizes_mm[overlaps.argmax(axis=1)] - 1)[counted]


def _sizes_mm(tray: Tray) -> Floats:
    return np.array([(placed.pod.length, placed.pod.width) for placed in tray.pods]) * MM_PER_PIXEL


def _shift(x: float, y: float) -> Floats:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace")
    parser.add_argument("--model", help="the champion, if left out")
    parser.add_argument("--trays", type=int, default=20)
    arguments = parser.parse_args()
    detector = Workspace(arguments.workspace).detector(arguments.model)
    print(
        f"{detector.precision}, {arguments.trays} trays. Medians of the error's size, and in brackets of the error.\n"
    )
    print("| Photos | Pods | Measured | Length | Width | Photos with a warning |\n|---|---|---|---|---|---|")
    for name, scene_of, options in (
        ("From above, `--mm-per-pixel`", Scene.flat, {"mm_per_pixel": MM_PER_PIXEL}),
        ("From above, `--marker`", partial(Scene.with_markers, tilt=0), {"marker": True}),
        ("Tilted by 15°, `--marker`", partial(Scene.with_markers, tilt=15), {"marker": True}),
    ):
        scenes = [scene_of(index) for index in range(arguments.trays)]
        answers = [detector(encode_jpeg(scene.pixels, 90), **options) for scene in scenes]
        errors = np.vstack([scene.errors(answer) for scene, answer in zip(scenes, answers, strict=True)])
        figures = [f"{np.median(np.abs(one)):.1%} ({np.median(one):+.1%})" for one in errors.T]
        kinds = Counter(warning.kind for answer in answers for warning in answer.warnings)
        warned = ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "none"
        pods = sum(len(scene.boxes) for scene in scenes)
        print(f"| {name} | {pods} | {len(errors)} | {' | '.join(figures)} | {warned} |")


if __name__ == "__main__":
    main()
