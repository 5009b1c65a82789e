"""The printed sheet of ArUco markers that gives a photo its scale. Places on it are in millimetres from its middle."""

from typing import NamedTuple

import cv2
import numpy as np

from soyops.core.outlines import Points

DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_250)


class Layout(NamedTuple):
    """Six markers round the edge. One marker alone says little about the tilt, and markers far apart say much."""

    first_id: int
    side: int  # of a marker
    reach: tuple[int, int]  # from the middle to a corner marker's middle

    @property
    def markers(self) -> dict[int, Points]:
        """Each id's corners, clockwise from the top left."""
        square = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * self.side / 2
        middles = [np.multiply((x, y), self.reach) for y in (-1, 1) for x in (-1, 0, 1)]
        return {number: square + middle for number, middle in enumerate(middles, self.first_id)}


# Printed sheets are kept for years, so an id never changes its place or its size.
_SMALL, _LARGE = Layout(200, 28, (115, 80)), Layout(210, 42, (176, 114))
LAYOUTS = (_SMALL, _LARGE)
PAPERS = {"a4": ((297.0, 210.0), _SMALL), "letter": ((279.4, 215.9), _SMALL), "a3": ((420.0, 297.0), _LARGE)}
