import shutil

import pytest
from prometheus_client.parser import text_string_to_metric_families

from soyops.registry import approval
from soyops.serving.launch import running_service
from soyops.workspace.context import Context


@pytest.fixture(scope="session")
def jpeg(photo):
    return photo.read_bytes()


@pytest.fixture(scope="package")
def client(first_run, tmp_path_factory):
    root = shutil.copytree(first_run[0], tmp_path_factory.mktemp("served") / "a b")
    registry = Context.open(root).registry
    approval.approve(registry, registry.version("pods", 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOYOPS_API_KEY", "a-test-key")
        with running_service(root, workers=2) as client:
            patch.undo()
            yield client


@pytest.fixture(scope="session")
def samples():
    """A metric's values, by its labels' values in the order of their names."""

    def read(client, name):
        families = text_string_to_metric_families(client.get("/metrics").text)
        found = [sample for family in families for sample in family.samples if sample.name == name]
        return {tuple(value for _, value in sorted(sample.labels.items())): sample.value for sample in found}

    return read
