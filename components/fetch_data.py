from kfp.dsl import Dataset, Output

from soyops.components.definition import component


@component
def fetch_data(data_pin: str, data_remote: str, fingerprint: str, data: Output[Dataset]) -> None:
    """Lays out one DVC version. Every later step depends on it, so a new `fingerprint` runs them all again."""
    from pathlib import Path

    from soyops.components.definition import task_context
    from soyops.core.events import step
    from soyops.versioning.versions import restore_version

    with step("fetch-data"):
        context = task_context()
        restore_version(
            data_pin, Path(data.path), root=context.root, remote=data_remote or context.services.data_remote
        )
