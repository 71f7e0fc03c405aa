from types import SimpleNamespace

import pytest
import torch
from helpers import TINY, build, random_ground_truth

from mmrtad.engine.distillation import raw_pixels
from mmrtad.errors import InputError
from mmrtad.models.losses.extensible import with_extensible_loss


def constant(value):
    return lambda inputs, ground_truth: {"loss_extra": torch.tensor(value)}


@pytest.mark.parametrize("name", [TINY, "rtmdet-s"])
def test_extra_losses_join_the_detectors_own_and_each_other(name):
    detector, images = build(name).eval(), torch.randn(1, 3, 64, 64)
    samples = random_ground_truth(1, 2, 64).to_samples(images)
    own = detector(images, samples, mode="loss")
    for value in (1.0, 2.0):
        with_extensible_loss(detector).add_loss(constant(value), "A")
    expected = {**own, "loss_extra": torch.tensor(3.0)}
    torch.testing.assert_close(detector(images, samples, mode="loss"), expected)


@pytest.mark.parametrize(
    ("first", "second"), [("add", "replace"), ("replace", "add"), ("replace", "replace")]
)
def test_replacement_beside_any_other_loss_is_refused(first, second):
    detector = build()
    getattr(detector, f"{first}_loss")(constant(1.0), "A")
    with pytest.raises(InputError, match="A and B cannot both"):
        getattr(detector, f"{second}_loss")(constant(2.0), "B")


def test_teacher_gets_rgb_pixels_and_as_many_raw_channels_as_it_takes():
    bgr = SimpleNamespace(_enable_normalize=True, _channel_conversion=False, mean=100, std=10)
    inputs = torch.arange(1.0, 6).view(1, 5, 1, 1)
    assert raw_pixels(inputs, bgr).flatten().tolist() == [130, 120, 110]
    assert raw_pixels(inputs, bgr, 4).flatten().tolist() == [130, 120, 110, 4]
