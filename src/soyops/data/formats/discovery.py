"""Works out which of a source's files are labels, by their content, and hands each to its reader."""

import csv
import re
from collections.abc import Callable
from typing import Any

from soyops.data import FormatName
from soyops.data.formats import coco, createml, cvat, hugging_face, label_studio, labelme, tables, via, voc, yolo
from soyops.data.formats.documents import parse_json, parse_json_lines, parse_xml
from soyops.data.formats.labels import MALFORMED, UNKNOWN_LAYOUT, Findings, as_unusable
from soyops.data.formats.listing import suffix_of
from soyops.data.problems import Unusable

Format = tuple[FormatName, Callable[[Any], bool], Callable[[Any, str, Findings], None]]  # name, test, reader

_JSON_FORMATS: list[Format] = [
    ("coco", coco.is_coco, coco.read_coco),
    ("labelme", labelme.is_labelme, labelme.read_labelme),
    ("label-studio", label_studio.is_label_studio, label_studio.read_label_studio),
    ("createml", createml.is_createml, createml.read_createml),
    ("via", via.is_via, via.read_via),
    ("via", via.is_via3, via.read_via3),
]
_JSON_LINES_FORMATS: list[Format] = [
    ("ndjson", yolo.is_ndjson, yolo.read_ndjson),
    ("hugging-face", hugging_face.is_metadata, hugging_face.read_metadata),
]
_XML_FORMATS: list[Format] = [
    ("voc", lambda root: root.tag == "annotation", voc.read_voc),
    ("cvat", lambda root: root.tag == "annotations", cvat.read_cvat),
]
_TABLE_FORMATS: list[Format] = [
    ("via", via.is_via_table, via.read_via_table),
    ("via", via.is_via3_table, via.read_via3_table),
    ("label-studio", label_studio.is_label_studio_table, label_studio.read_label_studio_table),
    ("hugging-face", hugging_face.is_metadata_table, hugging_face.read_metadata_table),
    ("csv", lambda table: bool(table.columns), tables.read_table),
]
_PARSERS: dict[str, tuple[Callable[[bytes], Any], list[Format]]] = {
    ".json": (parse_json, _JSON_FORMATS),
    ".jsonl": (parse_json_lines, _JSON_LINES_FORMATS),
    ".ndjson": (parse_json_lines, _JSON_LINES_FORMATS),
    ".xml": (parse_xml, _XML_FORMATS),
    ".csv": (tables.parse_table, _TABLE_FORMATS),
    ".tsv": (tables.parse_table, _TABLE_FORMATS),
}
YOLO_SUFFIXES = (".txt", ".yaml", ".yml", ".names", ".labels")
LABEL_SUFFIXES = (*_PARSERS, ".yaml", ".yml")  # of a file that can be given as the source
_HIDDEN_LABELS = re.compile(
    r"(^|/)(?=\.[^_])([^/]*\.(jsonl?|ndjson|xml|[ct]sv)|\.(labels|annotations))$", re.IGNORECASE
)
NOT_READ = {
    suffix: reason
    for suffixes, reason in {
        ".xlsx .xlsm .xls .ods .numbers": "workbooks are not read. If it holds labels, save the sheet as CSV.",
        ".parquet .arrow": "Parquet and Arrow are not read. Save the photos as files, with a metadata.jsonl.",
        ".zip .7z .rar .tar .tgz .gz": "this archive is not opened. If it holds labels or photos, unpack it.",
        ".geojson .shp .gpkg": "for a mosaic's labels, use `soyops data add FIELD.tif --labels FILE`.",
        ".tfrecord .record .mat .pkl .npy .npz .h5 .manifest": UNKNOWN_LAYOUT,
    }.items()
    for suffix in suffixes.split()
}


def read_labels(files: list[str], findings: Findings, only: FormatName | None) -> list[FormatName]:
    """Fills `findings`, and returns the formats that it met."""
    met: set[FormatName] = set()
    for file in files:
        suffix = suffix_of(file)
        if suffix in NOT_READ:
            findings.passed_over[file] = NOT_READ[suffix]
        parse, formats = _PARSERS.get(suffix, (None, []))
        if not parse or not any(only in (None, name) for name, _, _ in formats):
            continue
        known = len(findings.labels)
        try:
            document = parse(findings.listing.read_bytes(file))
            name, _, read = next((each for each in formats if each[1](document)), (None, None, None))
            if not name or not read:
                _pass_over(document, file, findings)
            elif only in (None, name):
                met.add(name)
                read(document, file, findings)
        except (Unusable, csv.Error, *MALFORMED) as error:
            findings.problems.append(as_unusable(error).at(file))
            findings.unread_files.append(file)
            for labels in findings.labels[known:]:
                labels.spoiled = True
    if only in (None, "yolo") and yolo.read_yolo([f for f in files if suffix_of(f) in YOLO_SUFFIXES], findings):
        met.add("yolo")
    return sorted(met)


def name_hidden_labels(findings: Findings) -> None:
    reason = "its name starts with a dot, so it is hidden. If it holds labels, rename it without the dot."
    findings.passed_over |= dict.fromkeys(filter(_HIDDEN_LABELS.search, sorted(findings.listing.litter)), reason)


def _pass_over(document: Any, file: str, findings: Findings) -> None:
    advice = tables.header_advice(document) if isinstance(document, tables.Table) else None
    findings.passed_over[file] = advice or UNKNOWN_LAYOUT
    if advice:
        findings.unread_files.append(file)
