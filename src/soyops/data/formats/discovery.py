"""Works out which of a source's files are labels, by their content, and hands each to its reader."""

import csv
from collections.abc import Callable
from typing import Any

from soyops.data.formats import FormatName, coco, createml, cvat, label_studio, labelme, tables, via, voc, yolo
from soyops.data.formats.documents import parse_json, parse_xml
from soyops.data.formats.labels import MALFORMED, Findings, as_unusable
from soyops.data.listing import suffix_of
from soyops.data.problems import Unusable

Format = tuple[FormatName, Callable[[Any], bool], Callable[[Any, str, Findings], None]]  # name, test, reader

_JSON_FORMATS: list[Format] = [
    ("coco", coco.is_coco, coco.read_coco),
    ("labelme", labelme.is_labelme, labelme.read_labelme),
    ("label-studio", label_studio.is_label_studio, label_studio.read_label_studio),
    ("createml", createml.is_createml, createml.read_createml),
    ("via", via.is_via, via.read_via),
]
_XML_FORMATS: list[Format] = [
    ("voc", lambda root: root.tag == "annotation", voc.read_voc),
    ("cvat", lambda root: root.tag == "annotations", cvat.read_cvat),
]
_TABLE_FORMATS: list[Format] = [
    ("via", tables.is_via_table, tables.read_via_table),
    ("csv", lambda table: table is not None, tables.read_table),
]
_PARSERS = {
    ".json": (parse_json, _JSON_FORMATS),
    ".xml": (parse_xml, _XML_FORMATS),
    ".csv": (tables.parse_table, _TABLE_FORMATS),
    ".tsv": (tables.parse_table, _TABLE_FORMATS),
}
YOLO_SUFFIXES = (".txt", ".yaml", ".yml", ".names", ".labels")


def read_labels(files: list[str], findings: Findings, only: FormatName | None) -> list[FormatName]:
    """Fills `findings`, and returns the formats that it met."""
    met: set[FormatName] = set()
    for file in files:
        parse, formats = _PARSERS.get(suffix_of(file), (None, []))
        formats = [each for each in formats if only in (None, each[0])]
        if not parse or not formats:
            continue
        known = len(findings.labels)
        try:
            document = parse(findings.listing.read_bytes(file))
            for name, recognises, read in formats:
                if recognises(document):
                    met.add(name)
                    read(document, file, findings)
                    break
        except (Unusable, csv.Error, *MALFORMED) as error:
            findings.problems.append(as_unusable(error).at(file))
            findings.unread_files.append(file)
            for labels in findings.labels[known:]:
                labels.spoiled = True
    if only in (None, "yolo") and yolo.read_yolo([f for f in files if suffix_of(f) in YOLO_SUFFIXES], findings):
        met.add("yolo")
    return sorted(met)
