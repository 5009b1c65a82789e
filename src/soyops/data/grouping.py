"""Which photos belong together, and so must stay in one split."""

import math
import posixpath
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import regex

from soyops.core.errors import InputError
from soyops.core.text import counted, some
from soyops.data.blocks import block_of
from soyops.data.dataset import Photo
from soyops.data.formats.listing import split_named_in, stem_of
from soyops.data.inspection import Inspector
from soyops.data.sequences import Comparer, Groups, Link, Numbering, join_sequences, recorded_split
from soyops.data.settings import DataSettings
from soyops.data.similarity import find_near_duplicates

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
_PATTERN = "the group pattern"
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
_CAMERA_PREFIX = re.compile(r"[-_ (]*(?:img|image|im|dsc[fn]?|dji|gopr|g|p|pic|photo|)[-_ (]*", re.I)
_PLOT_FIELD = re.compile(r"(?:plant|plot|pot|tree|geno|line|var|cultivar|cv|acc|entry)\w*?\d", re.I)
_DATE = re.compile(r"(?:19|20)\d\d-?[01]\d-?[0-3]\d")
_NUMBER = re.compile(r"(\d{1,18})")
_MIN_MOSAIC_TILES = 30
_MAX_MATCH_SECONDS = 0.5
_MAX_REPEATS = 1_000_000
_SLOW_PATTERN = (
    "The group pattern {} takes too long to match. Simplify it: the usual cause is a repeat inside a repeat, as in "
    "(a+)+."
)


class Frame(NamedTuple):
    video: str
    number: int


def require_pattern_matches(pattern: str | None, photos: Sequence[Photo]) -> None:
    if pattern is None:
        return
    _compiled(pattern)
    missed, deadline = [], time.thread_time() + 2 * _MAX_MATCH_SECONDS
    for count, photo in enumerate(photos):
        if not (_matched(pattern, photo.name) or block_of(photo.name)):
            missed.append(photo.name)
        if time.thread_time() > deadline + count / 1000:
            raise InputError(_SLOW_PATTERN.format(pattern))
    if missed:
        raise InputError(
            f"The group pattern {pattern} misses {len(missed):,} of {counted(len(photos), 'photo')}, such as "
            f"{some(missed)}. Change --group-by so that it captures the video, plot or plant in every name."
        )


def assign_groups(photos: Sequence[Photo], inspector: Inspector, settings: DataSettings) -> list[Photo]:
    return group_photos(photos, inspector, settings)[0]


def group_photos(
    photos: Sequence[Photo], inspector: Inspector, settings: DataSettings
) -> tuple[list[Photo], list[Link]]:
    """The photos with their groups, and the links that made them. The inspector must have seen every photo."""
    series, groups, comparer = series_of(photos, settings), Groups(photos), Comparer(photos, inspector)
    if settings.near_duplicates:
        series = _with_mosaics_in_strips(photos, series, comparer)
    for link in _links_by_key(photos, series):
        groups.join(link)
    if settings.near_duplicates:
        for first, second in find_near_duplicates(photos, inspector.facts):
            if photos[first].sha256 != photos[second].sha256:
                groups.join(Link(first, second, NEAR_DUPLICATES))
        # A pattern is the user's own answer, and the way to cut up a sequence that is all the data.
        names = {place: photo.name for place, photo in enumerate(photos) if series[place][1] != _PATTERN}
        join_sequences(_numberings(names), groups, comparer)
    joined = groups.joined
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
    return [replace(photo, group=titles[joined[place]]) for place, photo in enumerate(photos)], groups.links


def series_of(photos: Sequence[Photo], settings: DataSettings) -> list[tuple[str, str]]:
    """What each photo's name says it is part of, and why. The reason is empty where the name says nothing.

    A photo's own pattern comes first, then the settings', then those that other photos were added with.
    """
    remembered = sorted({photo.group_by for photo in photos if photo.group_by})
    series = [series_named(photo.name, [photo.group_by, settings.group_by, *remembered]) for photo in photos]
    bare = {
        place: photo.name
        for place, photo in enumerate(photos)
        if series[place][1] != _PATTERN and BARE_FRAME.match(stem_of(photo.name))
    }
    for place, split in _splits_that_repeat_names(bare).items():
        series[place] = f"{series[place][0]}/{split}", series[place][1]
    return series


def suggest_pattern(photos: Sequence[Photo], settings: DataSettings) -> list[str]:
    """Advice, where the names repeat a field such as a plant, a plot or a genotype that the groups do not follow."""
    series = series_of(photos, settings)
    if not photos or any(reason == _PATTERN for _, reason in series):
        return []
    names = [posixpath.basename(photo.name) for photo in photos]
    for marks in ("_ ", "-_ "):
        fields = [re.split(f"[{marks}]", _original_stem(name)) for name in names]
        places = range(min(map(len, fields)))
        for place in sorted(places, key=lambda place: not _PLOT_FIELD.match(fields[0][place])):
            groups_of = defaultdict(set)
            for row, photo in zip(fields, photos, strict=True):
                groups_of[row[place]].add(photo.group)
            is_counter = place == len(fields[0]) - 1 and not _PLOT_FIELD.match(fields[0][place])
            if is_counter or not 3 <= len(groups_of) <= len(photos) / 2 or all(map(_DATE.match, groups_of)):
                continue
            divided = sorted(value for value, groups in groups_of.items() if len(groups) > 1)
            if 2 * len(divided) < len(groups_of) or any(BARE_FRAME.match(name) for name in names):
                return []
            pattern = "^" + f"[^{marks}]*[{marks}]" * place + f"([^{marks}.]+)"
            if len({_matched(pattern, name) for name in names} - {None}) == len(groups_of):
                return [
                    f"The photos' names repeat {len(groups_of)} values such as {some(divided)}, and photos that share "
                    "a value can end up in different splits. If each value is one plant, plot, genotype or video, keep "
                    f"its photos together with `soyops data add SRC --group-by '{pattern}'`. For data that is already "
                    "split, pass that option to `soyops data split --new`."
                ]
    return []


def stretch_pattern(photos: Sequence[Photo]) -> str | None:
    """A pattern that cuts numbered photos into the longest stretches of which there are enough to split."""
    for digits in (4, 3, 2, 1):
        pattern = rf"^(.+?)\d{{1,{digits}}}(?:_\w+\.rf\.\w+)?\.\w+$"
        stretches = {_matched(pattern, photo.name) for photo in photos}
        if None not in stretches and 4 <= len(stretches) <= len(photos) / 2:
            return pattern
    return None


def series_named(name: str, patterns: Sequence[str | None]) -> tuple[str, str]:
    captured = next((text for pattern in patterns if pattern and (text := _matched(pattern, name))), block_of(name))
    return (captured, _PATTERN) if captured else _series_by_name(name)


def frame_of(name: str) -> Frame | None:
    """Where the name says that the photo is a video's frame."""
    video, reason = _series_by_name(name)
    stem = _original_stem(name)
    number = re.search(r"\d{1,18}", stem if BARE_FRAME.match(stem) else stem[len(video) :].lower().replace("mp4", ""))
    return Frame(video, int(number[0])) if reason == _VIDEO and number else None


@cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    """By `regex`, because `re` cannot stop a match that runs for ever."""
    try:
        re.compile(pattern)
        if math.prod(max(1, int(count)) for count in re.findall(r"\{(\d+)", pattern)) > _MAX_REPEATS:
            raise InputError(_SLOW_PATTERN.format(pattern))  # compiling unrolls them, and has no time limit
        return regex.compile(pattern)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise InputError(f"The group pattern {pattern} is not a regular expression ({error}). Fix it.") from None


def _matched(pattern: str, name: str) -> str | None:
    """What a pattern captures in the file's name or, failing that, in its path with leading folders cut off."""
    parts = name.split("/")
    for text in (parts[-1], *("/".join(parts[start:]) for start in range(len(parts) - 1))):
        try:
            match = _compiled(pattern).search(text, timeout=_MAX_MATCH_SECONDS)
        except TimeoutError:
            raise InputError(_SLOW_PATTERN.format(pattern)) from None
        if match:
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
        source, _, folder = posixpath.dirname(name).partition("/")
        return _telling(folder) or source or "frames", _TILES if stem.lower().startswith("tile") else _VIDEO
    for reason, pattern in _SERIES:
        if match := pattern.fullmatch(stem):
            return match[1], reason
    if (match := _CORNERS.fullmatch(stem)) and int(match[4]) > int(match[2]) and int(match[5]) > int(match[3]):
        return match[1], _TILES
    return stem, "" if stem == stem_of(name) else "augmented copies"


@cache
def _telling(folder: str) -> str:
    """Without the parts that any data set has, such as `train/images`."""
    return "/".join(
        part for part in folder.split("/") if part.lower() not in _PLAIN_FOLDERS and not split_named_in(part)
    )


def _splits_that_repeat_names(names: dict[int, str]) -> dict[int, str]:
    """One video's frames may lie in both `train` and `test`. But where both have a frame 0, they are two videos."""
    split_of = cache(split_named_in)
    splits = defaultdict(set)
    for name in names.values():
        folder = posixpath.dirname(name)
        splits[_telling(folder), stem_of(name)].add(split_of(folder))
    repeating = {folder for (folder, _), found in splits.items() if len(found) > 1}
    folders = {place: posixpath.dirname(name) for place, name in names.items()} if repeating else {}
    return {
        place: split
        for place, folder in folders.items()
        if _telling(folder) in repeating and (split := split_of(folder))
    }


def _numberings(names: dict[int, str]) -> dict[int, Numbering]:
    splits, numberings = _splits_that_repeat_names(names), {}
    for place, name in names.items():
        folder = f"{_telling(posixpath.dirname(name))}/{splits.get(place, '')}"
        parts = _NUMBER.split(_original_stem(name))  # text, number, text, …
        before = "".join(parts[:-2])
        numberings[place] = Numbering(
            position=(folder, *(int(part) if at % 2 else part for at, part in enumerate(parts))),
            series=f"{folder}/{before}#{parts[-1]}",
            style="#".join(parts[::2]),
            is_counter=bool(_CAMERA_PREFIX.fullmatch(before)),
        )
    return numberings


def _with_mosaics_in_strips(
    photos: Sequence[Photo], series: list[tuple[str, str]], comparer: Comparer
) -> list[tuple[str, str]]:
    """A mosaic that is most of the data could not be split. If its tiles do not overlap, each strip is a group."""
    mosaics, series = defaultdict(list), list(series)
    for place, (title, reason) in enumerate(series):
        if reason == _TILES:
            mosaics[title].append(place)
    for title, places in mosaics.items():
        is_cut_already = len({recorded_split(photos[place]) for place in places} - {None}) > 1
        if not is_cut_already and len(places) < max(_MIN_MOSAIC_TILES, len(photos) / 2):
            continue
        stems = {place: _original_stem(photos[place].name).removeprefix(title) for place in places}
        cells = {tuple(map(int, _NUMBER.findall(stem))): place for place, stem in stems.items()}
        if min(map(len, cells)) < 2 or (title, "") in series:  # no rows and columns, or the whole is there too
            continue
        # Neighbours along the rows and along the columns, since tiles may overlap one way only.
        orders = sorted(cells), sorted(cells, key=lambda cell: cell[::-1])
        scores = comparer.scores([(cells[one], cells[other]) for order in orders for one, other in pairwise(order)])
        if not any(comparer.compare(sorted(scores, key=lambda pair: -scores[pair])[:_MIN_MOSAIC_TILES])):
            for place, stem in stems.items():
                series[place] = f"{title} strip {int(_NUMBER.findall(stem)[0])}", _TILES
    return series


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
