import json

import numpy as np
import pytest
from camera_frames import SIDE, scene, with_animal
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmrtad.structures.letterbox import PAD_VALUE
from mmrtad.survey.context import Frame, add_context, choose_neighbours, has_context, same_scene


def context(pixels, *others):
    frame = Frame.of(pixels)
    joined = add_context(pixels, frame, choose_neighbours(frame, [*map(Frame.of, others)]))
    assert np.array_equal(joined[..., :3], pixels)
    return joined[..., 3:].astype(int) - PAD_VALUE


@given(st.integers(0, 99), st.integers(2, 12))
def test_it_marks_where_the_animal_is_and_not_where_it_was(seed, count):
    background = scene(seed)
    others = [with_animal(background, 90, 60), *[background] * (count - 1)]
    maps = context(with_animal(background, 10, 20), *others)
    assert maps[20 : 20 + SIDE, 10 : 10 + SIDE, 1].mean() > 30
    maps[16 : 24 + SIDE, 6 : 14 + SIDE] = 0
    assert not maps[..., :2].any()


def test_the_change_has_a_sign():
    background = scene(0)
    for shade, sign in ((255, 1), (0, -1)):
        frame = background.copy()
        frame[20:50, 20:50] = shade
        assert sign * context(frame, background)[22:48, 22:48, 0].mean() > 50


def test_an_exposure_ramp_is_far_fainter_than_an_animal():
    background = scene(0)
    darker = [(background * gain).astype("u1") for gain in (0.5, 0.7)]
    maps = context(with_animal(background, 10, 20), *darker)[..., 1]
    assert maps[:, 50:].mean() < maps[20:52, 10:42].mean() / 3


def test_other_scenes_other_shapes_and_infrared_are_no_neighbours():
    others = [scene(1), scene(0, grey=True), scene(0)[:64], with_animal(scene(0), 5, 5)]
    assert same_scene(Frame.of(scene(0)), [*map(Frame.of, others)]) == [3]
    assert not context(scene(0), *others[:3]).any()


def test_copies_of_a_picture_are_no_context_but_a_still_video_is():
    pixels, brighter = scene(0), Frame.of(scene(0) + 1)
    assert not has_context(add_context(pixels, Frame.of(pixels), [Frame.of(pixels), brighter]))
    assert has_context(add_context(pixels, Frame.of(pixels, is_filmed=True), [brighter]))


@pytest.mark.parametrize("shape", [(1, 64), (64, 1), (33, 47)])
def test_any_shape_and_padding(shape):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="u1")
    frame, padded = Frame.of(pixels), np.pad(pixels, ((0, 5), (0, 9), (0, 0)))
    assert not has_context(add_context(padded, frame, []))
    joined = add_context(padded, frame, [Frame.of(255 - pixels)])
    assert has_context(joined) and (joined[-1, -1, 3:] == PAD_VALUE).all()


def test_real_cameras_are_told_apart(real_data):
    images = json.loads((real_data / "missouri/val.json").read_text())["images"][::2]
    paths = (real_data / "missouri" / image["file_name"] for image in images)
    frames = [Frame.of(np.array(Image.open(path).convert("RGB").reduce(2))) for path in paths]
    found = [set(same_scene(f, frames[:i] + frames[i + 1 :])) for i, f in enumerate(frames)]
    for i, own in enumerate(found):
        assert {images[j + (j >= i)]["location"] for j in own} <= {images[i]["location"]}
    assert np.mean([len(own) > 0 for own in found]) > 0.97
