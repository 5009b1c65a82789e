"""A pipeline of your own from SoyOps's components: it validates a data version, and counts its boxes."""

from kfp import dsl

from soyops.components.definition import component
from soyops.components.fetch_data import fetch_data
from soyops.components.validate_data import validate_data


@component
def count_boxes(data: dsl.Input[dsl.Dataset]) -> int:
    from pathlib import Path

    from soyops.data.store import load_dataset

    return int(load_dataset(Path(data.path)).box_counts().sum())


@dsl.pipeline
def box_census(data_pin: str) -> int:
    photos = fetch_data(data_pin=data_pin, data_remote="", fingerprint="1").output
    return count_boxes(data=photos).after(validate_data(data=photos, settings="{}")).output
