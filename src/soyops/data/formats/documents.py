"""Parsing text, JSON, YAML and XML, with faults as problems."""

import io
import json
from contextlib import suppress
from typing import Any

import numpy as np
import yaml
from lxml import etree

from soyops.data.problems import Unusable

Records = list[tuple[int, Any]]  # each with its line
_XML_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
_NOT_UTF8 = "is not UTF-8 text. Save it as UTF-8."
_ENTITIES = "declares XML entities, which label files never need and SoyOps does not read. Remove its DOCTYPE."


def parse_text(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Unusable("unreadable file", _NOT_UTF8) from None


def parse_json(content: bytes) -> Any:
    try:
        return json.loads(content, object_hook=_with_compact_outline)
    except json.JSONDecodeError as error:
        remedy = (
            "If each line is a record, rename it to end in .jsonl" if error.msg == "Extra data" else "Export it again"
        )
        raise Unusable("unreadable file", f"is not valid JSON ({error.msg}). {remedy}.", error.lineno) from None
    except UnicodeDecodeError:
        raise Unusable("unreadable file", _NOT_UTF8) from None
    except (RecursionError, ValueError) as error:
        raise Unusable("unreadable file", f"is not usable JSON ({error}). Export it again.") from None


def _with_compact_outline(record: dict[str, Any]) -> dict[str, Any]:
    """Polygons are most of a COCO file's memory, and arrays take a quarter of what lists do."""
    if isinstance(outline := record.get("segmentation"), list) and outline and isinstance(outline[0], list):
        with suppress(ValueError, TypeError, OverflowError):
            record["segmentation"] = [np.array(part, np.float64) for part in outline if part]
    return record


def parse_json_lines(content: bytes) -> Records:
    records = []
    for line, text in enumerate(io.StringIO(parse_text(content), newline=None), 1):
        try:
            if text.strip():
                records.append((line, json.loads(text)))
        except (RecursionError, ValueError):
            raise Unusable("unreadable file", "the line is not one whole JSON record. Export it again.", line) from None
    return records


def parse_yaml(content: bytes) -> Any:
    try:
        return yaml.load(content, yaml.BaseLoader)  # which keeps a class called `no` or `01` as text
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = (
            "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "problem", "not UTF-8")
        )
        message = f"is not valid YAML ({cause}). Fix it."
        raise Unusable("unreadable file", message, mark.line + 1 if mark else None) from None


def parse_xml(content: bytes) -> etree._Element:
    try:
        root = etree.fromstring(content.lstrip(), _XML_PARSER)
    except etree.XMLSyntaxError as error:
        if b"<!ENTITY" in content:
            raise Unusable("xml entities", _ENTITIES) from None
        message = f"is not valid XML ({error.msg}). Fix it, or save it again as UTF-8."
        raise Unusable("unreadable file", message, error.lineno) from None
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise Unusable("xml entities", _ENTITIES)
    return root
