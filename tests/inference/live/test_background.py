"""`trap` on made-up frames, one for each second."""

from itertools import count

import numpy as np
import pytest
from PIL import Image
from rtsp_camera import animal_box, meadow, with_beast

from mmrtad.inference.live.background import Background
from mmrtad.inference.loading import load_model
from mmrtad.inference.options import RuntimeOptions
from mmrtad.inference.predictor import Predictor
from mmrtad.structures.boxes import overlap_above
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.ready_models import MODEL

SCENE, LETTERBOX = meadow(), Letterbox((320, 180), 320)
STANDING = with_beast(SCENE, 0.4)


@pytest.fixture(scope="module")
def predictor():
    backend, metadata = load_model(MODEL.convert("trap"), RuntimeOptions())
    return Predictor(backend, metadata, metadata.threshold)


def seen(predictor, images, still_for=60):
    """For each frame: `A` for a box on the standing animal's place, `?` for others, or `.`."""
    scaled = (LETTERBOX.apply(Image.fromarray(image)) for image in images)
    views = [predictor.view(pixels, LETTERBOX, is_filmed=True) for pixels in scaled]
    background, letters = Background(predictor, views[0], 0.0, still_for), ""
    for clock, view in zip(count(), views):
        found = background.find(view, clock)
        background.update(view, clock, found)
        is_there = overlap_above(found.boxes, animal_box((320, 180), 0.4)[None], 0.5).any()
        letters += "A" if is_there else "?" if len(found) else "."
    return letters


def test_a_still_animal_stays_and_leaves_no_ghost_though_the_light_fades(predictor):
    images = [SCENE] * 3 + [STANDING] * 14 + [SCENE] * 3
    fading = [(image * 0.98**second).astype("u1") for second, image in enumerate(images)]
    assert seen(predictor, fading) == "..." + "A" * 14 + "..."


def test_what_never_moves_becomes_scenery_and_its_ghost_lasts_a_second(predictor):
    images = [SCENE] * 2 + [STANDING] * 8 + [SCENE] * 4
    assert seen(predictor, images, still_for=3.5) == "..AAAAA...A..."


def test_the_ghost_of_an_animal_that_was_there_from_the_start_lasts_a_second(predictor):
    assert seen(predictor, [STANDING] * 3 + [SCENE] * 4) == "...A..."


def test_what_only_looks_like_an_animal_is_no_visitor(predictor):
    view = predictor.view(LETTERBOX.apply(Image.fromarray(STANDING)), LETTERBOX, is_filmed=True)
    assert len(predictor(view, [view]))
    assert seen(predictor, [STANDING] * 5) == "....."


def test_switching_to_infrared_raises_no_alarm(predictor):
    grey = lambda image: np.asarray(Image.fromarray(image).convert("L").convert("RGB")) // 2
    images = [SCENE] * 3 + [grey(SCENE)] * 3 + [grey(STANDING)] * 3 + [grey(SCENE)]
    assert seen(predictor, images) == "......AAA."


def test_a_camera_that_moves_is_judged_on_looks(predictor):
    assert seen(predictor, [with_beast(meadow(seed=seed), 0.4) for seed in range(5)]) == "...AA"
