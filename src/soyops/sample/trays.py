"""Photos of trays of detached soybean pods, rendered from a seed."""

from dataclasses import dataclass

import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.images import Pixels
from soyops.core.outlines import Outlines
from soyops.sample.backgrounds import draw_background
from soyops.sample.exact import Field, Sampler, blur, coordinates
from soyops.sample.layout import PlacedPod, scatter_pods
from soyops.sample.pods import PodStyle

CLASSES = ("1-seed", "2-seed", "3-seed", "4-seed")
SIZE_WH = (768, 576)
_SHADOW_REACH = 8
_PODS, _BACKGROUND, _CAMERA = range(3)  # a random stream each


@dataclass(frozen=True)
class Tray:
    """A scene before it is photographed."""

    seed: int
    index: int
    style: PodStyle
    pods: list[PlacedPod]

    @property
    def boxes(self) -> Boxes:
        """Each outline is the whole pod's, also where another pod lies on it."""
        return Boxes(
            [placed.xyxy for placed in self.pods],
            [len(placed.pod.shape.seeds) - 1 for placed in self.pods],
            outlines=Outlines.of([[np.add(placed.pod.outline, (placed.left, placed.top))] for placed in self.pods]),
        )


def render_tray(seed: int, index: int) -> tuple[Pixels, Boxes]:
    """Photo number `index` of the set `seed`, and its labels. Both are the same on every machine."""
    tray = lay_tray(seed, index)
    return photograph(tray), tray.boxes


def lay_tray(seed: int, index: int) -> Tray:
    rng = Sampler(seed, index, _PODS)
    style = PodStyle.draw(rng)
    return Tray(seed, index, style, scatter_pods(rng, style, SIZE_WH))


def photograph(tray: Tray) -> Pixels:
    rng = Sampler(tray.seed, tray.index, _BACKGROUND)
    canvas = draw_background(rng, SIZE_WH)
    darkness = rng.between(0.35, 0.6)
    for placed in tray.pods:
        _cast_shadow(canvas, placed, tray.style, darkness)
        patch = canvas[:, *placed.window]
        patch += (placed.pod.colour - patch) * placed.pod.alpha
    return _expose(Sampler(tray.seed, tray.index, _CAMERA), canvas)


def _cast_shadow(canvas: Field, placed: PlacedPod, style: PodStyle, darkness: float) -> None:
    reach = _SHADOW_REACH
    height, width = placed.pod.alpha.shape
    shadow = np.zeros((height + 2 * reach, width + 2 * reach), np.float32)
    shadow[reach:-reach, reach:-reach] = placed.pod.alpha
    shadow = blur(blur(shadow, 0.3), 0.28, step=2)
    left, top = (
        at - reach - round(toward * 5) for at, toward in ((placed.left, style.lamp[0]), (placed.top, style.lamp[1]))
    )
    canvas[:, top : top + shadow.shape[0], left : left + shadow.shape[1]] *= 1 - shadow * darkness


def _expose(rng: Sampler, canvas: Field) -> Pixels:
    """Uneven light, white balance, a soft lens and sensor noise."""
    _, height, width = canvas.shape
    x, y = (axis / width for axis in coordinates(height, width))
    vignette = rng.between(0.1, 0.55)
    light = (1 + x * rng.around(0, 0.3) - x * x * vignette) + (y * rng.around(0, 0.3) - y * y * vignette)
    canvas *= light + rng.clouds(height, width, 260) * 0.07
    warmth = rng.around(0, 0.06)
    canvas *= rng.tint((1.02 + warmth, 1.02, 1.02 - warmth), 0.12, 0.01)
    canvas = blur(canvas, rng.between(0.03, 0.17))
    canvas += (rng.grain(height, width) + rng.grain(height, width)) * rng.between(1.5, 5)
    return np.stack(list(canvas.clip(0, 255, out=canvas).astype(np.uint8)), axis=-1)
