"""Parsing text, JSON and XML, with faults as problems."""

import json
from typing import Any

from lxml import etree

from soyops.data.problems import Unusable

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
        return json.loads(content, object_hook=_without_outline)
    except json.JSONDecodeError as error:
        raise Unusable("unreadable file", f"is not valid JSON ({error.msg}). Export it again.", error.lineno) from None
    except UnicodeDecodeError:
        raise Unusable("unreadable file", _NOT_UTF8) from None
    except (RecursionError, ValueError) as error:
        raise Unusable("unreadable file", f"is not usable JSON ({error}). Export it again.") from None


def _without_outline(record: dict[str, Any]) -> dict[str, Any]:
    if "segmentation" in record and record.get("bbox"):  # outlines are most of a COCO file's memory
        del record["segmentation"]
    return record


def parse_xml(content: bytes) -> etree._Element:
    try:
        root = etree.fromstring(content.lstrip(), _XML_PARSER)
    except etree.XMLSyntaxError as error:
        if b"<!ENTITY" in content:
            raise Unusable("xml entities", _ENTITIES) from None
        message = f"is not valid XML ({error.msg}). Mend it, or save it again as UTF-8."
        raise Unusable("unreadable file", message, error.lineno) from None
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise Unusable("xml entities", _ENTITIES)
    return root
