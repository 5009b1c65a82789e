from kfp.dsl import Dataset, Output

from soyops.components.definition import component


@component
def fetch_data(data_pin: str, data_remote: str, fingerprint: str, data: Output[Dataset]) -> None:
    """Lays out one DVC version. Every later step depends on it, so a new `fingerprint` runs them all again."""
    from soyops.components import task
    from soyops.core.events import step
    from soyops.versioning.versions import restore_version

    with step("fetch-data"):
        context = task.context()
        restore_version(
            data_pin, task.path(data), root=context.root, remote=data_remote or context.services.data_remote
        )
