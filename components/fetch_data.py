from kfp.dsl import Dataset, Output

from soyops.components.definition import component


@component
def fetch_data(
    data_pin: str, data_remote: str, fingerprint: str, data: Output[Dataset], on_demand: bool = False
) -> None:
    """Lays out one DVC version. Every later step depends on it, so a new `fingerprint` runs them all again.

    Kubeflow copies an artifact into each pod, one file at a time. With `on_demand`, a pod therefore leaves the photos
    in S3, and later steps read them through `task.dataset`.
    """
    from soyops.components import task
    from soyops.core.events import step
    from soyops.versioning.remote_photos import lay_out_index
    from soyops.versioning.versions import restore_version

    with step("fetch-data"):
        context = task.context()
        remote = data_remote or context.services.data_remote
        if on_demand and not context.root and remote and remote.startswith("s3://"):
            lay_out_index(data_pin, remote, task.path(data))
        else:
            restore_version(data_pin, task.path(data), root=context.root, remote=remote)
