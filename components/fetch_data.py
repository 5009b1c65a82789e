from kfp.dsl import Dataset, Output

from soyops.components.definition import component


@component
def fetch_data(data_pin: str, data_remote: str, fingerprint: str, data: Output[Dataset]) -> None:
    """Lays out one DVC version. Every later step depends on it, so a new `fingerprint` runs them all again."""
    from pathlib import Path

    from soyops.data.versions import restore_version
    from soyops.events import step
    from soyops.workspace import find_services, nearest_root

    with step("fetch-data"):
        restore_version(
            data_pin, Path(data.path), root=nearest_root(), remote=data_remote or find_services().data_remote
        )
