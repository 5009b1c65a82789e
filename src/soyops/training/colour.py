"""Changes of colour and light."""

import cv2
import numpy as np

from soyops.images import Pixels


def shift_hsv(pixels: Pixels, hue_turns: float, saturation_gain: float, value_gain: float) -> Pixels:
    levels = np.arange(256)
    table = np.stack([(levels + round(hue_turns * 180)) % 180, levels * saturation_gain, levels * value_gain], axis=-1)
    changed = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return np.asarray(cv2.cvtColor(changed, cv2.COLOR_HSV2RGB), np.uint8)
