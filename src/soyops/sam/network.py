"""SAM 2.1 itself. Embedding a photo takes seconds, and each prompt after that a small part of one."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from safetensors import SafetensorError
from transformers import Sam2Model
from transformers.utils import logging

from soyops.core.errors import InputError
from soyops.core.images import ImageSource, decode_image
from soyops.core.outlines import Points
from soyops.sam.embedding import Embedding, Floats
from soyops.sam.windows import SIDE, Window, long_side

_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32) * 255


def leave_cores_for_clicks() -> None:
    """Half of them embed the next photo while the other half answer a click."""
    torch.set_num_threads(max(1, torch.get_num_threads() // 2))


class Sam:
    def __init__(self, weights: Path) -> None:
        # The published files are those of the video model, and the library would list every part that is left out.
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            loaded: Any = Sam2Model.from_pretrained(weights, use_safetensors=True, output_loading_info=True)
            model, report = loaded
            if report["missing_keys"]:
                raise ValueError("some weights are missing")
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            cause = str(error).partition("\n")[0][:200]
            raise InputError(f"{weights} does not hold SAM 2.1 ({cause}). Download it again.") from None
        self._model = model.eval()

    @torch.inference_mode()
    def embed(self, photo: ImageSource, window: Window) -> Embedding:
        image = decode_image(photo, scale=SIDE / long_side(window), stored=True)
        scale = np.divide(image.pixels.shape[1::-1], image.size_wh)
        left, top, right, bottom = (np.reshape(window, (2, 2)) * scale).round().astype(int).ravel()
        part = image.pixels[top:bottom, left:right]
        method = cv2.INTER_AREA if min(part.shape[:2]) > SIDE else cv2.INTER_LINEAR
        pixels = np.asarray(cv2.resize(part, (SIDE, SIDE), interpolation=method), np.uint8)
        batch = torch.from_numpy((pixels - _MEAN) / _DEVIATION).permute(2, 0, 1)[None]
        maps = [_channels_last(one[0].numpy())[0].numpy() for one in self._model.get_image_embeddings(batch)]
        return Embedding(window, pixels, maps)

    @torch.inference_mode()
    def decode(
        self, embedding: Embedding, points: Points, inside: list[bool], box: Points | None
    ) -> tuple[Floats, Floats]:
        """Masks as logits over the window, with the IoU that SAM expects of each. A lone point gets three readings."""

        def prompt(places: Points) -> torch.Tensor:
            return torch.tensor(embedding.from_photo(places) - 0.5, dtype=torch.float32)[None, None]

        answer = self._model(
            image_embeddings=[_channels_last(one) for one in embedding.maps],
            input_points=prompt(points) if inside else None,
            input_labels=torch.tensor([[inside]], dtype=torch.long) if inside else None,
            input_boxes=None if box is None else prompt(box).reshape(1, 1, 4),
            multimask_output=box is None and len(inside) == 1,
        )
        return answer.pred_masks[0, 0].numpy(), answer.iou_scores[0, 0].numpy()


def _channels_last(channels: Floats) -> torch.Tensor:
    """The decoder is quickest with this layout."""
    return torch.from_numpy(channels)[None].contiguous(memory_format=torch.channels_last)
