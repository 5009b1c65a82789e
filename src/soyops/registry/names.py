"""Model names, which also stand in URLs and file names."""

import re

from soyops.errors import InputError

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
