"""Runs Ultralytics' trackers on given boxes, in its own environment. Prints each tracker's class for every track.

python benchmarks/peer_tracker.py VIDEO BOXES THRESHOLD
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mode
from types import SimpleNamespace

import cv2
import numpy as np
import yaml
from ultralytics.engine.results import Boxes
from ultralytics.trackers import BOTSORT, BYTETracker
from ultralytics.utils.checks import check_yaml

_MIN_FRAMES = 5  # shorter tracks are left out, which only helps it

video, boxes, threshold = sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), float(sys.argv[3])
results = []
for kind, file in ((BYTETracker, "bytetrack.yaml"), (BOTSORT, "botsort.yaml")):
    settings = yaml.safe_load(Path(check_yaml(file)).read_text())
    tracker = kind(SimpleNamespace(**settings | {"track_high_thresh": threshold, "new_track_thresh": threshold}))
    capture, classes = cv2.VideoCapture(video), defaultdict(list)
    for rows in boxes:
        frame = capture.read()[1]
        for track in tracker.update(Boxes(np.array(rows, np.float32).reshape(-1, 6), frame.shape[:2]), frame):
            classes[int(track[4])].append(int(track[6]))
    results.append([mode(seen) for seen in classes.values() if len(seen) >= _MIN_FRAMES])
print(json.dumps(results))
