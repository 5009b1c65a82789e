"""The base of every settings class and stored record."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Frozen(BaseModel):
    """Immutable, and strict about unknown keys so that a typo is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    def as_argument(self) -> str:
        """For Kubeflow, which turns the integers in a dict into floats, and takes `$` to mark a placeholder."""
        return self.model_dump_json().replace("$", "\\u0024")


def describe_invalid(error: ValidationError) -> str:
    """Every fault as `key: cause`, without pydantic's links and type codes."""
    faults = []
    for fault in error.errors():
        key = ".".join(str(part) for part in fault["loc"])
        cause = "no such setting" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
        faults.append(f"{key}: {cause}" if key else cause)
    return "; ".join(faults)
