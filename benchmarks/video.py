"""Counts in videos that pan over the potato field's held-out strips, and the speed on a 1080p video.

python benchmarks/video.py counts POTATO_FOLDER POTATO_WORKSPACE [--peer PYTHON]
python benchmarks/video.py speed POTATO_FOLDER POTATO_WORKSPACE

The workspace is the suite's, which never learned from columns 13 and 14. PYTHON has Ultralytics and lap.
"""

import argparse
import json
import math
import tempfile
from collections import Counter
from pathlib import Path

import av
import cv2
import numpy as np
from measuring import SOYOPS, measure

from soyops import Workspace
from soyops.core.images import Pixels, decode_image
from soyops.core.text import table

_TILE, _ROWS, _RATE = 640, 10, 30
_MODEL = "potato:1"


def strip(folder: Path, columns: tuple[int, ...]) -> Pixels:
    rows = [[decode_image(folder / f"tile_{a}_{b}.jpg").pixels for a in columns] for b in range(_ROWS)]
    return np.vstack([np.hstack(row) for row in rows])


def film(ground: Pixels, size_wh: tuple[int, int], speed: float, seed: int, crf: int, path: Path) -> float:
    """Down the ground at `speed` pixels a second, with shake, a stop of 2 s and a walk back of 1.5 pictures.

    Where the shake takes the camera off the ground, it sees the colour of soil. Returns the video's seconds.
    """
    (width, height), random = size_wh, np.random.default_rng(seed)
    end = len(ground) - height
    places = np.array([0, 0.3 * end, 0.3 * end, 0.7 * end, 0.7 * end - 1.5 * height, end])
    times = np.cumsum([0, *np.where(np.diff(places) == 0, 2, np.abs(np.diff(places)) / speed)])
    hertz, phases = random.uniform(0.5, 4, (5, 3)), random.uniform(0, 2 * math.pi, (5, 3))
    soil = np.median(ground[::8, ::8], axis=(0, 1)).tolist()
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", _RATE, {"preset": "veryfast", "crf": str(crf)}, width=width, height=height
        )
        for seconds in np.arange(0, times[-1] + 1 / _RATE, 1 / _RATE):
            shake = np.sin(2 * math.pi * hertz * seconds + phases).mean(axis=1)
            across, along, degrees, zoom, light = shake * (0.03 * height, 0.03 * height, 3, 0.03, 0.1)
            centre = np.array([ground.shape[1] / 2 + across, height / 2 + np.interp(seconds, times, places) + along])
            matrix = cv2.getRotationMatrix2D(centre.tolist(), degrees, 1 + zoom)
            matrix[:, 2] += np.array(size_wh) / 2 - centre
            seen = cv2.warpAffine(ground, matrix, size_wh, flags=cv2.INTER_CUBIC, borderValue=soil)
            frame = np.asarray(cv2.convertScaleAbs(seen, alpha=1 + light), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return float(times[-1])


def _shown(counts: dict[str, int], still: dict[str, int]) -> str:
    total = sum(counts.values())
    return f"{total} ({' + '.join(str(counts.get(name, 0)) for name in still)}), {total / sum(still.values()) - 1:+.1%}"


def compare_counts(folder: Path, workspace: Path, peer: Path | None, seed: int, crf: int, scratch: Path) -> None:
    detector, rows = Workspace(workspace).detector(_MODEL, parallel=True), []
    for column in (13, 14):
        ground, video = strip(folder, (column,)), scratch / f"{column}.mp4"
        film(ground, (_TILE, _TILE), _TILE, seed + column, crf, video)
        still, (counted,) = detector(ground, tile=True).counts, detector.batch(video).videos
        frames = f"{len(counted.frames)} of {len(counted.placements)}"
        rows.append([f"column {column}", frames, _shown(still, still), _shown(counted.counts, still)])
        if peer:
            # Its trackers make use of weak detections, so they get those too.
            found = [one.boxes for one in detector.batch(video, every_frame=True, min_score=0.1).predictions]
            boxes = [np.column_stack([one.xyxy, one.scores, one.class_ids]).tolist() for one in found]
            threshold = min(detector.bundle.manifest.thresholds.values())
            (scratch / "boxes.json").write_text(json.dumps(boxes))
            script = Path(__file__).with_name("peer_tracker.py").resolve()
            for tracks in measure([peer, script, video, "boxes.json", threshold], scratch).json:
                rows[-1].append(_shown(Counter(detector.classes[class_id] for class_id in tracks), still))
    peers = ["ByteTrack", "BoT-SORT"] if peer else []
    print(table(["Strip", "Keyframes", f"Still ({' + '.join(detector.classes)})", "SoyOps", *peers], rows))


def time_1080p(folder: Path, workspace: Path, seed: int, crf: int, scratch: Path) -> None:
    """Three columns at the field's own resolution, so each keyframe is a mosaic whose scale has to be found."""
    ground, video = strip(folder, (12, 13, 14)), scratch / "walk.mp4"
    seconds = film(ground, (1920, 1080), 900, seed, crf, video)
    command = [*SOYOPS, "predict", video, "--model", _MODEL, "--json"]
    for name, more in (("counted", []), ("counted and drawn", ["--draw", scratch / "drawn.mp4"])):
        run = measure([*command, *more], workspace)
        (answer,) = run.json["videos"]
        speed = {"video_seconds": round(seconds, 1), "times_real_time": round(seconds / run.seconds, 2)}
        print(name, run.cost | speed | {key: answer[key] for key in ("frames", "keyframes", "counts", "warnings")})
    print("still", Workspace(workspace).detector(_MODEL)(ground, tile=True).counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["counts", "speed"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the shake")
    parser.add_argument(
        "--crf", type=int, default=18, help="H.264's quality: 18 is about a phone's bit rate, and 23 half of it"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.what == "counts":
            compare_counts(
                arguments.folder, arguments.workspace, arguments.peer, arguments.seed, arguments.crf, Path(scratch)
            )
        else:
            time_1080p(arguments.folder, arguments.workspace, arguments.seed, arguments.crf, Path(scratch))


if __name__ == "__main__":
    main()
