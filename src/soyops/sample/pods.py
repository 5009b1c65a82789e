"""One pod: an outline and a relief along a curved spine, shaded under the tray's lamp."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from soyops.core.outlines import Points
from soyops.sample.exact import Colour, Field, Sampler, coordinates, smoothstep, unit

CLASS_WEIGHTS = (14, 30, 32, 23)  # one to four seeds, as in the FEI-YOLO paper's photos
RIPE_COLOURS: tuple[Colour, ...] = ((218, 194, 138), (196, 162, 106), (166, 126, 80), (132, 98, 64), (106, 80, 58))
GREENISH: Colour = (160, 158, 92)
_FUZZ = np.array((226, 208, 170), np.float32)[:, None, None]
_SAMPLES_PER_PIXEL = 8
_TEXTURE_SIDE = 256
_OUTLINE_STEP = 1.5  # pixels along the spine


@dataclass(frozen=True)
class PodStyle:
    """What the pods of one photo share."""

    seed_size: float  # pixels; stands for the camera's distance
    ripeness: float  # 0 is straw and 1 is dark brown
    lamp: tuple[float, float, float]  # a unit vector towards the light
    mottle: Field
    speckle: Field

    @classmethod
    def draw(cls, rng: Sampler) -> PodStyle:
        (x, y), slant = rng.direction(), rng.between(0.35, 0.62)
        side = _TEXTURE_SIDE
        return cls(
            seed_size=rng.between(12.7, 15.0),
            ripeness=rng.between(0.12, 0.72),
            lamp=(x * slant, y * slant, math.sqrt(1 - slant * slant)),
            mottle=rng.clouds(side, side, 13) * 0.6 + rng.clouds(side, side, 5) * 0.4,
            speckle=rng.clouds(side, side, 2) * 0.7 + rng.grain(side, side) * 0.5,
        )


@dataclass(frozen=True)
class Shape:
    """In pixels along the spine, which runs from the stalk to the beak and has its middle at 0."""

    seed_size: float
    seeds: list[tuple[float, float, float]]  # centre, half-length, half-width
    waists: list[float]  # after each seed but the last: how much of the width is pinched away
    stalk: float
    neck: float
    shoulder: float
    beak: float
    length: float
    curvature: float

    @classmethod
    def draw(cls, rng: Sampler, seed_count: int, typical_size: float) -> Shape:
        # Seeds run smaller and closer in a fuller pod, so a roomy two-seed pod is as long as a crowded three-seed one.
        size = typical_size * (rng.between(0.865, 1.135) if seed_count > 2 else rng.between(0.89, 1.135))
        pitch = size * rng.around((1.25, 1.3, 1.07, 1.06)[seed_count - 1], 0.15)
        stalk, neck, shoulder, beak = (
            size * rng.between(low, high) for low, high in ((0.1, 0.5), (0.68, 1.3), (0.66, 1.25), (0.15, 0.36))
        )
        gaps = [pitch * rng.around(1, 0.05) for _ in range(seed_count - 1)]
        length = stalk + neck + math.fsum(gaps) + shoulder + beak
        centre, seeds = stalk + neck - length / 2, []
        for gap in (*gaps, 0):
            plumpness = rng.around(1, 0.06)
            seeds.append((centre, min(pitch, size * 1.2) / 2 * plumpness, size / 2 * plumpness))
            centre += gap
        pinch = rng.between(0.13, 0.28)
        waists = [pinch * rng.around(1, 0.3) for _ in gaps]
        curvature = rng.between(-0.2, 1.4) / max(length, 4 * size)
        return cls(size, seeds, waists, stalk, neck, shoulder, beak, length, curvature)


@dataclass(frozen=True)
class Pod:
    shape: Shape
    colour: Field
    alpha: Field  # the arrays are cropped to where this is above zero
    seed_masks: NDArray[np.bool_]  # seeds × height × width
    outline: Points  # in the pixels of the arrays
    length: float  # along its middle, from the end of the stalk to the tip of the beak
    width: float  # at its widest

    @property
    def mask(self) -> NDArray[np.bool_]:
        return self.alpha >= 0.5


def draw_pod(rng: Sampler, style: PodStyle) -> Pod:
    shape = Shape.draw(rng, 1 + rng.weighted(CLASS_WEIGHTS), style.seed_size)
    pose = _Pose.draw(rng, shape)
    along, across = pose.spine_coordinates()
    reach = shape.length / 2 + 2
    spine = np.arange(int(2 * reach * _SAMPLES_PER_PIXEL), dtype=np.float32) / _SAMPLES_PER_PIXEL - reach
    sample = ((along + reach) * _SAMPLES_PER_PIXEL).astype(np.intp)
    profile = _profile(rng, shape, spine)
    half_width, middle, woody = profile.take(sample, axis=1, mode="clip")
    across = across - middle
    alpha = unit(np.minimum(half_width - np.abs(across), shape.length / 2 - np.abs(along)) * 0.85 + 0.5)

    rows, columns = np.flatnonzero(alpha.any(axis=1)), np.flatnonzero(alpha.any(axis=0))
    crop = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    alpha, along, across, half_width, woody = (field[crop] for field in (alpha, along, across, half_width, woody))

    centres, half_lengths, half_widths = np.array(shape.seeds, np.float32).T[:, :, None, None]
    seed_distances = np.square((along - centres) / half_lengths) + np.square(across / half_widths)
    dome = np.maximum(1 - seed_distances.min(axis=0) * 0.72, 0)
    bulge = dome * np.sqrt(np.sqrt(dome))
    side = across / half_width
    husk = half_width * np.sqrt(np.maximum(1 - side * side, 0))
    relief = husk * 0.42 + bulge * (shape.seed_size * rng.between(0.19, 0.29))
    colour = _surface(rng, style, bulge, side, half_width, woody)
    outline, length = _outline_and_length(pose, shape, spine, profile)
    return Pod(
        shape,
        _shade(rng, style, colour, relief),
        alpha,
        seed_masks=(seed_distances < 0.8) & (alpha >= 0.5),
        outline=outline - (columns[0], rows[0]),
        length=length,
        width=2 * float(profile[0].max()),
    )


@dataclass(frozen=True)
class _Pose:
    """How the spine is bent, mirrored and turned in a patch of pixels."""

    cos: float
    sin: float
    bend: float
    sag: float
    hand: int
    size_hw: tuple[int, int]

    @classmethod
    def draw(cls, rng: Sampler, shape: Shape) -> _Pose:
        (cos, sin), bend = rng.direction(), shape.curvature
        sag = bend * shape.length * shape.length / 8
        long, wide = shape.length / 2 + 2, shape.seed_size * 0.62 + abs(sag) / 2 + 3
        size_hw = 2 * int(long * abs(sin) + wide * abs(cos)), 2 * int(long * abs(cos) + wide * abs(sin))
        return cls(cos, sin, bend, sag, 1 if rng.chance(0.5) else -1, size_hw)

    def spine_coordinates(self) -> tuple[Field, Field]:
        """For each pixel, its place along the spine and its distance from it."""
        cos, sin, bend = self.cos, self.sin, self.bend
        x, y = coordinates(*self.size_hw)
        x, y = x * cos + y * sin, (y * cos - x * sin) * self.hand + self.sag / 2
        inward = 1 - bend * y
        radius = np.sqrt(inward * inward + np.square(bend * x))
        return 2 * x / (radius + inward), (2 * y - bend * (x * x + y * y)) / (1 + radius)

    def points(self, along: Field, across: Field) -> Points:
        """The inverse of `spine_coordinates`."""
        turn = np.square(along * self.bend / 2)
        x = (1 - self.bend * across) * along / (1 + turn)
        y = ((along * along * self.bend / 2 + across * (1 - turn)) / (1 + turn) - self.sag / 2) * self.hand
        height, width = self.size_hw
        return np.column_stack([x * self.cos - y * self.sin + width / 2, x * self.sin + y * self.cos + height / 2])


def _outline_and_length(pose: _Pose, shape: Shape, spine: Field, profile: Field) -> tuple[Points, float]:
    steps = math.ceil(shape.length / _OUTLINE_STEP)
    along = (np.arange(steps + 1) / steps - 0.5) * shape.length
    half_width, middle, _ = profile[:, spine.searchsorted(along) - 1]
    back, centre, front = (pose.points(along, middle + side * half_width) for side in (-1, 0, 1))
    return np.vstack([back, front[::-1]]), float(np.linalg.norm(np.diff(centre, axis=0), axis=1).sum())


def _profile(rng: Sampler, shape: Shape, spine: Field) -> Field:
    """Along the spine: the half-width, the sideways offset of the middle, and how woody the pod is."""
    first, last = shape.seeds[0][0], shape.seeds[-1][0]
    full = np.full_like(spine, shape.seeds[0][2])
    pinch = np.zeros_like(spine)
    for (start, _, before), (end, _, after), waist in zip(shape.seeds, shape.seeds[1:], shape.waists, strict=False):
        share = unit((spine - start) / (end - start))
        full += (after - before) * share
        pinch += waist * np.square(4 * share * (1 - share))
    to_stalk, to_beak = (first - spine) / shape.neck, (spine - last) / shape.shoulder
    ends = np.square(unit(np.maximum(to_stalk, to_beak)))
    half_width = full * 1.06 * (1 - pinch) * (1 - ends) * (1 - ends * rng.between(-0.25, 0.3))

    calyx = unit(1 - np.abs(to_stalk - 0.92) * 4)
    stalk = (rng.between(0.75, 1.05) + calyx * 0.8) * (to_stalk > 0)
    beak = 0.6 + unit((shape.length / 2 - spine) / (shape.beak + 3)) * 0.8
    half_width = np.maximum(half_width, np.where(spine < first, stalk, beak))

    # The back is scalloped more than the suture side, towards which both ends sweep.
    middle = full * pinch * rng.between(0.1, 0.6)
    middle += np.square(np.maximum(to_beak, 0)) * (shape.seed_size * rng.between(0.08, 0.24))
    middle += np.square(np.maximum(to_stalk, 0)) * (shape.seed_size * rng.between(-0.06, 0.16))
    woody = unit(np.maximum((to_stalk - 0.72) * 4, (to_beak - 0.85) * 2))
    return np.stack([half_width, middle, woody])


def _husk_colour(rng: Sampler, style: PodStyle) -> Field:
    if rng.chance(0.05):
        return rng.tint(GREENISH, 0.14, 0.04)
    ripeness = rng.between(0, 1) if rng.chance(0.2) else rng.around(style.ripeness, 0.24)
    place = min(max(ripeness, 0), 0.999) * (len(RIPE_COLOURS) - 1)
    paler, darker = (rng.tint(colour, 0.05, 0.02) for colour in RIPE_COLOURS[int(place) : int(place) + 2])
    return paler + (darker - paler) * (place - int(place))


def _surface(rng: Sampler, style: PodStyle, bulge: Field, side: Field, half_width: Field, woody: Field) -> Field:
    """The unlit colour: mottled husk, a dark suture, woody ends, and pale fuzz that shows most at the rim."""
    height, width = bulge.shape
    top, left = rng.below(_TEXTURE_SIDE - height), rng.below(_TEXTURE_SIDE - width)
    mottle, speckle = (texture[top : top + height, left : left + width] for texture in (style.mottle, style.speckle))
    suture = unit(1.15 - np.abs((1 - side) * half_width - rng.between(1.0, 2.0)))
    stain = smoothstep(mottle * 2 - 0.3) * rng.between(0.05, 0.3) + unit(speckle * 4 - 2.6) * rng.between(0, 0.4)
    browning = stain + suture * rng.between(0.14, 0.34) + woody * rng.between(0.2, 0.45)
    tone = 0.79 + bulge * rng.between(0.24, 0.32) + speckle * 0.07 + mottle * 0.05
    colour = _husk_colour(rng, style) * tone * (1 - browning * np.array((0.8, 0.95, 1.0), np.float32)[:, None, None])
    rim = np.square(unit(np.abs(side)))
    fuzz = unit(speckle + 0.35) * (0.25 + rim * rim) * (1 - woody) * rng.between(0.06, 0.36)
    return colour + (_FUZZ - colour) * fuzz


def _shade(rng: Sampler, style: PodStyle, colour: Field, relief: Field) -> Field:
    slope_x, slope_y = np.zeros_like(relief), np.zeros_like(relief)
    slope_x[:, 1:-1] = (relief[:, 2:] - relief[:, :-2]) / 2
    slope_y[1:-1] = (relief[2:] - relief[:-2]) / 2
    x, y, z = style.lamp
    facing = unit((z - slope_x * x - slope_y * y) / np.sqrt(1 + slope_x * slope_x + slope_y * slope_y))
    sheen = np.square(np.square(np.square(facing)))
    return colour * (0.46 + facing * 0.62) + sheen * rng.between(4, 20)
