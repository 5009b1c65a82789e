"""Which photos belong together, and so must stay on one side of the split."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from soyops.data.dataset import Photo
from soyops.data.inspection import PhotoFacts
from soyops.data.listing import split_named_in, stem_of
from soyops.data.problems import counted, some
from soyops.data.settings import DataSettings
from soyops.data.similarity import find_near_duplicates
from soyops.errors import InputError

BARE_FRAME = re.compile(r"(?:frame|frm|tile)[-_ ]?\d", re.I)
_ROBOFLOW_COPY = re.compile(r"(.+?)(?:[_.](?:jpe?g|png|bmp|tiff?|webp|heic))*\.rf\.[0-9a-z]{6,}", re.I)
_AUGMENTED_COPY = re.compile(
    r"(.*\d)[-_ ]+(?:aug(?:mented)?|[hv]?flip(?:ped)?(?:_?(?:h|v|lr|ud))?|mirror(?:ed)?|copy)[-_ ]?\d*"
    r"|(.*\d)[-_ ]+rot(?:ated?)?[-_ ]?(?:90|180|270)",  # `rot_3` is a disease
    re.I,
)
NEAR_DUPLICATES = "near-duplicates"
_VIDEO = "video frames"
_TILES = "tiles"
_SERIES = [
    (reason, re.compile(pattern, re.I))
    for reason, pattern in [
        (_VIDEO, r"(.+?)[-_. ]*(?:(?<![a-z])|(?-i:(?=F)))(?:frame|frm)[-_ ]?\d+.*"),
        (_VIDEO, r"(.+?)[-_.](?:mp4|mov|avi|mkv|m4v|mts)[-_#. ]+(?:t=)?\d+.*"),
        (_VIDEO, r"(.+)[-_]f\d{4,}"),
        (_VIDEO, r"((?:.*[-_ ])?(?:(?:video|vid|clip|seq|mvi)[-_ ]?\d[-_\d]*?|G[XHP]\d{6}|GOPR\d{4}))[-_ ]+\d+"),
        (_TILES, r"(.+?)[-_. ]+(?:tile|patch|slice|chip)[-_ ]?[a-z]?\d+(?:[-_x]+[a-z]?\d+)*"),
        (_TILES, r"(.*\d)[-_ ]crop[-_ ]?\d+"),  # in farming, `crop_12` is as often a photo of a crop
        (_TILES, r"(.+?)[-_](?:x_?\d+[-_]?y_?\d+|y_?\d+[-_]?x_?\d+|r\d+[-_]?c\d+|row_?\d+[-_]?col_?\d+)"),
        (_TILES, r"(.+?)__\d+__\d+___\d+"),  # DOTA's tools
    ]
]
_CORNERS = re.compile(r"(.+?)(?:_\d+)?_(0|[1-9]\d*)_(0|[1-9]\d*)_([1-9]\d{2,})_([1-9]\d{2,})")  # SAHI's slices
_PLAIN_FOLDERS = frozenset({"images", "jpegimages", "img", "imgs", "data", "frames", "tiles", "default"})


class Frame(NamedTuple):
    video: str
    number: int


class Link(NamedTuple):
    first: int  # places in the list of photos
    second: int
    reason: str


def require_pattern_matches(pattern: str | None, photos: Sequence[Photo]) -> None:
    if pattern is None:
        return
    try:
        re.compile(pattern)
    except re.error as error:
        raise InputError(f"--group-by {pattern} is not a regular expression ({error}). Mend it.") from None
    if missed := [photo.name for photo in photos if not _matched(pattern, photo.name)]:
        raise InputError(
            f"The group pattern {pattern} misses {len(missed):,} of {counted(len(photos), 'photo')}, such as "
            f"{some(missed)}. Change --group-by so that it captures the video, plot or plant in every name."
        )


def assign_groups(photos: Sequence[Photo], facts: Mapping[str, PhotoFacts], settings: DataSettings) -> list[Photo]:
    return group_photos(photos, facts, settings)[0]


def group_photos(
    photos: Sequence[Photo], facts: Mapping[str, PhotoFacts], settings: DataSettings
) -> tuple[list[Photo], list[Link]]:
    """The photos with their groups, and the links that made them."""
    series = series_of(photos, settings)
    links = list(_links_by_key(photos, series))
    if settings.near_duplicates:
        links += [
            Link(first, second, NEAR_DUPLICATES)
            for first, second in find_near_duplicates(photos, facts)
            if photos[first].sha256 != photos[second].sha256
        ]
    joined = DisjointSet(range(len(photos)))
    for link in links:
        joined.merge(link.first, link.second)
    members = defaultdict(list)
    for place in range(len(photos)):
        members[joined[place]].append(place)
    titles = {
        leader: min((not series[place][1], series[place][0]) for place in places)[1]
        for leader, places in members.items()
    }
    uses = Counter(titles.values())
    for leader, title in titles.items():
        if uses[title] > 1:  # two cameras' IMG_0001
            titles[leader] = f"{title}#{min(photos[place].sha256 for place in members[leader])[:8]}"
    return [replace(photo, group=titles[joined[place]]) for place, photo in enumerate(photos)], links


def series_of(photos: Sequence[Photo], settings: DataSettings) -> list[tuple[str, str]]:
    """What each photo's name says it is part of, and why. The reason is empty where the name says nothing.

    A photo's own pattern comes first, then the settings', then those that other photos were added with.
    """
    remembered = sorted({photo.group_by for photo in photos if photo.group_by})
    return [series_named(photo.name, [photo.group_by, settings.group_by, *remembered]) for photo in photos]


def series_named(name: str, patterns: Sequence[str | None]) -> tuple[str, str]:
    captured = next((text for pattern in patterns if pattern and (text := _matched(pattern, name))), None)
    return (captured, "the group pattern") if captured else _series_by_name(name)


def frame_of(name: str) -> Frame | None:
    """Where the name says that the photo is a video's frame."""
    video, reason = _series_by_name(name)
    stem = _original_stem(name)
    number = re.search(r"\d{1,18}", stem if BARE_FRAME.match(stem) else stem[len(video) :].lower().replace("mp4", ""))
    return Frame(video, int(number[0])) if reason == _VIDEO and number else None


def _matched(pattern: str, name: str) -> str | None:
    """What a pattern captures in the file's name or, failing that, in its path with leading folders cut off."""
    parts = name.split("/")
    for text in (parts[-1], *("/".join(parts[start:]) for start in range(len(parts) - 1))):
        if match := re.search(pattern, text):
            return "-".join(filter(None, match.groups())) or match[0]
    return None


def _original_stem(name: str) -> str:
    stem = stem_of(name)
    for copy in (_ROBOFLOW_COPY, _AUGMENTED_COPY):
        while match := copy.fullmatch(stem):
            stem = match[1] or match[2]
    return stem


def _series_by_name(name: str) -> tuple[str, str]:
    stem = _original_stem(name)
    if BARE_FRAME.match(stem):
        source, *folders = posixpath.dirname(name).split("/")
        telling = [part for part in folders if part.lower() not in _PLAIN_FOLDERS and not split_named_in(part)]
        return "/".join(telling) or source or "frames", _TILES if stem.lower().startswith("tile") else _VIDEO
    for reason, pattern in _SERIES:
        if match := pattern.fullmatch(stem):
            return match[1], reason
    if (match := _CORNERS.fullmatch(stem)) and int(match[4]) > int(match[2]) and int(match[5]) > int(match[3]):
        return match[1], _TILES
    return stem, "" if stem == stem_of(name) else "augmented copies"


def _links_by_key(photos: Sequence[Photo], series: list[tuple[str, str]]) -> Iterator[Link]:
    first_with: dict[tuple[str, str], int] = {}
    plain = []
    for place, (photo, (title, reason)) in enumerate(zip(photos, series, strict=True)):
        keys = [(("content", photo.sha256), "identical files")]
        original = _original_stem(photo.name)
        if original != stem_of(photo.name):  # copies stay together whatever the pattern says
            keys.append((("original", original + (title if BARE_FRAME.match(original) else "")), "augmented copies"))
        else:
            plain.append((place, original))
        if reason:
            keys.append((("series", title), reason))
        for key, why in keys:
            if (first := first_with.setdefault(key, place)) != place:
                yield Link(first, place, why)
    for place, stem in plain:  # the photo that copies or tiles were made from
        for key in (("original", stem), ("series", stem)):
            if (first := first_with.get(key, place)) != place:
                yield Link(first, place, series[first][1])
