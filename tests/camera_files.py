"""Draws frames of fixed cameras, and writes them as a labelled set."""

import json
from datetime import datetime, timedelta

import numpy as np
from PIL import ExifTags, Image, ImageDraw

SIZE = (128, 96)


def animal_box(place):
    x, y = 4 + place % 5 * 24, 20 + place // 5 % 3 * 20
    return [x, y, 20, 16]


def frame(scene, place=None, grain=0):
    """A scene, by its number, with an animal in one of 15 places."""
    patches = np.random.default_rng(scene).integers(40, 200, (12, 16, 3), dtype=np.uint8)
    pixels = np.asarray(Image.fromarray(patches).resize(SIZE, Image.Resampling.BILINEAR))
    noise = np.random.default_rng(grain).integers(0, 6, pixels.shape, dtype=np.uint8)
    image = Image.fromarray(pixels + noise)
    if place is not None:
        x, y, w, h = animal_box(place)
        ImageDraw.Draw(image).ellipse((x, y, x + w, y + h), (230, 200, 150))
    return image


def save_frame(path, scene, place=None, second=None, grain=0):
    exif = Image.Exif()
    if second is not None:
        taken = datetime(2024, 5, 1) + timedelta(seconds=second)
        exif[ExifTags.Base.DateTime] = f"{taken:%Y:%m:%d %H:%M:%S}"
    path.parent.mkdir(parents=True, exist_ok=True)
    frame(scene, place, grain).save(path, exif=exif)
    return str(path)


def write_frames(root, frames, name="labels.json"):
    """Each frame has `file`, `scene`, and perhaps `place`, `second` and keys for the JSON."""
    images, boxes = [], []
    for i, keys in enumerate(map(dict, frames)):
        file, scene, place = keys.pop("file"), keys.pop("scene"), keys.pop("place", None)
        if not (root / file).exists():
            save_frame(root / file, scene, place, keys.pop("second", None), sum(file.encode()))
        images.append({"id": i, "file_name": file, **keys})
        if place is not None:
            boxes.append({"image_id": i, "category_id": 1, "bbox": animal_box(place)})
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "gnu"}]}
    (root / name).write_text(json.dumps(content))
    return root
