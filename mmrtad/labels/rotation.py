"""Boxes that were drawn at an angle."""

import math
from collections.abc import Sequence


def enclosing_box(corners: Sequence[float], degrees: float) -> list[float]:
    """The upright x1, y1, x2, y2 around a box in pixels that is turned about its centre."""
    x1, y1, x2, y2 = corners
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    half_width = ((x2 - x1) * cos + (y2 - y1) * sin) / 2
    half_height = ((x2 - x1) * sin + (y2 - y1) * cos) / 2
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    return [x - half_width, y - half_height, x + half_width, y + half_height]
