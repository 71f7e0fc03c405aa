"""Drawing boxes on images."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmrtad.structures.letterbox import Letterbox

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442")


class Mark(NamedTuple):
    """A box to draw, and its caption."""

    box: np.ndarray  # x1, y1, x2, y2 in the original image
    text: str
    colour: str


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has the accented letters that Pillow's own lacks."""
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return ImageFont.truetype(
        str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size
    )


def scored_mark(box: np.ndarray, label: int, score: float, names: Sequence[str]) -> Mark:
    """A detection's mark, in its class's colour."""
    return Mark(box, f"{names[label]} {score:.2f}", COLOURS[label % len(COLOURS)])


def draw_marks(image: Image.Image, marks: Iterable[Mark], letterbox: Letterbox) -> Image.Image:
    """Draw marks on a copy at the letterbox's scale."""
    canvas = Image.fromarray(letterbox.resize(image))
    pen, font = ImageDraw.Draw(canvas), _font(max(13, letterbox.size // 56))
    for box, text, colour in marks:
        corners = letterbox.to_input(box).tolist()
        pen.rectangle(corners, outline=colour, width=max(2, letterbox.size // 320))
        x = min(corners[0] + 3, canvas.width - pen.textbbox((0, 0), text, font)[2] - 2)
        pen.text((x, corners[1] + 2), text, "white", font, stroke_width=2, stroke_fill="black")
    return canvas
