"""Sending a queue to Label Studio or CVAT with its pre-labels, and bringing the corrections back."""

import json
import re
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from lxml import etree
from lxml.builder import E

from soyops.core.errors import InputError
from soyops.core.files import require_file, write_atomically
from soyops.core.images import upright_jpeg
from soyops.core.outlines import Outlines, same_outline
from soyops.core.outputs import require_empty
from soyops.core.text import counted, some
from soyops.core.threads import map_in_threads
from soyops.data.archives import unpack
from soyops.data.formats.documents import parse_xml
from soyops.data.formats.label_studio import labelling_interface, pre_labelled_task
from soyops.data.formats.rings import bridged
from soyops.data.inspection import Inspector
from soyops.data.merging import same_labels
from soyops.data.problems import list_problems
from soyops.data.settings import DataSettings
from soyops.data.sources import open_source
from soyops.reviews.queue import REVIEW_ID, Conflict, Gone, Queue
from soyops.reviews.records import Capture, Decision, Labelled, as_boxes, as_labelled
from soyops.storage.base import Store

Tool = Literal["label-studio", "cvat"]
_TAGS = {"soyops-accept": "accept", "soyops-discard": "discard"}
_UNMOVED_PIXELS = 0.05


def export_queue(queue: Queue, review_ids: list[str], tool: Tool, folder: Path) -> int:
    """Returns how many photos it wrote."""
    require_empty(folder)
    held = zip(review_ids, map_in_threads(queue.mark_exported, review_ids), strict=True)
    if not (captures := queue.captures(one for one, is_held in held if is_held)):
        return 0
    classes = list(dict.fromkeys(name for capture in captures.values() for name in capture.classes))
    classes += [name for name in queue.classes(next(iter(captures.values()))) if name not in classes]
    list(map_in_threads(lambda one: _save_photo(queue, one, folder / "images"), captures))
    is_outlined = any(box.outline for capture in captures.values() for box in capture.detections)
    if tool == "cvat":
        labels: list[dict[str, object]] = [
            {"name": name, "type": "any" if is_outlined else "rectangle", "attributes": []} for name in classes
        ]
        labels += [{"name": name, "type": "tag", "attributes": []} for name in _TAGS]
        files = {"labels.json": json.dumps(labels), "annotations.xml": _cvat_document(captures)}
    else:
        tasks = [
            pre_labelled_task(
                f"{folder.absolute().name}/images/{one}.jpg",
                as_boxes(capture.detections, classes, with_scores=True),
                (capture.width, capture.height),
                classes,
                f"{queue.subject.model}:{capture.version}",
            )
            for one, capture in captures.items()
        ]
        files = {"interface.xml": labelling_interface(classes, is_outlined), "tasks.json": json.dumps(tasks)}
    for name, text in files.items():
        write_atomically(folder / name, text)
    return len(captures)


@dataclass(frozen=True)
class Imported:
    outcomes: Counter[str]  # how many photos had each
    unsaved: list[str]  # the work in the file that could not be saved, with the cause and the remedy


def import_reviews(store: Store, source: Path, reviewer: str, replaces: bool = False) -> Imported:
    """A file that cannot be read whole changes nothing. With `replaces`, its reviews follow any made meanwhile."""
    if not source.is_file():
        raise InputError(f"{source} is not a file. Give Label Studio's JSON export, or CVAT's XML or zip.")
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        file = _label_file(source, Path(scratch))
        named = {one.decode() for one in re.findall(rf"({REVIEW_ID})(?=\.jpg)".encode(), file.read_bytes())}
        known = {queue.key: queue for queue in Queue.every(store)}
        queues = {one: known[one[:12]] for one in named if one[:12] in known}
        if not queues:
            raise InputError(
                f"{source} names no photo of a queue here. Export it as UTF-8, with the photos' own names."
            )
        captures = {one: queue.capture(one) for one, queue in queues.items()}
        for one in named:
            if captures.get(one):
                _save_photo(queues[one], one, file.parent)
        decisions, unmatched = _read_decisions(
            file, source, {one: capture for one, capture in captures.items() if capture}
        )
    outcomes["no longer in the queue"] = len(named) - sum(map(bool, captures.values()))
    outcomes["not reviewed"] = sum(map(bool, captures.values())) - len(decisions)
    for one, decision in decisions.items():
        queues[one].check(one, decision)
    conflicts = []
    for one, decision in decisions.items():
        queue, latest = queues[one], queues[one].latest_review(one)
        revision = latest.revision if latest and replaces else queue.last_reopening(one)
        review = queue.check(one, decision.model_copy(update={"reviewer": reviewer, "revision": revision}))
        try:
            if not latest or (latest.decision, latest.detections) != (review.decision, review.detections):
                if latest and latest.revision > revision:  # also where an earlier import is what was replaced
                    raise Conflict(latest)
                queue.append(one, review)
            outcomes[f"{decision.decision}ed"] += 1
        except Conflict:
            conflicts.append(f"{one}.jpg")
        except Gone:
            outcomes["no longer in the queue"] += 1
            unmatched += 1
    outcomes["reviewed otherwise before"] = len(conflicts)
    unsaved = []
    if conflicts:
        unsaved.append(
            f"The file's review of {counted(len(conflicts), 'photo')} was not saved, because there is another review "
            f"already: {some(conflicts)}. To put the file's in its place, run the same command with --replace."
        )
    if unmatched:
        unsaved.append(
            f"The file's labels for {counted(unmatched, 'photo')} were not saved, because no queue here has a photo of "
            "that name. If the photos were renamed, give them the names that the export gave them. Otherwise, put "
            "the file beside the photos and add that folder to the data set with `soyops data add`."
        )
    return Imported(+outcomes, unsaved)


def _label_file(source: Path, scratch: Path) -> Path:
    require_file(source)
    (folder := scratch / "labels").mkdir()
    if source.suffix.lower() == ".zip":
        (unpacked := scratch / "zip").mkdir()
        unpack(source, unpacked)
        found = [path for path in unpacked.rglob("[!.]*") if path.suffix in (".xml", ".json")]
        if len(found) != 1:
            raise InputError(f"{source} must hold one label file. In CVAT, export as `CVAT for images`.")
        source = found[0]
    return Path(shutil.copyfile(source, folder / source.name))


def _read_decisions(file: Path, source: Path, captures: dict[str, Capture]) -> tuple[dict[str, Decision], int]:
    """With the number of labelled photos that are not among the captures.

    Label Studio exports only what people submitted. CVAT also exports the pre-labels that nobody looked at.
    """
    with open_source(file, DataSettings(empty="background"), Inspector()) as reading:
        if not {"cvat", "label-studio"}.issuperset(reading.formats):
            raise InputError(f"{source} is neither Label Studio's JSON nor CVAT's XML, which tell what was reviewed.")
        if problems := [one for one in reading.problems if one.kind != "label without photo"]:
            raise InputError(f"{source} has {counted(len(problems), 'problem')}:\n{list_problems(problems)}")
    if reading.formats == ["cvat"]:
        tags = parse_xml(file.read_bytes()).iterfind("image/tag")
        tagged = {
            Path(tag.getparent().get("name")).stem: _TAGS[tag.get("label")] for tag in tags if tag.get("label") in _TAGS
        }
    else:
        tagged = dict.fromkeys(captures, "accept")
    decisions = {}
    for photo in reading.labelled.photos:
        one, names = Path(photo.name).stem, reading.labelled.classes
        boxes = _as_they_were_sent(as_labelled(photo.boxes, names), captures[one].detections)
        every = sorted({*names, *captures[one].classes})
        if tagged.get(one) == "discard":
            decisions[one] = Decision(decision="discard")
        elif not same_labels(as_boxes(boxes, every), as_boxes(captures[one].detections, every)):
            decisions[one] = Decision(decision="correct", detections=boxes)
        elif one in tagged:
            decisions[one] = Decision(decision="accept")
    return decisions, len(reading.problems)


def _as_they_were_sent(returned: list[Labelled], sent: list[Labelled]) -> list[Labelled]:
    """A polygon holds neither its object's box nor who proposed it. One that comes back unchanged gets both again."""
    before, after = (Outlines.of([one.outline or () for one in boxes]) for boxes in (sent, returned))
    extents, sent_rings, restored = before.extents(), before.rings(), []
    for box, corners, rings in zip(returned, after.extents(), after.rings(), strict=True):
        near = np.flatnonzero(np.abs(extents - corners).max(axis=1) <= _UNMOVED_PIXELS) if rings else ()
        same = next((sent[row] for row in near if same_outline(rings, sent_rings[row])), None)
        restored.append(same.model_copy(update={"label": box.label, "score": None}) if same else box)
    return restored


def _save_photo(queue: Queue, review_id: str, folder: Path) -> None:
    write_atomically(folder / f"{review_id}.jpg", upright_jpeg(queue.photo(review_id)))


def _cvat_document(captures: dict[str, Capture]) -> str:
    root = E.annotations(E.version("1.1"))
    for place, (one, capture) in enumerate(sorted(captures.items())):
        image = E.image(id=str(place), name=f"{one}.jpg", width=str(capture.width), height=str(capture.height))
        for box in capture.detections:
            tag, shape = "box", dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, box.xyxy), strict=True))
            if box.outline:
                points = bridged([np.array(ring) for ring in box.outline]).tolist()
                tag, shape = "polygon", {"points": ";".join(f"{x},{y}" for x, y in points)}
            image.append(E(tag, label=box.label, source="auto", occluded="0", **shape))
        root.append(image)
    return etree.tostring(root, encoding="unicode", pretty_print=True)
