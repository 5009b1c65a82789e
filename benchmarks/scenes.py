"""Rendered fields, canopies and benches with objects of many shapes, from which `sprout` learns to draw tight boxes."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from soyops.core.boxes import Boxes
from soyops.core.images import Pixels
from soyops.core.outlines import Outlines, trace

SIDE = 512
_SPRITE = 192
_Points = NDArray[np.float64]  # from -1 to 1 across the sprite
_Floats = NDArray[np.float32]
_GREEN, _STRAW, _SOIL = (0.17, 0.42), (0.06, 0.16), (0.02, 0.13)  # ranges of hue


def _colour(random: Generator, hues: tuple[float, float], saturations: tuple[float, float] = (0.25, 0.85)) -> _Floats:
    hsv = [360 * random.uniform(*hues), random.uniform(*saturations), random.uniform(70, 220)]
    return np.asarray(cv2.cvtColor(np.array([[hsv]], np.float32), cv2.COLOR_HSV2RGB)[0, 0], np.float32)


def _noise(random: Generator, side: int) -> _Floats:
    """Of every scale, with a standard deviation of 1."""
    total, roughness = np.zeros((2, 2), np.float32), random.uniform(0.65, 1.15)
    for octave, cells in enumerate(side >> np.arange(int(np.log2(side)) - 2, -1, -1)):
        total = np.asarray(cv2.resize(total, (cells, cells)), np.float32)
        total += random.standard_normal((cells, cells), np.float32) * roughness**octave
    return (total - total.mean()) / total.std()


def _direction(angle: float | _Points) -> _Points:
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


class _Sprite:
    """One object, drawn part over part."""

    def __init__(self, random: Generator, colour: _Floats) -> None:
        self.random, self.colour = random, colour
        self.pixels = np.zeros((_SPRITE, _SPRITE, 4), np.uint8)
        self._rim = random.uniform(0.6, 1.05)

    def fill(self, outline: _Points, tint: float | _Floats = 1.0) -> None:
        colour = self.colour * tint * self.random.uniform(0.75, 1.2) * self.random.uniform(0.96, 1.04, 3)
        points = [np.round((outline.clip(-0.98, 0.98) + 1) * _SPRITE / 2).astype(np.int32)]
        cv2.fillPoly(self.pixels, points, (*colour.tolist(), 255))
        cv2.polylines(self.pixels, points, True, (*(colour * self._rim).tolist(), 255))

    def band(
        self, start: _Points, angle: float, length: float, widths: _Points, tint: float = 1, bend: float = 0.4
    ) -> None:
        """A leaf, blade, stalk or pod: a bent line with a half-width at each of its points."""
        angles = angle + self.random.normal(0, bend) * np.linspace(-0.5, 0.5, len(widths))
        spine = start + np.cumsum(_direction(angles), axis=0) * length / len(widths)
        across = _direction(angles + np.pi / 2) * widths[:, None]
        self.fill(np.vstack([spine + across, (spine - across)[::-1]]), tint)

    def leaf(self, start: _Points, angle: float, length: float, width: float, lobes: int = 0) -> None:
        along = np.linspace(0, 1, 32)
        widths = np.sin(np.pi * along ** self.random.uniform(0.7, 1.3)).clip(0) ** 0.7 * width * length
        self.band(start, angle, length, widths * (1 - 0.6 * np.sin(np.pi * along * lobes) ** 2))
        if self.random.random() < 0.5:
            self.band(start, angle, 0.8 * length, np.full(8, 0.003), 1.2, bend=0)

    def oval(
        self, centre: _Points, radius: float, slimness: float = 1, lumps: float = 0.02, tint: float | _Floats = 1.0
    ) -> None:
        angles = np.linspace(0, 2 * np.pi, 48)
        waves = sum(self.random.normal(0, lumps) * np.sin(n * angles + self.random.uniform(0, 7)) for n in range(2, 7))
        self.fill(centre + _direction(angles) * np.reshape(radius * (1 + waves), (-1, 1)) * (1, slimness), tint)

    def around(self, least: int, most: int) -> _Points:
        count = self.random.integers(least, most + 1)
        return (np.arange(count) + self.random.normal(0, 0.2, count)) * 2 * np.pi / count

    def lit(self) -> _Floats:
        """With its colours multiplied by its opacity, so that resizing leaves no dark fringe."""
        random, pixels = self.random, self.pixels.astype(np.float32)
        height = cv2.GaussianBlur(np.sqrt(cv2.distanceTransform(self.pixels[..., 3].copy(), cv2.DIST_L2, 3)), (5, 5), 0)
        light = cv2.Sobel(height, cv2.CV_32F, 1, 0) * random.uniform(0, 0.12) + _noise(
            random, _SPRITE
        ) * random.uniform(0.03, 0.2)
        pixels[..., :3] *= (1 + light).clip(0.2, 2)[..., None]
        pixels[..., 3] /= 255
        return pixels


_MIDDLE = np.zeros(2)


def _rosette(sprite: _Sprite, leaves: tuple[int, int], widths: tuple[float, float], lobes: int = 0) -> None:
    width = sprite.random.uniform(*widths)
    for angle in sprite.random.permutation(sprite.around(*leaves)):
        sprite.leaf(_MIDDLE, angle, sprite.random.uniform(0.45, 0.95), width, lobes)


def _compound(sprite: _Sprite, stalks: tuple[int, int], pairs: int, leaflet: float) -> None:
    for angle in sprite.around(*stalks):
        reach = sprite.random.uniform(0.2, 0.95 - leaflet)
        sprite.band(_MIDDLE, angle, reach, np.full(8, 0.008), bend=0)
        for share in np.linspace(1, 0.3, pairs):
            for turn in (-1.3, 1.3, 0) if share == 1 else (-1.2, 1.2):
                sprite.leaf(
                    _direction(angle) * reach * share, angle + turn, leaflet * sprite.random.uniform(0.7, 1), 0.3
                )


def _bush(sprite: _Sprite) -> None:
    random, leaf = sprite.random, sprite.random.uniform(0.14, 0.32)
    clumps = random.uniform(-0.4, 0.4, (random.integers(2, 7), 2))
    for _ in range(random.integers(30, 90)):
        place = (random.choice(clumps) + random.normal(0, 0.15, 2)).clip(-0.68, 0.68)
        sprite.leaf(place, random.uniform(0, 7), leaf * random.uniform(0.6, 1), 0.33)


def _fruit(sprite: _Sprite, slimness: tuple[float, float], lumps: float = 0.02) -> None:
    sprite.oval(_MIDDLE, 0.72, sprite.random.uniform(*slimness), lumps)


def _bunch(sprite: _Sprite) -> None:
    for x in sprite.random.uniform(-0.75, 0.75, sprite.random.integers(12, 50)):
        sprite.oval(np.array([x, sprite.random.uniform(-0.3, 0.3) * (1 - x)]), 0.13)


def _flower(sprite: _Sprite) -> None:
    for angle in sprite.around(5, 14):
        sprite.leaf(_MIDDLE, angle, 0.9, 0.22)
    sprite.oval(_MIDDLE, sprite.random.uniform(0.1, 0.35), tint=np.array([1, 0.8, 0.2], np.float32))


def _ear(sprite: _Sprite) -> None:
    for x in np.linspace(0.6, -0.9, sprite.random.integers(8, 16)):
        for turn in (-0.6, 0.6, 0):
            sprite.leaf(np.array([x, 0]), turn, 0.3, 0.2)


def _pod(sprite: _Sprite, seeds: int) -> None:
    along, length = np.linspace(0, 1, 48), 0.55 + 0.32 * seeds
    waists = 1 - sprite.random.uniform(0.15, 0.4) * np.cos(np.pi * along * seeds) ** 2
    widths = np.sin(np.pi * along).clip(0) ** 0.35 * waists * sprite.random.uniform(0.12, 0.22)
    sprite.band(np.array([-length / 2, 0]), 0, length, widths, bend=0.5)


def _insect(sprite: _Sprite) -> None:
    for angle in (-2.2, -1.6, -1, 1, 1.6, 2.2, -0.3, 0.3):
        sprite.band(_MIDDLE, angle, sprite.random.uniform(0.5, 0.9), np.full(8, 0.012), 0.5, bend=1)
    for x, radius in ((-0.35, 0.45), (0.15, 0.22), (0.42, 0.13)):
        sprite.oval(np.array([x, 0]), radius, 0.65, tint=0.6)


def _stick(sprite: _Sprite) -> None:
    sprite.band(np.array([-0.95, 0]), 0, 1.9, np.full(16, sprite.random.uniform(0.006, 0.03)))


def _loose_leaf(sprite: _Sprite) -> None:
    sprite.leaf(np.array([-0.9, 0]), 0, 1.8, sprite.random.uniform(0.1, 0.35))


_Shape = Callable[[_Sprite], None]
_PLANTS: dict[str, _Shape] = {
    "seedling": partial(_rosette, leaves=(2, 4), widths=(0.2, 0.4)),
    "rosette": partial(_rosette, leaves=(6, 14), widths=(0.15, 0.3)),
    "lobed rosette": partial(_rosette, leaves=(4, 10), widths=(0.15, 0.25), lobes=5),
    "grass": partial(_rosette, leaves=(3, 16), widths=(0.02, 0.06)),
    "trifoliate": partial(_compound, stalks=(1, 6), pairs=1, leaflet=0.42),
    "pinnate": partial(_compound, stalks=(3, 6), pairs=4, leaflet=0.18),
    "bush": _bush,
}
_PODS: dict[str, _Shape] = {f"pod of {seeds}": partial(_pod, seeds=seeds) for seeds in range(1, 5)}
_ORGANS: dict[str, _Shape] = {
    "round fruit": partial(_fruit, slimness=(0.85, 1)),
    "long fruit": partial(_fruit, slimness=(0.3, 0.65)),
    "bunch": _bunch,
    "flower": _flower,
    "ear": _ear,
    "insect": _insect,
}
_SHAPES = _PLANTS | _PODS | _ORGANS
CLASSES = tuple(_SHAPES)


class _Scene:
    def __init__(self, random: Generator, ground: _Floats, roughness: float) -> None:
        self.random = random
        self.pixels = ground * (1 + roughness * _noise(random, SIDE))[..., None]
        self.owners = np.full((SIDE, SIDE), -1, np.int32)  # the labelled object that each pixel shows
        self.objects: list[tuple[int, int]] = []  # the class and the whole area of each
        self._shadow = random.uniform(0, 0.6), random.normal(0, 0.05, 2)

    def sprites(self, shape: _Shape, colour: _Floats, count: int = 4) -> list[_Floats]:
        drawn = [
            _Sprite(self.random, colour * self.random.uniform(0.88, 1.12, 3).astype(np.float32)) for _ in range(count)
        ]
        for sprite in drawn:
            shape(sprite)
        return [sprite.lit() for sprite in drawn]

    def scatter(self, sprites: list[_Floats], count: int, size: float, label: str | None = None) -> None:
        for _ in range(count):
            self.place(sprites, self.random.uniform(0, SIDE, 2), size * self.random.lognormal(0, 0.3), label)

    def place(
        self, sprites: list[_Floats], centre: _Points, size: float, label: str | None, degrees: float | None = None
    ) -> None:
        random, side = self.random, int(np.clip(size, 10, 420))
        sprite = sprites[random.integers(len(sprites))]
        while len(sprite) >= 2 * side:
            sprite = np.asarray(cv2.resize(sprite, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.float32)
        half, degrees = len(sprite) / 2, random.uniform(0, 360) if degrees is None else degrees
        matrix = cv2.getRotationMatrix2D((half, half), degrees, side / len(sprite))
        low, high = ((centre + sign * 0.62 * side).astype(int).clip(0, SIDE) for sign in (-1, 1))
        if (high - low).min() < 2:
            return
        matrix[:, 2] += centre - half - low
        window, size_wh = np.s_[low[1] : high[1], low[0] : high[0]], (high - low).tolist()
        placed = cv2.warpAffine(sprite, matrix, size_wh)
        opacity, (depth, offset) = placed[..., 3], self._shadow
        shadow = cv2.blur(cv2.warpAffine(opacity, np.c_[np.eye(2), offset * side], size_wh), (3, 3))
        self.pixels[window] *= ((1 - depth * shadow) * (1 - opacity))[..., None]
        self.pixels[window] += placed[..., :3] * random.uniform(0.75, 1.2)
        self.owners[window][opacity > 0.35] = len(self.objects) if label else -1
        if label:
            self.objects.append((CLASSES.index(label), int((opacity > 0.35).sum())))

    def some(self, shapes: dict[str, _Shape], hues: tuple[float, float], cover: float) -> None:
        """A few kinds, in numbers that hide about that share of the picture."""
        random = self.random
        kinds = random.choice(list(shapes), random.integers(1, 4), replace=False).tolist()
        for kind in kinds:
            size = np.exp(random.uniform(np.log(26), np.log(220)))
            count = int(np.clip(cover / len(kinds) * (SIDE / size) ** 2 * random.uniform(0.2, 1), 1, 40))
            self.scatter(self.sprites(shapes[kind], _colour(random, hues)), count, size, kind)

    def boxes(self) -> Boxes:
        """Around what can be seen of each object. One that is mostly hidden is an ignore region."""
        rows, columns = np.nonzero(self.owners >= 0)
        owners, places = self.owners[rows, columns], np.c_[columns, rows]
        low, high = np.full((len(self.objects), 2), SIDE), np.zeros((len(self.objects), 2), int)
        np.minimum.at(low, owners, places)
        np.maximum.at(high, owners, places + 1)
        class_ids, areas = np.array(self.objects, int).reshape(-1, 2).T
        seen = np.bincount(owners, minlength=len(areas))
        xyxy, ignore = np.hstack([low, high]), (seen < 0.35 * areas) | (seen < 16)
        outlines = Outlines.of([[] if ignore[owner] else self._rings(owner, *box) for owner, box in enumerate(xyxy)])
        return Boxes(xyxy, class_ids, ignore=ignore, outlines=outlines)[seen > 3]

    def _rings(self, owner: int, left: int, top: int, right: int, bottom: int) -> list[_Points]:
        """As a person would draw them: with few points, and without specks."""
        rings = (ring.astype(np.float32) for ring in trace(self.owners[top:bottom, left:right] == owner))
        simple = (cv2.approxPolyDP(ring, 1.0, True)[:, 0] for ring in rings if cv2.contourArea(ring) >= 12)
        return [np.add(ring, (left, top)) for ring in simple if len(ring) > 2]


def _field(random: Generator) -> _Scene:
    scene = _Scene(random, _colour(random, _SOIL, (0.05, 0.6)), random.uniform(0.05, 0.3))
    for shape, hues, size in ((partial(_fruit, slimness=(0.5, 1), lumps=0.08), _SOIL, 18), (_stick, _STRAW, 70)):
        clutter = scene.sprites(shape, _colour(random, hues, (0.05, 0.45)), 3)
        scene.scatter(clutter, int(120 * random.random() ** 2), size * random.uniform(0.5, 1.5))
    scene.some(_PLANTS, _GREEN if random.random() < 0.9 else (0, 1), 1.3)
    return scene


def _canopy(random: Generator) -> _Scene:
    hues = _GREEN if random.random() < 0.75 else _STRAW
    scene = _Scene(random, _colour(random, (0, 0.65), (0, 0.6)), random.uniform(0.1, 0.4))
    leaves, size = scene.sprites(_loose_leaf, _colour(random, hues)), random.uniform(30, 110)
    sticks = scene.sprites(_stick, _colour(random, _SOIL), 2)
    scene.scatter(leaves, int(9000 / size), size)
    scene.scatter(sticks, int(random.integers(6)), 300)
    scene.some(_ORGANS if random.random() < 0.8 else _PODS, hues if random.random() < 0.5 else (0, 1), 0.7)
    scene.scatter(leaves, int(random.uniform(0, 2000) / size), size)
    return scene


def _bench(random: Generator) -> _Scene:
    scene = _Scene(random, _colour(random, (0, 1), (0, 0.6)) * random.uniform(0.2, 1.2), random.uniform(0.01, 0.1))
    scene.some(_SHAPES, (0, 1), 1.0)
    return scene


def _pod_plant(random: Generator) -> _Scene:
    """A mature plant laid on a cloth: thin pods in clusters along stems of their own colour."""
    scene = _Scene(random, _colour(random, (0, 1), (0, 0.5)) * random.uniform(0.1, 1.3), random.uniform(0.01, 0.15))
    colour, size = _colour(random, _STRAW if random.random() < 0.8 else _GREEN), random.uniform(28, 90)
    stems, pods = scene.sprites(_stick, colour, 2), {name: scene.sprites(_PODS[name], colour, 2) for name in _PODS}
    upright = random.uniform(0, 2 * np.pi)
    for _ in range(random.integers(2, 6)):
        centre, angle = random.uniform(0.15, 0.85, 2) * SIDE, upright + random.normal(0, 0.4)
        scene.place(stems, centre, 420, None, -np.degrees(angle))
        for node in centre + np.arange(-190, 190, size * random.uniform(0.6, 1.2))[:, None] * _direction(angle):
            for turn in angle + random.normal(0, 1.1, random.integers(4)):
                name = str(random.choice(list(pods)))
                scene.place(pods[name], node + _direction(turn) * size * 0.4, size, name, -np.degrees(turn))
    return scene


def render_scene(number: int) -> tuple[Pixels, Boxes]:
    random = np.random.default_rng(number)
    scene = (_field, _canopy, _field, _pod_plant, _field, _canopy, _bench)[number % 7](random)
    shade = cv2.resize(_noise(random, 32), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC) * random.uniform(0.3, 4)
    light = 1 + 0.35 * random.random() ** 2 * np.tanh(shade)
    pixels = cv2.GaussianBlur(scene.pixels * light[..., None], (0, 0), random.uniform(0.3, 1.2))
    pixels = pixels + random.standard_normal((SIDE, SIDE, 1), np.float32) * random.uniform(0, 6)
    return pixels.clip(0, 255).astype(np.uint8), scene.boxes()
