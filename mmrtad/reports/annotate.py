"""Drawing boxes on pictures."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmrtad.geometry.letterbox import Letterbox
from mmrtad.labels.record import LabelSet, Picture
from mmrtad.pictures import read_picture

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442")
IGNORED_COLOUR = "#AAAAAA"
_CELL, _COLUMNS, _SHEET_PICTURES = 384, 5, 30


class Mark(NamedTuple):
    box: np.ndarray  # x1, y1, x2, y2 in the original picture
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


def annotated(picture: Picture, marks: Iterable[Mark], size: int = _CELL) -> Image.Image:
    letterbox = Letterbox((picture.width, picture.height), size)
    return draw_marks(read_picture(picture.path, size), marks, letterbox)


def draw_marks(picture: Image.Image, marks: Iterable[Mark], letterbox: Letterbox) -> Image.Image:
    """On a copy at the letterbox's scale."""
    image = Image.fromarray(letterbox.resize(picture))
    pen, font = ImageDraw.Draw(image), _font(max(13, letterbox.size // 56))
    for box, text, colour in marks:
        corners = letterbox.to_input(box).tolist()
        pen.rectangle(corners, outline=colour, width=max(2, letterbox.size // 320))
        x = min(corners[0] + 3, image.width - pen.textbbox((0, 0), text, font)[2] - 2)
        pen.text((x, corners[1] + 2), text, "white", font, stroke_width=2, stroke_fill="black")
    return image


def label_marks(picture: Picture, classes: Sequence[str]) -> list[Mark]:
    return [
        Mark(box, "ignored", IGNORED_COLOUR)
        if ignored
        else Mark(box, classes[label], COLOURS[label % len(COLOURS)])
        for box, label, ignored in zip(picture.boxes, picture.labels, picture.ignored, strict=True)
    ]


def contact_sheet(labels: LabelSet) -> Image.Image:
    """A picture of each class first, then others from all over the set."""
    pictures = labels.pictures()
    examples = {label: picture for picture in pictures for label in picture.labels.tolist()}
    spread = pictures[:: max(1, len(pictures) // _SHEET_PICTURES)]
    chosen = list(dict.fromkeys([*examples.values(), *spread]))[:_SHEET_PICTURES]
    rows = -(-len(chosen) // _COLUMNS)
    sheet = Image.new("RGB", (_CELL * min(_COLUMNS, len(chosen)), _CELL * rows), "white")
    for index, picture in enumerate(chosen):
        cell = annotated(picture, label_marks(picture, labels.classes), _CELL - 8)
        row, column = divmod(index, _COLUMNS)
        sheet.paste(
            cell,
            (column * _CELL + (_CELL - cell.width) // 2, row * _CELL + (_CELL - cell.height) // 2),
        )
    return sheet
