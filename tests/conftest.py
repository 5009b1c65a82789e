import os
from pathlib import Path

import pytest
from hypothesis import settings

import soyops  # noqa: F401  (turns the libraries' telemetry off before any test imports them)

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_photos():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real photos are not beside this checkout")
    return folder
