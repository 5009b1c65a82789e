"""Names of models and fields, which also stand in URLs and file names."""

import hashlib
import re
import unicodedata

from soyops.core.errors import InputError

MAX_FIELD_NAME = 64
_NAME = r"\w[\w-]{0,63}"


def check_model_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise ValueError(f"{name!r} is not a model name: use up to 64 letters, digits, _ and -")
    return name


def model_name_from(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text).strip("-")[:64] or "detector"


def parse_reference(reference: str) -> tuple[str, int | None]:
    """`NAME` or `NAME:VERSION`."""
    if not (match := re.fullmatch(rf"({_NAME})(?::([0-9]{{1,9}}))?", reference)):
        raise InputError(f"{reference!r} does not name a model. Write NAME or NAME:VERSION, such as pods:3.")
    return match[1], int(match[2]) if match[2] else None


def tidied(text: str) -> str:
    """Accents and blanks that look alike are alike."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def check_field_name(text: str) -> str:
    name = tidied(text)
    if not 0 < len(name) <= MAX_FIELD_NAME or not name.isprintable():
        raise InputError(f"A field's name is 1 to {MAX_FIELD_NAME} printable characters.")
    return name


def field_key(field: str) -> str:
    """Safe in an alias, a tag or a path. Case does not tell two fields apart."""
    name = tidied(field).casefold()
    if re.fullmatch(r"[a-z0-9_-]+", name):
        return name
    return "-".join([*re.findall(r"[a-z0-9]+", name), hashlib.sha256(name.encode()).hexdigest()[:8]])
