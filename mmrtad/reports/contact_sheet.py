"""Labelled images with their boxes drawn, singly and as a contact sheet."""

import math
from collections.abc import Iterable, Sequence

from PIL import Image

from mmrtad.labels.record import LabelledImage, LabelSet
from mmrtad.structures.drawing import COLOURS, Mark, draw_marks
from mmrtad.structures.letterbox import Letterbox
from mmrtad.utils.images import read_image

IGNORED_COLOUR = "#AAAAAA"
_CELL, _COLUMNS, _SHEET_IMAGES = 384, 5, 30


def annotated(image: LabelledImage, marks: Iterable[Mark], size: int = _CELL) -> Image.Image:
    """Read a labelled image at `size`, and draw marks on it."""
    letterbox = Letterbox((image.width, image.height), size)
    return draw_marks(read_image(image.path, size), marks, letterbox)


def label_marks(image: LabelledImage, classes: Sequence[str]) -> list[Mark]:
    """The marks for an image's labelled boxes."""
    return [
        Mark(box, "ignored", IGNORED_COLOUR)
        if ignored
        else Mark(box, classes[label], COLOURS[label % len(COLOURS)])
        for box, label, ignored in zip(image.boxes, image.labels, image.ignored, strict=True)
    ]


def contact_sheet(labels: LabelSet) -> Image.Image:
    """Draw a grid of labelled images: one of each class, then others from all over the set."""
    images = labels.images()
    examples = {label: image for image in images for label in image.labels.tolist()}
    spread = images[:: max(1, len(images) // _SHEET_IMAGES)]
    chosen = list(dict.fromkeys([*examples.values(), *spread]))[:_SHEET_IMAGES]
    rows = math.ceil(len(chosen) / _COLUMNS)
    sheet = Image.new("RGB", (_CELL * min(_COLUMNS, len(chosen)), _CELL * rows), "white")
    for index, image in enumerate(chosen):
        cell = annotated(image, label_marks(image, labels.classes), _CELL - 8)
        row, column = divmod(index, _COLUMNS)
        sheet.paste(
            cell,
            (column * _CELL + (_CELL - cell.width) // 2, row * _CELL + (_CELL - cell.height) // 2),
        )
    return sheet
