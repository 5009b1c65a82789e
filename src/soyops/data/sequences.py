"""Finds videos and tiles by their content, among photos that are neighbours in name or in capture time."""

import hashlib
import os
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from itertools import batched, compress, groupby, pairwise, product, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soyops.core.disjoint_sets import DisjointSets
from soyops.data.dataset import Photo
from soyops.data.inspection import Inspector, thumbnails_of
from soyops.data.overlap import Overlap, View, compare, overlap_scores, read_view

_OVERLAPPING = "overlapping photos"
_SEQUENCE = "one sequence"
_FEATURES = 400  # in each photo
_MORE_FEATURES = 1500  # for a second look, where a link was missed
_SAMPLE = 64  # pairs: this many of the likeliest and this many at random are compared before a search gives up
_MIN_MOVED_SHARE = 0.1  # of neighbours, for a series of names to be a video or a photo's tiles
_MANY = 500  # photos: beyond this, thumbnails settle the clear cases
_CHANCE_SCORE = 1.1  # of `overlap_scores`: few unrelated photos reach it
_SURE_SCORE = 1.5
_NEAR = 8  # places in an order
_LONGEST_ROW = 64  # of tiles
_TRIES = 4  # of the likeliest pairs across a break

type Pair = tuple[int, int]  # places in the list of photos


class Link(NamedTuple):
    first: int  # places in the list of photos
    second: int
    reason: str


class Numbering(NamedTuple):
    """Where its name puts a photo."""

    position: tuple[str | int, ...]  # sorts `9` before `10`
    series: str  # the name without its last number
    style: str  # the name without any number, which `v1_37` and `v2_5` share
    is_counter: bool  # a camera's own numbers, such as `IMG_0001`, which run on from one scene to the next


class Groups:
    """Photos as they are joined, and why."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self.links: list[Link] = []
        self.joined = DisjointSets[int]()
        self._splits = [{split} if (split := recorded_split(photo)) else set() for photo in photos]

    def join(self, link: Link) -> None:
        self.links.append(link)
        splits = self._splits[self.joined[link.first]] | self._splits[self.joined[link.second]]
        self.joined.merge(link.first, link.second)
        self._splits[self.joined[link.first]] = splits

    def presume(self, places: Sequence[int]) -> None:
        """Joins photos that were not seen to overlap. That is too little to retire a held-out photo for."""
        if len({split for place in places for split in self._splits[self.joined[place]]}) <= 1:
            for first, second in pairwise(places):
                if not self.joined.connected(first, second):
                    self.join(Link(first, second, _SEQUENCE))


def recorded_split(photo: Photo) -> str | None:
    """Its split in a stored data set. A photo that was just read has no group, and its split is only its source's."""
    return ("train" if photo.retired else photo.split) if photo.group else None


class Comparer:
    """Compares pairs of photos on all cores. The inspector remembers the answers, so no pair is read twice."""

    def __init__(self, photos: Sequence[Photo], inspector: Inspector) -> None:
        self.photos, self.inspector = photos, inspector
        self.found: dict[Pair, Overlap] = {}
        self.key = cache(self._key)
        self._view = lru_cache(_LONGEST_ROW)(self._read)

    def compare(self, pairs: Sequence[Pair], features: int = _FEATURES) -> list[Overlap]:
        known = self.inspector.overlaps
        keys = {pair: self.key(pair[0]) + self.key(pair[1]) + features.to_bytes(2) for pair in pairs}
        if unknown := [pair for pair, key in keys.items() if key not in known]:
            with ThreadPoolExecutor(min(8, os.process_cpu_count() or 1)) as pool:
                for batch in batched(unknown, _LONGEST_ROW // 2, strict=False):
                    places = sorted({place for pair in batch for place in pair})
                    views = dict(zip(places, pool.map(self._view, places, repeat(features)), strict=True))
                    answers = pool.map(compare, *([views[pair[end]] for pair in batch] for end in (0, 1)))
                    known.update(zip((keys[pair] for pair in batch), answers, strict=True))
        self.found.update((pair, Overlap(known[key])) for pair, key in keys.items())
        return [self.found[pair] for pair in pairs]

    def scores(self, pairs: Sequence[Pair]) -> dict[Pair, float]:
        scores: dict[Pair, float] = {}
        for batch in batched(pairs, 256, strict=False):
            places, rows = np.unique(batch, return_inverse=True)
            scores.update(zip(batch, overlap_scores(self.thumbnails(places.tolist()), rows).tolist(), strict=True))
        return scores

    def thumbnails(self, places: Sequence[int]) -> NDArray[np.uint8]:
        return thumbnails_of([self.inspector.facts[self.photos[place].sha256] for place in places])

    def _key(self, place: int) -> bytes:
        """Of the picture and its boxes, which are all that a comparison depends on."""
        photo = self.photos[place]
        corners = photo.boxes.xyxy.round().astype(np.int64).tobytes()
        return hashlib.sha256(self.inspector.facts[photo.sha256].thumbnail + corners).digest()[:12]

    def _read(self, place: int, features: int) -> View:
        photo = self.photos[place]
        return read_view(self.inspector.paths.get(photo.sha256, photo.path), photo.boxes, features)


def join_sequences(numberings: dict[int, Numbering], groups: Groups, comparer: Comparer) -> None:
    """`numberings` has the places of the photos to search."""
    photos, facts = comparer.photos, comparer.inspector.facts
    by_name = sorted(numberings, key=lambda place: (numberings[place].position, photos[place].sha256))
    distinct: dict[tuple[int, bytes], int] = {}
    for place in by_name:  # one stands for all its exact copies
        distinct.setdefault((groups.joined[place], comparer.key(place)), place)
    by_name = list(distinct.values())
    _Search(by_name, numberings, groups, comparer).run()
    taken = {place: time for place in by_name if (time := facts[photos[place].sha256].taken)}
    if (by_time := sorted(taken, key=taken.__getitem__)) != by_name:
        _Search(by_time, numberings, groups, comparer).run()


class _Search:
    """Along one order of the photos. A break is a place in it whose photo is not in the group of the one before."""

    def __init__(self, order: list[int], numberings: dict[int, Numbering], groups: Groups, comparer: Comparer) -> None:
        self._order, self._numberings, self._groups, self._comparer = order, numberings, groups, comparer

    def run(self) -> None:
        self._join_neighbours()
        self._join_missed_frames()  # which is cheap, and leaves fewer breaks to look across
        self._join_across_breaks()
        self._join_missed_frames()

    def _join_neighbours(self) -> None:
        """Thumbnails rank the pairs. Where neither the likeliest nor a sample overlap, the others are not read."""
        # Two cameras' IMG_0001 are each tried with both of their IMG_0002.
        namesakes = [[*same][:4] for _, same in groupby(self._order, lambda place: self._numberings[place].position)]
        waiting = self._apart([pair for these, those in pairwise(namesakes) for pair in product(these, those)])
        scores = self._comparer.scores(waiting) if len(waiting) > 2 * _SAMPLE else dict.fromkeys(waiting, 0.0)
        while waiting:
            drawn = sorted(waiting, key=lambda pair: self._comparer.key(pair[0]))[:_SAMPLE]
            likeliest = sorted(set(waiting) - set(drawn), key=lambda pair: (-scores[pair], pair))[:_SAMPLE]
            if not self._join_overlapping(sorted(drawn + likeliest)):
                return
            self._join_named_series(drawn + likeliest if len(waiting) <= 2 * _SAMPLE else drawn)
            waiting = self._apart([pair for pair in waiting if pair not in self._comparer.found])
            if sum(self._comparer.found[pair] > 0 for pair in drawn) >= _MIN_MOVED_SHARE * len(drawn):
                self._presume_from_scores(waiting, scores)
                self._join_overlapping(self._apart(waiting))  # in order, which reads each photo once
                break
        self._join_named_series(list(self._comparer.found))

    def _presume_from_scores(self, waiting: list[Pair], scores: dict[Pair, float]) -> None:
        """In a long sequence, thumbnails decide wherever they correlate better than those of any pair that failed."""
        found = self._comparer.found
        known = sorted((scores[pair], overlap) for pair, overlap in found.items() if pair in scores)
        if len(self._order) <= _MANY or sum(overlap >= Overlap.MOVED for _, overlap in known) < _SAMPLE / 4:
            return
        sure = max([_SURE_SCORE, *(1.1 * score for score, overlap in known if not overlap)])
        for pair in waiting:
            if scores[pair] > sure:
                self._groups.presume(pair)
                if self._groups.joined.connected(*pair):  # in the way of the compared pair with the next lower score
                    found[pair] = known[max(0, bisect(known, (scores[pair],)) - 1)][1] or Overlap.MOVED

    def _join_named_series(self, compared: list[Pair]) -> None:
        """Where photos named like `v1_37` and `v1_38` often overlap, `v1` is one video, whatever links are missed."""
        series, styles = defaultdict(list), defaultdict(set)
        for place in self._order:
            series[self._numberings[place].series].append(place)
            styles[self._numberings[place].style].add(self._numberings[place].series)
        tried: Counter[str] = Counter()
        moved: Counter[str] = Counter()
        for pair in compared:
            first, second = (self._numberings[place] for place in pair)
            if first.series == second.series:
                tried.update({first.series, first.style})
                moved.update({first.series, first.style} if self._comparer.found[pair] >= Overlap.MOVED else ())
        for places in series.values():
            name = self._numberings[places[0]]
            # Numbers that run through most of a data set, or a camera's, do not stand for one scene.
            runs_on = 2 * len(places) > len(self._order) or (name.is_counter and len(styles[name.style]) == 1)
            moves = any(moved[key] >= max(2, _MIN_MOVED_SHARE * tried[key]) for key in (name.series, name.style))
            is_slow = len(self._apart([*pairwise(places)])) * _NEAR < len(places)  # far more than a few shots each
            if (moves or is_slow) and not runs_on:
                self._groups.presume(places)

    def _join_across_breaks(self) -> None:
        """Next to photos that overlap, a missed link, a blurred frame or the end of a row of tiles is looked past."""
        order, found = self._order, self._comparer.found
        kinds = {place: overlap for pair, overlap in found.items() if overlap for place in pair}
        for at in filter(self._is_break, range(1, len(order))):
            near = {kinds[place] for place in order[max(0, at - 3) : at + 3] if place in kinds}
            across, past_one = [(at - 1, at)], [(at - 2, at), (at - 1, at + 1)]
            if not near or self._join_spans(past_one):
                continue
            if Overlap.CUT in near:  # tiles may share only a corner
                if self._join_spans(self._likeliest_spans(at)) or self._join_spans(across + past_one, _MORE_FEATURES):
                    kinds[order[at]] = Overlap.CUT
            elif Overlap.MOVED in near and self._join_spans(across, _MORE_FEATURES):
                kinds[order[at]] = Overlap.MOVED

    def _likeliest_spans(self, at: int) -> list[Pair]:
        """Across a break between tiles: to any that is near, or back to the start of a long row."""
        order = self._order
        spans = {(at - 1 - back, at + on) for back in range(_NEAR) for on in range(_NEAR - back)}
        spans |= {(at - row, at) for row in range(2, _LONGEST_ROW)}
        span_of = {(order[a], order[b]): (a, b) for a, b in sorted(spans) if a >= 0 and b < len(order)}
        scores = self._comparer.scores(self._apart([pair for pair in span_of if pair not in self._comparer.found]))
        return [span_of[pair] for pair in sorted(scores, key=lambda pair: -scores[pair])[:_TRIES]]

    def _join_spans(self, spans: list[Pair], features: int = _FEATURES) -> bool:
        """Where the photos at two places in the order overlap, the few between them are presumed to belong too."""
        order = self._order
        runs = {(order[a], order[b]): order[a : b + 1] for a, b in spans if a >= 0 and b < len(order)}
        pairs = self._apart(list(runs))
        if len(order) > _MANY:
            pairs = [pair for pair, score in self._comparer.scores(pairs).items() if score > _CHANCE_SCORE]
        overlapping = self._join_overlapping(pairs, features)
        for run in (runs[pair] for pair in overlapping):
            names = {self._numberings[place] for place in run}
            if len(names) == len(run) <= _NEAR + 1 and len({name.series for name in names}) == 1:
                self._groups.presume(run)
        return bool(overlapping)

    def _join_missed_frames(self) -> None:
        """A video goes on past frames that could not be aligned, unless its colours jump more than they usually do."""
        order = self._order
        steps = {at for at, pair in enumerate(pairwise(order), 1) if self._comparer.found.get(pair) == Overlap.MOVED}
        runs = groupby(range(1, len(order)) if steps else (), self._is_break)
        for gap in [[*run] for is_break, run in runs if is_break]:
            near = steps.intersection(range(gap[0] - _NEAR, gap[-1] + _NEAR + 1))
            if len(near) < 3:
                continue
            usual = [self._colour_jump(at) for at in near]
            ways = [way[:_NEAR] for way, end in ((gap, gap[0] - 1), (gap[::-1], gap[-1] + 1)) if end in steps]
            # With the camera moving before and after it, a gap is seldom the end of a video.
            limit = 1.5 * max(usual) if len(ways) == 2 and len(gap) <= _NEAR else 2 * np.median(usual)
            for way in ways:
                for at in way:
                    first, second = (self._numberings[place].series for place in order[at - 1 : at + 1])
                    if first != second or self._colour_jump(at) > limit:
                        break
                    self._groups.presume(order[at - 1 : at + 1])

    def _colour_jump(self, at: int) -> float:
        pixels = self._comparer.thumbnails(self._order[at - 1 : at + 1]).reshape(2, -1, 3).astype(np.float32)
        before, after = np.hstack([pixels.mean(axis=1), pixels.std(axis=1)])
        return float(np.linalg.norm(before - after))

    def _join_overlapping(self, pairs: list[Pair], features: int = _FEATURES) -> list[Pair]:
        overlapping = list(compress(pairs, self._comparer.compare(pairs, features)))
        for pair in overlapping:
            self._groups.join(Link(*pair, _OVERLAPPING))
        return overlapping

    def _apart(self, pairs: list[Pair]) -> list[Pair]:
        return [pair for pair in pairs if not self._groups.joined.connected(*pair)]

    def _is_break(self, at: int) -> bool:
        return not self._groups.joined.connected(self._order[at - 1], self._order[at])
