"""The peer's model behind a plain BentoML service, for service.py. It runs in the peer's own venv."""

import os
from typing import Any

import bentoml
from PIL.Image import Image
from ultralytics import YOLO


@bentoml.service(workers=int(os.environ["PEER_WORKERS"]), logging={"access": {"enabled": False}})
class Peer:
    def __init__(self) -> None:
        self._model = YOLO(os.environ["PEER_MODEL"], task="detect")

    @bentoml.api
    def detect(self, file: Image) -> Any:
        return self._model.predict(file, imgsz=640, verbose=False)[0].boxes.data.tolist()
