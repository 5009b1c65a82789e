"""Finding the photos of a data set that a user names."""

import posixpath
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from soyops.core.errors import InputError
from soyops.core.text import counted, some
from soyops.data.dataset import Photo

_SHORTEST_HASH = 8


def select_photos(photos: Sequence[Photo], names: Sequence[str], groups: Sequence[str] = ()) -> list[Photo]:
    """In the data set's order. Every name and every group must match, so that a typing error changes nothing."""
    chosen = {photo.sha256 for name in names for photo in _named(photos, name)}
    for group in groups:
        found = [photo for photo in photos if photo.group == group] or _matching(photos, group, lambda one: one.group)
        if not found:
            known = some(sorted({photo.group for photo in photos}), 12)
            raise InputError(f"The data set has no group called {group}. Its groups are {known}.")
        chosen |= {photo.sha256 for photo in found}
    return [photo for photo in photos if photo.sha256 in chosen]


def _named(photos: Sequence[Photo], name: str) -> list[Photo]:
    """Only a pattern may stand for several."""
    exact = (
        [photo for photo in photos if photo.name == name]
        or [photo for photo in photos if _file_name(photo) == name]
        or [photo for photo in photos if len(name) >= _SHORTEST_HASH and photo.sha256.startswith(name)]
    )
    if len(exact) > 1:
        listed = some((f"{photo.name} ({photo.sha256[:12]})" for photo in exact), 8)
        raise InputError(
            f"{name} could mean {counted(len(exact), 'photo')}: {listed}. Give the whole name, or the hash in brackets."
        )
    if found := exact or _matching(photos, name, lambda photo: photo.name) or _matching(photos, name, _file_name):
        return found
    examples = some(photo.name for photo in photos)
    raise InputError(f"The data set has no photo called {name}. Its photos have names such as {examples}.")


def _matching(photos: Sequence[Photo], pattern: str, title: Callable[[Photo], str]) -> list[Photo]:
    return [photo for photo in photos if fnmatchcase(title(photo), pattern)]


def _file_name(photo: Photo) -> str:
    return posixpath.basename(photo.name)
