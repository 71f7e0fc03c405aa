"""`--tile` in `detect`, `eval` and `Detector`."""

import json

import numpy as np
import pytest
from camera_frames import scene, with_animal
from media_files import detect, refused, write_video
from PIL import Image
from scipy import ndimage

import mmrtad
from mmrtad.errors import InputError
from mmrtad.inference.backends.base import Backend
from mmrtad.inference.predictor import Predictor
from mmrtad.structures.letterbox import PAD_VALUE
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils import images

SHAPE = (640, 400)
ANIMALS = [[30, 40, 54, 60], [110, 300, 170, 330], [600, 360, 640, 400], [250, 100, 520, 130]]


class Patches(Backend):
    """Boxes each white patch that is at least 8 px wide and high."""

    name, streams = "fake", 2

    def __init__(self):
        self.inputs = []

    def __call__(self, pixels, alone):
        self.inputs.append(pixels)
        found = ndimage.find_objects(ndimage.label(pixels[..., 1] > 128)[0])
        boxes = np.reshape([[x.start, y.start, x.stop, y.stop] for y, x in found], (-1, 4))
        return boxes, 0.9 * (boxes[:, 2:] - boxes[:, :2] >= 8).all(axis=1, keepdims=True)


@pytest.fixture
def model(tmp_path, monkeypatch):
    loaded = Patches(), ModelMetadata(("deer",), 64, 0.5, 0.65)
    for user in ("job.run", "detector", "loading"):
        monkeypatch.setattr(f"mmrtad.inference.{user}.load_model", lambda *_: loaded)
    (path := tmp_path / "model.onnx").touch()
    return path


@pytest.fixture
def pixels():
    canvas = np.zeros((*SHAPE[::-1], 3), "u1")
    for x1, y1, x2, y2 in ANIMALS:
        canvas[y1:y2, x1:x2] = 255
    return canvas


@pytest.fixture
def card(tmp_path, pixels):
    (folder := tmp_path / "card").mkdir()
    Image.fromarray(pixels).save(folder / "a.jpg", quality=95)
    return folder


def assert_all_found(boxes):
    np.testing.assert_allclose(sorted(np.array(boxes).tolist()), sorted(ANIMALS), atol=2.5)


def test_tiles_find_each_small_animal_once_from_one_decoding(model, card, pixels, monkeypatch):
    assert mmrtad.Detector(model)(pixels).outcome == "empty"
    decodings, decode = [], images.decode_jpeg
    monkeypatch.setattr(images, "decode_jpeg", lambda *a: decodings.append(a[1]) or decode(*a))
    detector = mmrtad.Detector(model, tile=128)
    for result in (detector(card / "a.jpg"), detector(pixels), *detector([pixels])):
        assert_all_found(result.boxes)
    assert decodings == [(320, 200)]
    with pytest.raises(InputError, match="--tile must be a whole number from 64"):
        mmrtad.Detector(model, tile=10)


def test_detect_tiles_turned_pictures_and_videos(model, card, pixels, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(card / "turned.jpg", exif=exif, quality=95)
    write_video(card / "clip.mp4", [pixels])
    found = detect(model, card, tmp_path / "r.json", "--tile", 128)
    for name in ("a.jpg", "turned.jpg", "clip.mp4"):
        boxes = np.array([own["bbox"] for own in found[name]["detections"]]) * [*SHAPE, *SHAPE]
        assert_all_found(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]))


def test_tiles_are_part_of_a_job(model, card, tmp_path, capsys):
    tiled, plain = tmp_path / "tiled.json", tmp_path / "plain.json"
    mmrtad.detect(model, card, out=plain)
    mmrtad.detect(model, card, out=tiled, tile=128)
    assert mmrtad.detect(model, card, out=tiled, tile=128).resumed == 1
    refused(capsys, "another tile (128, not 96)", model, card, "--out", tiled, "--tile", 96)
    refused(capsys, "another tile (128, not none)", model, card, "--out", tiled)
    refused(capsys, "another tile (none, not 128)", model, card, "--out", plain, "--tile", 128)


def test_check_names_a_tile_with_which_eval_finds_the_animals(model, card, pixels):
    boxes = [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in ANIMALS]
    coco = {
        "images": [dict(id=1, file_name="a.jpg", width=SHAPE[0], height=SHAPE[1])],
        "annotations": [dict(id=i, image_id=1, category_id=1, bbox=b) for i, b in enumerate(boxes)],
        "categories": [dict(id=1, name="deer")],
    }
    (labels := card / "val.json").write_text(json.dumps(coco))
    assert "too small" not in str(mmrtad.check(labels))
    # The shortest is 24 of 640 px: 16 px at a size of 427, and 32 px in a tile of 96.
    assert mmrtad.check(labels, size=128).notes[-1] == (
        "3 of 4 animals are too small for a size of 128: under 16 px long, they are easily missed."
        " Use --size 448, or --tile 96 in detect and eval."
    )
    assert mmrtad.evaluate(model, data=labels).ap50 == 0
    assert mmrtad.evaluate(model, data=labels, tile=96).ap50 == 100


def test_each_tile_is_compared_with_the_same_tile_of_its_neighbours():
    network, metadata = Patches(), ModelMetadata(("deer",), 64, 0.5, 0.65, context=True)
    predictor = Predictor(network, metadata, 0.01, tile=64)

    def view(pixels):
        letterbox = predictor.letterbox(pixels.shape[1::-1])
        return predictor.view(letterbox.apply(Image.fromarray(pixels)), letterbox)

    larger = scene(1).repeat(2, axis=0).repeat(2, axis=1)  # the same scene, in other tiles
    own, nearby = view(with_animal(scene(1), 0, 0)), [view(scene(1)), view(larger), view(scene(2))]
    assert not predictor(own, nearby).without_context
    tiles = network.inputs[1:]
    assert all(tile[0, 0, 5] != PAD_VALUE for tile in tiles)
    assert [(tile[2:, 2:, 4] > PAD_VALUE).any() for tile in tiles] == [True] + [False] * 5
    assert predictor(own, nearby[2:]).without_context
