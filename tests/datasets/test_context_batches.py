import numpy as np
import pytest
import torch
from camera_frames import scene

from mmrtad.datasets.batch_augment import BatchAugmenter
from mmrtad.datasets.cached_dataset import Tile, collate_tiles
from mmrtad.datasets.context_source import ContextSource
from mmrtad.datasets.neighbour_sampling import NeighbourSampler
from mmrtad.labels.reading import read_labels
from mmrtad.structures.letterbox import PAD_VALUE
from mmrtad.survey.context import has_context
from mmrtad.utils.images import read_image


def augmented(final_stage, **options):
    """Views of images whose context is a copy of their colours."""
    np.random.seed(0)
    tile = Tile((128, 96), np.zeros((0, 4)), np.zeros(0, int))
    batch = collate_tiles([(np.dstack([scene(seed)] * 2), tile) for seed in range(8)])
    augmenter = BatchAugmenter(**options)
    augmenter.start_epoch(final_stage)
    return augmenter.augment(batch["pixels"], batch["tiles"])[0].split(3, dim=1)


@pytest.mark.parametrize("final_stage", [False, True])
def test_context_moves_with_the_image_and_keeps_its_values(final_stage):
    image, context = augmented(final_stage, hue=0, saturation=0, value=0)
    torch.testing.assert_close(image, context, atol=0.01, rtol=0)
    recoloured, same_context = augmented(final_stage)
    assert torch.equal(same_context, context) and (recoloured - image).abs().max() > 5


def draws(cameras, count, **options):
    images = read_labels(cameras).images("val")
    source, sampler = ContextSource(images, 128), NeighbourSampler(**options)
    pixels = np.array(read_image(images[0].path))  # an empty frame
    return [sampler(pixels, index, images[0].path, source) for index in range(count)]


def test_some_images_go_without_context_and_the_draw_is_repeatable(cameras):
    first, again = (draws(cameras, 100, lone_prob=0.3) for _ in range(2))
    assert 55 < sum(map(has_context, first)) < 85
    assert np.array_equal(first, again)


def test_disturbances_show_as_change_without_an_animal(cameras):
    def change(disturb_prob):
        options = dict(lone_prob=0, burst_prob=0, clutter_prob=0, disturb_prob=disturb_prob)
        return [(pixels[..., 4] > PAD_VALUE + 20).sum() for pixels in draws(cameras, 40, **options)]

    assert np.mean(np.greater(change(1), change(0))) > 0.7


def test_clutter_is_in_the_image_and_not_in_its_context(cameras):
    plain, cluttered = (np.array(draws(cameras, 9, lone_prob=0, clutter_prob=p)) for p in (0, 1))
    assert np.array_equal(plain[..., 3:], cluttered[..., 3:])
    assert (plain != cluttered).any(axis=(1, 2, 3)).all()


def test_a_neighbour_that_cannot_be_read_is_left_out(cameras, tmp_path):
    images = read_labels(cameras).images("val")[:6]
    images[1].path = images[1].path.replace(".jpg", " (gone).jpg")
    source = ContextSource(images, 128)
    found = source.neighbours(images[0].path, source.frame(images[0].path))
    assert found == [image.path for image in images[2:]]
