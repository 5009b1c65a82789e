"""What naming a field costs a request, and how quickly the review page gets its next photo.

python benchmarks/capture.py WORKSPACE FOLDER_WITH_12MP_PHOTOS
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from load import Call, latencies_for
from measuring import approved_copy

from soyops.core.images import find_photos
from soyops.core.text import table
from soyops.serving.launch import running_service

_TURNS, _SECONDS = 3, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("large", type=Path)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        root, _, version = approved_copy(options.workspace, Path(scratch))
        with running_service(root) as client:
            port, path = client.base_url.port or 0, f"/v1/models/{version.name}/detect"
            for size, folder in {"frames": root / "data", "12 MP": options.large}.items():
                photos = [photo.read_bytes() for photo in find_photos(folder)]
                for clients in (1, 4):
                    taken: dict[str, list[float]] = {"": [], f"?field={size[:2]}": []}
                    for query in [*taken] * _TURNS:
                        calls = [Call(path + query, photo) for photo in photos]
                        taken[query] += latencies_for(_SECONDS, port=port, calls=calls, clients=clients)
                        time.sleep(0.5)  # for captures that are still being saved
                    rows.append(
                        [size, str(clients), *(f"{1000 * statistics.median(one):.0f}" for one in taken.values())]
                    )
            print(table(["Photos", "Clients", "p50 in ms", "With a field"], rows))
            for queue in client.get("/v1/queues").json():
                turn = client.post(f"/v1/queues/{queue['queue']}/next", json={"seat": "0" * 8})
                photo = client.get(f"/v1/reviews/{turn.json()['sheet']['review_id']}/photo")
                seconds = (turn.elapsed + photo.elapsed).total_seconds()
                print(f"The next photo of {queue['waiting'] + queue['skipped']} captures: {seconds:.2f} s")


if __name__ == "__main__":
    main()
