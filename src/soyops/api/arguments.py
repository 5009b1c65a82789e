"""Checking a call's arguments against their annotations, so that a wrong one is refused before any work."""

import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, Unpack, get_args, get_origin

from soyops.core.errors import InputError, require_known_options

_WORDS = {str: "text", os.PathLike: "a path", int: "a whole number", float: "a number", bool: "True or False"}
_HINTS = {
    "model": ' Name a version as in "beans:1".',
    "override": ' Give your reason, as in override="only for a trial".',
    "path": " For a list of photos, a PIL image or an array, call a detector: space.detector()(photos).",
}


def checked[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(method)
    def checking(*args: P.args, **keywords: P.kwargs) -> R:
        signature = inspect.signature(method)
        if options := _option_names(signature):
            require_known_options(keywords, options)
        try:
            arguments = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise InputError(
                f"{method.__name__}: {error}. It is called as {method.__name__}{_usage(signature)}."
            ) from None
        for name, value in arguments.items():
            parameter = signature.parameters[name]
            if parameter.kind is not parameter.VAR_KEYWORD:  # whatever takes these options checks their values
                for one in value if parameter.kind is parameter.VAR_POSITIONAL else [value]:
                    _require_fit(name, one, parameter.annotation)
        return method(*args, **keywords)

    return checking


def _option_names(signature: inspect.Signature) -> list[str] | None:
    """None if it takes any."""
    names = []
    for one in signature.parameters.values():
        if get_origin(one.annotation) is Unpack:
            names += get_args(one.annotation)[0].__annotations__
        elif one.kind is one.VAR_KEYWORD:
            return None
        elif one.kind is not one.VAR_POSITIONAL and one.name not in ("self", "cls"):
            names.append(one.name)
    return names


def _usage(signature: inspect.Signature) -> inspect.Signature:
    own = [one for one in signature.parameters.values() if one.name not in ("self", "cls")]
    return inspect.Signature([one.replace(annotation=one.empty) for one in own])


def _require_fit(name: str, value: object, annotation: Any) -> None:
    if not _fits(value, annotation):
        shown = repr(value) if isinstance(value, str | Real | NoneType) else f"this {type(value).__name__}"
        raise InputError(f"{name} must be {_described(annotation)}, not {shown}.{_HINTS.get(name, '')}")


def _fits(value: object, annotation: Any) -> bool:
    """NumPy's numbers count as numbers, and one name as a list of names. An unknown annotation takes anything."""
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Literal:
        return isinstance(value, str | int) and value in parts
    if kind is bool:
        return isinstance(value, Integral) or type(value).__name__ == "bool"
    if kind in (int, float):
        return isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
    if kind in (str, os.PathLike, NoneType):
        return isinstance(value, kind)
    if _is_kind(kind, Mapping):
        return isinstance(value, Mapping)
    if _is_kind(kind, Iterable) and parts:
        if isinstance(value, Collection):
            return all(_fits(one, parts[0]) for one in value)
        return isinstance(value, Iterable)  # looking into a generator would use it up
    return True


def _described(annotation: Any) -> str:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return " or ".join(_described(part) for part in parts if part is not NoneType)
    if kind is Literal:
        return " or ".join(map(repr, parts))
    return _WORDS.get(kind) or ("a dict" if _is_kind(kind, Mapping) else f"a list of {_described(parts[0])}")


def _is_kind(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)
