import json

import pytest
import shapely
from mosaics import answer_of, tray_field, write_layer, write_mosaic

from soyops import InputError, Workspace
from soyops.storage.services import store_at


def test_a_mosaic_and_its_plots_in_s3_count_as_on_a_disk(bucket, first_run, tmp_path):
    space, store = Workspace(first_run[0], quiet=True), store_at(bucket)
    mosaic = write_mosaic(tmp_path / "field 1.tif", tray_field(2, 1)[0], driver="COG")
    plots = write_layer(tmp_path / "plots.shp", [shapely.box(0, 0, 900, 500)], {"plot": ["A1"]})
    for path in tmp_path.iterdir():
        store.write(path.name, path.read_bytes())
    here = answer_of(space, mosaic, plots=plots)
    answer_of(space, f"{bucket}/{mosaic.name}", plots=f"{bucket}/plots.shp", out=f"{bucket}/counts.json")
    there = json.loads(store.read("counts.json"))
    assert sum(there["plots"][0]["counts"].values()) > 10
    assert (there["plots"], there["images"][0]["detections"]) == (here["plots"], here["images"][0]["detections"])
    with pytest.raises(InputError, match="does not exist"):
        answer_of(space, f"{bucket}/other.tif")
