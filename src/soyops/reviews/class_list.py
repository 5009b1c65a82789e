"""The classes that a queue's reviewers choose from.

A class keeps its place in the list for good, because the place gives it its key and its colour. A removed class leaves
an empty place, which the next new one fills.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from soyops.core.errors import InputError
from soyops.core.text import counted
from soyops.data.classes import plain_spelling
from soyops.reviews.queue import CLASSES_FILE, Queue
from soyops.reviews.records import ClassPlaces

MAX_CLASSES = 500
type Places = list[str | None]


def include_classes(queue: Queue, names: Iterable[str]) -> Places:
    """The list, after adding the names that it lacks."""
    wanted, places = list(dict.fromkeys(names)), queue.class_places()
    if set(wanted) <= set(places):
        return places
    with _editing(queue) as places:
        for name in wanted:
            _place(places, name)
    return places


def add_class(queue: Queue, name: str) -> str:
    """Returns the name or, if a class differs from it only by case or spaces, that class."""
    with _editing(queue) as places:
        known = {plain_spelling(one): one for one in places if one}
        name = known.get(plain_spelling(name), name)
        if name not in places and len(known) >= MAX_CLASSES:
            raise InputError(f"There are {MAX_CLASSES} classes already. Remove one first.")
        _place(places, name)
    return name


def remove_class(queue: Queue, name: str) -> None:
    contents = queue.contents()
    if name in queue.model_classes(contents):
        raise InputError(f"'{name}' is one of the model's classes, so it cannot be removed.")
    if uses := sum(any(box.label == name for box in review.detections) for review in queue.reviews(contents).values()):
        raise InputError(
            f"'{name}' is still used in {counted(uses, 'saved photo')}. Filter the gallery by this class, give those "
            "boxes another class, and then remove it."
        )
    with _editing(queue) as places:
        if name in places:
            places[places.index(name)] = None


def _place(places: Places, name: str) -> None:
    if name in places:
        return
    if None in places:
        places[places.index(None)] = name
    else:
        places.append(name)


@contextmanager
def _editing(queue: Queue) -> Iterator[Places]:
    with queue.store.lock(f"classes-{queue.key}"):
        yield (places := queue.class_places())
        queue.store.write(f"{queue.folder}/{CLASSES_FILE}", ClassPlaces(names=places).model_dump_json().encode())
