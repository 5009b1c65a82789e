"""The files of a source, and which photo a label means. Paths here are relative text with forward slashes."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from soyops.core.files import PHOTO_SUFFIXES, list_files, why_not_a_file
from soyops.core.text import some
from soyops.data.dataset import Split
from soyops.data.formats.documents import parse_text
from soyops.data.problems import Unusable
from soyops.data.store import INDEX_FILE

MAX_LABEL_BYTES = 2 << 30
_SPLIT_WORD = re.compile(r"(?<![a-z])(?:(train(?:ing)?)|(val(?:id(?:ation)?)?)|(test(?:ing)?))(?![a-z])", re.I)


def stem_of(file: str) -> str:
    return posixpath.splitext(posixpath.basename(file))[0]


def suffix_of(file: str) -> str:
    return posixpath.splitext(file)[1].lower()


@lru_cache(maxsize=4096)
def split_named_in(path: str) -> Split | None:
    """The split that the innermost part of a path names, as `valid/images` or `instances_val2017` do."""
    for part in reversed(path.split("/")):
        words = list(_SPLIT_WORD.finditer(part))
        if len(words) == 1:
            return "train" if words[0][1] else "validation" if words[0][2] else "test"
    return None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()  # macOS stores accents apart from their letters


def shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (one, other) in pairs if one != other), min(len(first), len(second)))


class Listing:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.photos: list[str] = []
        self.others: list[str] = []
        self.litter: list[str] = []
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_folder_and_stem: dict[tuple[str, str], list[str]] = defaultdict(list)
        # A folder is listed once, but a label may name it through any link to it.
        self._real = cache(lambda folder: os.path.realpath(root / folder))
        self._photos_below: Counter[str] = Counter()
        for file in list_files(root, INDEX_FILE, self.litter):  # not a workspace's own copy of the photos
            (self.photos if suffix_of(file) in PHOTO_SUFFIXES else self.others).append(file)
        for photo in self.photos:
            folder, stem = posixpath.dirname(photo), _folded(stem_of(photo))
            self._by_stem[stem].append(photo)
            self._by_folder_and_stem[self._real(folder), stem].append(photo)
            while folder:
                self._photos_below[folder] += 1
                folder = posixpath.dirname(folder)

    def read_bytes(self, file: str) -> bytes:
        if fault := why_not_a_file(f"{self.root}/{file}"):
            raise Unusable("unreadable file", fault)
        try:
            with open(f"{self.root}/{file}", "rb") as stream:  # noqa: PTH123  (pathlib doubles the cost of a small file)
                if os.fstat(stream.fileno()).st_size > MAX_LABEL_BYTES:
                    raise Unusable("too large", f"is over the limit of {MAX_LABEL_BYTES >> 30} GB. Cut it into parts.")
                return stream.read()
        except OSError as error:
            raise Unusable("unreadable file", f"cannot be read ({error.strerror}). Copy it again.") from None

    def read_text(self, file: str) -> str:
        return parse_text(self.read_bytes(file))

    def has_photo_named(self, stem: str) -> bool:
        return _folded(stem) in self._by_stem

    def photo_beside(self, label_file: str, recorded: str = "") -> str:
        """The photo of a one-photo label file. Its own name counts first, since a recorded name goes stale."""
        stem = stem_of(label_file)
        if recorded and _folded(stem_of(recorded.replace("\\", "/"))) == _folded(stem):
            return self.find_photo(recorded, label_file)  # the extension tells a.jpg from a.png
        if recorded and not self.has_photo_named(stem) and suffix_of(stem) not in PHOTO_SUFFIXES:
            return self.find_photo(recorded, label_file)
        return self.find_photo(stem, label_file)

    def find_photo(self, reference: str, label_file: str, split: Split | None = None) -> str:
        """The photo that a label file calls `reference`, whatever machine that path was written on."""
        *folders, name = reference.strip().replace("\\", "/").split("/")
        stem = _folded(stem_of(name) if suffix_of(name) in PHOTO_SUFFIXES else name)
        home = posixpath.dirname(label_file)
        candidates = self._at_usual_places(stem, folders, home) or self._plausible(stem, folders, home)
        if not candidates:
            raise Unusable("label without photo", f"its photo {name} is not there. Add the photo or remove the label.")
        if len(candidates) == 1:
            return candidates[0]
        split = split or split_named_in(posixpath.splitext(label_file)[0])
        label_parts = posixpath.splitext(label_file)[0].split("/")

        def closeness(photo: str) -> tuple[int, ...]:
            *photo_folders, photo_name = photo.split("/")
            return (
                shared_length(folders[::-1], photo_folders[::-1]),
                shared_length(label_parts[:-1], photo_folders),
                split is not None and split == split_named_in(posixpath.dirname(photo)),
                len(set(label_parts) & set(photo_folders)),
                _folded(photo_name) == _folded(name),
                stem_of(photo_name) in (name, stem_of(name)),
                not {"images", "jpegimages"}.isdisjoint(map(str.lower, photo_folders)),  # not VOC's masks
            )

        ranks = [closeness(photo) for photo in candidates]
        best_rank = max(ranks)
        best = [photo for photo, rank in zip(candidates, ranks, strict=True) if rank == best_rank]
        if len(best) > 1:
            raise Unusable("ambiguous photo", f"{name} could be any of {some(best)}. Rename or remove all but one.")
        return best[0]

    def _at_usual_places(self, stem: str, folders: list[str], home: str) -> list[str]:
        if folders:
            places = [posixpath.normpath(posixpath.join(base, *folders)) for base in (home, "")]
        else:
            places = [home, "images".join(home.rsplit("labels", 1))]
        photos = (self._by_folder_and_stem.get((self._real(place), stem)) for place in places if "\0" not in place)
        return next(filter(None, photos), [])

    def _plausible(self, stem: str, folders: list[str], home: str) -> list[str]:
        """A namesake in another plot's folder, or in another split, is not the missing photo."""
        scope = home
        while scope and self._photos_below[scope] < 2:
            scope = posixpath.dirname(scope)
        split = split_named_in(home)
        return [
            photo
            for photo in self._by_stem.get(stem, ())
            if (folders and photo.split("/")[-2:-1] == folders[-1:])
            or (
                (not scope or photo.startswith(scope + "/"))
                and (split is None or split_named_in(posixpath.dirname(photo)) in (None, split))
            )
        ]
