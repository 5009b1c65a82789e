"""Label Studio's JSON, JSON-MIN and CSV exports. Its pre-labels are not labels, and are never read."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from lxml.builder import E
from lxml.etree import tostring

from soyops.core.boxes import Boxes
from soyops.core.files import PHOTO_SUFFIXES
from soyops.core.outlines import Rings
from soyops.data.dataset import Dataset
from soyops.data.formats.geometry import Figure, ellipse, from_corner, number, polygon, turned
from soyops.data.formats.labels import Findings, is_set
from soyops.data.formats.listing import suffix_of
from soyops.data.formats.masks import brush_mask, embedded_mask, from_one_patch
from soyops.data.formats.rings import bridged
from soyops.data.formats.tables import Table, parse_cell
from soyops.data.problems import Unusable

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_IGNORE_NOTE = "ignore region"
_PNG_ADDRESS = "data:image/png;base64,"
Task = dict[str, Any]


def is_label_studio(document: Any) -> bool:
    tasks = document if isinstance(document, list) else [document]
    return any(
        isinstance(task, dict)
        and (
            (isinstance(task.get("data"), dict) and {"annotations", "completions", "predictions"} & task.keys())
            or "annotation_id" in task
            or _minimal_regions(task)
        )
        for task in tasks[:50]
    )


def read_label_studio(document: list[Task] | Task, file: str, findings: Findings) -> None:
    for place, task in enumerate(document if isinstance(document, list) else [document], 1):
        where = f"task {task.get('id', place)}"
        for regions in _finished_work(task):
            labels = findings.start(file)
            labels.normalised = True
            with findings.reading(labels, where):
                labels.photo = _find_photo(task.get("data", task), file, findings)
            for region in regions:
                with findings.reading(labels, where):
                    if region.get("item_index") is not None:
                        message = "the task has several photos. Label them in a project with one photo per task."
                        raise Unusable("several photos", message)
                    names = next((value for key, value in region.items() if key.endswith("labels")), None)
                    names = names or region.get("choices") or [None]
                    if (figure := _figure(region)) is None:
                        if not region.get("parentID"):  # a key point of a box
                            findings.refuse_shape("key point" if "x" in region else "line or an empty mask", names[0])
                    elif len(names) > 1:
                        raise Unusable("malformed label", f"a region has the classes {names}. Keep one.")
                    else:
                        labels.record_size(region.get("original_width"), region.get("original_height"))
                        ignore = _IGNORE_NOTE in (region.get("meta") or {}).get("text", ())
                        labels.add(names[0], figure.corners, where, ignore, figure.rings)


def is_label_studio_table(table: Table) -> bool:
    return "studio_annotation" in table.columns


def read_label_studio_table(table: Table, file: str, findings: Findings) -> None:
    """Each row is a task of JSON-MIN, with its regions as JSON in a cell."""
    tasks = [
        {
            key: parse_cell(cell, line) if cell.startswith("[{") else cell
            for key, cell in zip(table.header, cells, strict=False)
        }
        for line, cells in table.cells()
    ]
    read_label_studio(tasks, file, findings)


def _is_skipped(work: dict[str, Any]) -> bool:
    return is_set(work.get("was_cancelled")) or is_set(work.get("skipped"))


def _minimal_regions(task: Task) -> list[dict[str, Any]]:
    lists = [value for value in task.values() if isinstance(value, list)]
    return [entry for value in lists for entry in value if isinstance(entry, dict) and "original_width" in entry]


def _finished_work(task: Task) -> list[list[dict[str, Any]]]:
    """The regions of each person's annotation. Two that disagree are reported later, unless one is ground truth."""
    if "data" not in task:
        regions = _minimal_regions(task)
        return [regions] if (regions or task.get("annotation_id")) and not _is_skipped(task) else []
    done = [each for each in task.get("annotations") or task.get("completions") or () if not _is_skipped(each)]
    work = []
    for annotation in [each for each in done if each.get("ground_truth")] or done:
        by_id: dict[object, dict[str, Any]] = {}
        for place, result in enumerate(annotation["result"]):
            value = result.get("value") or {}
            if not {"x", "points", "rle", "vertices", "imageDataURL"}.isdisjoint(value):
                # A Rectangle and its Labels are two results with one id.
                where = (result.get("id", place), json.dumps([value.get(key) for key in ("x", "y", "points")]))
                by_id.setdefault(where, {}).update(result | value)
        work.append(list(by_id.values()))
    return work


def _find_photo(data: dict[str, Any], file: str, findings: Findings) -> str:
    addresses = [value for key, value in sorted(data.items(), key=lambda item: item[0] != "image")]
    paths = [_path_in(address) for address in addresses if isinstance(address, str)]
    path = next((each for each in paths if suffix_of(each) in PHOTO_SUFFIXES), None) or _path_in(data["image"])
    # An upload gets a random prefix, and underscores for its spaces.
    original = _UPLOAD_PREFIX.sub("", path.replace("\\", "/").rpartition("/")[2])
    for name in (path, original, original.replace("_", " ")):
        if findings.listing.has_photo_named(name.replace("\\", "/").rpartition("/")[2].rpartition(".")[0]):
            return findings.listing.find_photo(name, file)
    return findings.listing.find_photo(path, file)


def _path_in(address: str) -> str:
    """Only the name in an address is used. Nothing is fetched."""
    with suppress(ValueError):
        if "://" in address or address.startswith("/data/"):
            parts = urlsplit(address)
            return parse_qs(parts.query.replace("+", "%2B")).get("d", [unquote(parts.path)])[0]
    return address


def _figure(region: dict[str, Any]) -> Figure | None:
    """Values are percentages, but a turn happens in pixels, about the top left corner."""
    width, height = (number(region.get(f"original_{side}") or 1) for side in ("width", "height"))
    degrees = number(region.get("rotation") or 0)

    def pixels(*keys: str) -> list[float]:
        return [number(region[key]) * side for key, side in zip(keys, (width, height) * 2, strict=True)]

    if "points" in region or ("vertices" in region and region.get("closed")):
        points = region.get("points") or [(each["x"], each["y"]) for each in region.get("vertices", ())] or [(0, 0)]
        figure = polygon([number(x) * width for x, _ in points], [number(y) * height for _, y in points])
    elif "rle" in region:
        figure = from_one_patch(brush_mask(region["rle"], int(width), int(height))).scaled(100, 100)
    elif (address := str(region.get("imageDataURL"))).startswith(_PNG_ADDRESS):
        mask = embedded_mask(address.removeprefix(_PNG_ADDRESS))
        return from_one_patch(mask).scaled(1 / mask.shape[1], 1 / mask.shape[0])
    elif "radiusX" in region:
        x, y, radius_x, radius_y = pixels("x", "y", "radiusX", "radiusY")
        figure = ellipse(x, y, radius_x, radius_y, degrees)
    elif "height" not in region:
        return None
    else:
        upright = from_corner(*pixels("x", "y", "width", "height"))
        figure = turned(upright, degrees, pivot=upright[:2])
    return figure.scaled(1 / width / 100, 1 / height / 100)


def render_label_studio(dataset: Dataset) -> dict[str, str]:
    """Tasks for local file storage, and the labelling interface that they need."""
    tasks = [
        {
            "id": count,
            "data": {"image": local_file_address(f"images/{photo.name}")},
            "annotations": [{"result": regions(photo.boxes, photo.size_wh, dataset.classes)}],
        }
        for count, photo in enumerate(dataset.photos, 1)
    ]
    interface = labelling_interface(dataset.classes, any(photo.boxes.has_outlines for photo in dataset.photos))
    return {"tasks.json": json.dumps(tasks, ensure_ascii=False), "interface.xml": interface}


def pre_labelled_task(file: str, boxes: Boxes, size_wh: tuple[int, int], classes: Sequence[str], model: str) -> Task:
    scores = boxes.scores.tolist()
    result = [region | {"score": score} for region, score in zip(regions(boxes, size_wh, classes), scores, strict=True)]
    prediction = {"model_version": model, "score": float(boxes.scores.mean()) if boxes else 0.0, "result": result}
    return {"data": {"image": local_file_address(file)}, "predictions": [prediction]}


def local_file_address(path: str) -> str:
    return f"/data/local-files/?d={quote(path, errors='surrogateescape')}"


def regions(boxes: Boxes, size_wh: tuple[int, int], classes: Sequence[str]) -> list[dict[str, Any]]:
    width, height = size_wh
    shares = boxes.scaled(100 / width, 100 / height)

    def region(class_id: int, corners: list[float], rings: Rings) -> dict[str, Any]:
        left, top, right, bottom = corners
        box = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
        kind, tool = ("polygonlabels", "outline") if rings else ("rectanglelabels", "label")
        value = {"points": bridged(rings).tolist(), "closed": True} if rings else box
        return {"type": kind, "from_name": tool, "value": value | {kind: [classes[class_id]]}}

    rows = zip(boxes.class_ids.tolist(), shares.xyxy.tolist(), shares.all_outlines.rings(), strict=True)
    return [
        {
            "id": f"box{place}",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            **region(*row),
            **({"meta": {"text": [_IGNORE_NOTE]}} if boxes.ignore[place] else {}),
        }
        for place, row in enumerate(rows)
    ]


def labelling_interface(classes: Sequence[str], with_outlines: bool = False) -> str:
    tools = {"label": "RectangleLabels"} | ({"outline": "PolygonLabels"} if with_outlines else {})
    choices = (
        E(tag, *(E.Label(value=one) for one in classes), name=name, toName="image") for name, tag in tools.items()
    )
    interface = E.View(E.Image(name="image", value="$image", zoom="true"), *choices)
    return tostring(interface, encoding="unicode", pretty_print=True)
