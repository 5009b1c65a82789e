"""The base of every settings class and stored record, and reading them from YAML."""

from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from soyops.core.errors import InputError

_MAX_DEPTH, _MAX_VALUES = 32, 100_000


class Frozen(BaseModel):
    """Immutable, and strict about unknown keys so that a typo is never ignored."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    def as_argument(self) -> str:
        """For Kubeflow, which turns the integers in a dict into floats, and takes `$` to mark a placeholder."""
        return self.model_dump_json().replace("$", "\\u0024")


class RequestModel(Frozen):
    """What a route takes. It is built at once, since pydantic warns if FastAPI has to build it later."""

    model_config = ConfigDict(defer_build=False)


def require_known_format(origin: object, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"{origin} has format version {version}, and this SoyOps reads up to {newest}. Upgrade it.")


def describe_invalid(error: ValidationError) -> str:
    """Every fault as `key: cause`, without pydantic's links and type codes."""
    faults = []
    for fault in error.errors():
        key = ".".join(str(part) for part in fault["loc"])
        cause = "no such setting" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
        faults.append(f"{key}: {cause}" if key else cause)
    return "; ".join(faults)


def parse_yaml(content: str | bytes, origin: object) -> Any:
    too_large = f"{origin} nests over {_MAX_DEPTH} levels deep, or has over {_MAX_VALUES:,} values. Write it plainly."
    try:
        document = yaml.safe_load(content)
    except RecursionError:
        raise InputError(too_large) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin} is not valid YAML in UTF-8. Fix it: {' '.join(str(error).split())}") from None
    # Aliases can make a short file endless, so what it stands for is measured.
    pending = [(document, 0)]
    for value, depth in pending:
        if depth > _MAX_DEPTH or len(pending) > _MAX_VALUES:
            raise InputError(too_large)
        if isinstance(value, dict | list):
            pending += [(part, depth + 1) for part in (value.values() if isinstance(value, dict) else value)]
    return document


def flattened(settings: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    """By dotted keys, such as `training.seed`."""
    pairs: list[tuple[str, Any]] = []
    for key, value in settings.items():
        pairs += flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
    return pairs
