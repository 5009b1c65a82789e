"""Apple's CreateML: a JSON list of photos, with boxes by their centres."""

from typing import Any

from soyops.data.formats.geometry import from_centre
from soyops.data.formats.labels import Findings

_PHOTO_KEYS = ("image", "imagefilename", "imageFilename")


def is_createml(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return (
        isinstance(first, dict)
        and any(key in first for key in _PHOTO_KEYS)
        and isinstance(first.get("annotations", first.get("annotation")), list)
    )


def read_createml(document: list[dict[str, Any]], file: str, findings: Findings) -> None:
    for place, entry in enumerate(document, 1):
        labels = findings.start(file)
        with findings.reading(labels, f"entry {place}"):
            name = next((entry[key] for key in _PHOTO_KEYS if key in entry), None) or entry["image"]
            labels.photo = findings.listing.find_photo(name, file)
        for count, annotation in enumerate(entry.get("annotations", entry.get("annotation")) or (), 1):
            with findings.reading(labels, where := f"entry {place}, box {count}"):
                box = annotation["coordinates"]
                labels.add(annotation["label"], from_centre(box["x"], box["y"], box["width"], box["height"]), where)
