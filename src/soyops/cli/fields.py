"""What `models approve` and `evolve` both do for the fields."""

from typing import TYPE_CHECKING

from soyops.cli.output import progress
from soyops.errors import explain

if TYPE_CHECKING:
    from soyops.evolution.comparing import Comparison
    from soyops.registry.store import Registry


def compare_base_with_fields(registry: "Registry", name: str) -> list["Comparison"]:
    """A failure is told, and stops nothing."""
    from soyops.workspace import find_services, find_settings, nearest_root

    try:
        if not registry.field_champions(name):
            return []
        from soyops.evolution.comparing import compare_with_fields

        return compare_with_fields(registry, name, find_settings().gate, nearest_root(), find_services().data_remote)
    except Exception as error:
        progress(f"The base champion could not be compared with the fields' models. {explain(error)[0]}")
        return []
