"""Each test picture is black with one-coloured rectangles, so pixels say where boxes belong."""

import numpy as np
import pytest
import torch
from helpers import PAPER, tiny_config
from hypothesis import given
from hypothesis import strategies as st
from label_files import Shot, write_coco
from mmdet.registry import DATASETS
from mmengine.dataset import Compose
from PIL import Image, ImageDraw

from mmrtad.datasets.batch_augment import BatchAugmenter
from mmrtad.datasets.cached_dataset import CachedLabelDataset, collate_tiles
from mmrtad.models.box_batch import IGNORED, BoxBatch
from mmrtad.structures.letterbox import PAD_VALUE

SIZE = 96
COLOURS = ("red", "lime", "blue")


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    root, random, shots = tmp_path_factory.mktemp("patches"), np.random.default_rng(0), []
    for index in range(12):
        w, h = (int(side) for side in random.integers(120, 260, 2))
        x, y = (int(v) for v in random.integers(10, 50, 2))
        box, image = (x, y, x + w // 2, y + h // 2), Image.new("RGB", (w, h))
        ImageDraw.Draw(image).rectangle((x, y, box[2] - 1, box[3] - 1), COLOURS[index % 3])
        image.save(root / f"{index}.png")
        for split in ("train", "val"):
            shots.append(
                Shot(f"{index}.png", [(str(index % 3), *box)], split, (w, h), root / f"{index}.png")
            )
    return write_coco(root / "set", shots)


def assert_boxes_are_on_their_colours(pixels, ground_truth, margin=2.0):
    """For (N, 3, S, S) RGB. Boxes hold their colour, and no colour lies outside a box."""
    y, x = torch.meshgrid(*[torch.arange(pixels.shape[-1]) + 0.5] * 2, indexing="ij")
    covered = torch.zeros(len(pixels), *x.shape, dtype=torch.bool)
    for (x1, y1, x2, y2), label, index in zip(
        ground_truth.boxes, ground_truth.labels, ground_truth.images, strict=True
    ):
        depth = torch.stack([x - x1, y - y1, x2 - x, y2 - y]).amin(dim=0)
        covered[index] |= depth > -margin
        if label != IGNORED:
            assert (pixels[index, label][depth > margin] > 85).all()  # half of a dimmed 255
    is_coloured = pixels.amax(dim=1) - pixels.amin(dim=1) > 70
    # Boxes thinner than two pixels are dropped, so only a thicker patch counts.
    stray = (is_coloured & ~covered).float()
    assert torch.nn.functional.avg_pool2d(stray, int(2 * margin), 1).max() < 1


@given(
    seed=st.integers(0, 9999),
    final_stage=st.booleans(),
    mixup_prob=st.sampled_from([0, 0.5, 1]),
    focus_prob=st.sampled_from([0, 0.7]),
)
def test_boxes_stay_on_their_objects(patches, seed, final_stage, mixup_prob, focus_prob):
    np.random.seed(seed)
    dataset = CachedLabelDataset(SIZE, data_root=patches)
    augmenter = BatchAugmenter(
        mixup_prob=mixup_prob,
        focus_prob=focus_prob,
        pool_size=8,
        jitter_scale=(0.2, 2),
        bgr_to_rgb=True,
    )
    augmenter.start_epoch(final_stage)
    for count in (4, 4, 4, 3):  # round the pool, then a short last batch
        batch = augmenter(collate_tiles(dataset.__getitems__(np.random.choice(12, count))), True)
        assert batch["inputs"].shape == (count, 3, SIZE, SIZE)
        assert_boxes_are_on_their_colours(batch["inputs"], batch["data_samples"])


@pytest.mark.parametrize("final_stage", [False, True])
def test_stock_pipelines_keep_boxes_on_their_objects(patches, final_stage):
    cfg = tiny_config(patches, "", PAPER, size=SIZE)
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    if final_stage:
        dataset.pipeline = Compose(cfg.default_hooks.switch.final_pipeline)
    items = [dataset[index % 12] for index in range(36)]
    for sample in (item["data_samples"] for item in items):
        for instances in (sample.gt_instances, sample.ignored_instances):
            instances.bboxes = instances.bboxes.tensor
    ground_truth = BoxBatch.from_samples([item["data_samples"] for item in items])
    assert len(ground_truth) >= 30
    assert_boxes_are_on_their_colours(
        torch.stack([i["inputs"] for i in items]).flip(1).float(), ground_truth, 3
    )


def test_unit_scale_shows_each_pixel_exactly(patches):
    pixels, tile = CachedLabelDataset(SIZE, data_root=patches)[0]
    augmenter = BatchAugmenter(jitter_scale=(1, 1), hue=0, saturation=0, value=0)
    augmenter.start_epoch(final_stage=True)
    square = np.random.randint(256, size=(SIZE, SIZE, 3), dtype=np.uint8)
    tile.extent = (SIZE, SIZE)
    views, _ = augmenter.augment(torch.from_numpy(square).expand(16, -1, -1, -1), [tile] * 16)
    original = torch.from_numpy(square).permute(2, 0, 1)
    same, mirrored = (
        (views - t).abs().amax(dim=(1, 2, 3)) < 0.5 for t in (original, original.flip(2))
    )
    assert (same ^ mirrored).all() and same.any() and mirrored.any()
    assert (collate_tiles([(pixels, tile)])["pixels"][0, len(pixels) :] == PAD_VALUE).all()


def test_training_batches_are_normalised_as_test_batches_are():
    colour = torch.tensor([200, 90, 10], dtype=torch.uint8)
    tile = type("Tile", (), dict(extent=(32, 32), boxes=np.zeros((0, 4)), labels=np.zeros(0, int)))
    for bgr_to_rgb in (False, True):
        options = dict(mean=[1, 2, 3], std=[4, 5, 6], bgr_to_rgb=bgr_to_rgb)
        augmenter = BatchAugmenter(jitter_scale=(1, 1), hue=0, saturation=0, value=0, **options)
        augmenter.start_epoch(final_stage=True)
        trained = augmenter({"pixels": colour.repeat(1, 32, 32, 1), "tiles": [tile]}, True)
        tested = augmenter({"inputs": [colour.flip(0)[:, None, None].repeat(1, 32, 32)]})
        torch.testing.assert_close(trained["inputs"], tested["inputs"], atol=1e-2, rtol=0)


def test_cache_keeps_to_its_bound_and_streams_the_rest(patches):
    whole = CachedLabelDataset(SIZE, data_root=patches)
    bounded = CachedLabelDataset(SIZE, cache_gb=70e-6, data_root=patches)
    for _ in range(3):
        for (a, _), (b, _) in zip(
            bounded.__getitems__(range(12)), whole.__getitems__(range(12)), strict=True
        ):
            assert np.array_equal(a, b)
        assert 40_000 < sum(pixels.nbytes for pixels in bounded._cache.values()) <= 70_000


def test_12_megapixel_frames_are_held_only_at_the_training_size(tmp_path):
    Image.new("RGB", (4000, 3000), "grey").save(tmp_path / "big.jpg")
    frame = dict(
        boxes=[("gnu", 400, 300, 2000, 1500)], size=(4000, 3000), source=tmp_path / "big.jpg"
    )
    root = write_coco(
        tmp_path / "set", [Shot("a.jpg", split=split, **frame) for split in ("train", "val")]
    )
    pixels, tile = CachedLabelDataset(SIZE, data_root=root)[0]
    assert pixels.shape == (72, 96, 3)
    np.testing.assert_allclose(tile.boxes, [[9.6, 7.2, 48, 36]])
    stock = DATASETS.build(tiny_config(root, "", PAPER, size=SIZE).train_dataloader.dataset)
    stock[0]
    held = [
        entry["img"]
        for step in stock.pipeline.transforms
        for entry in getattr(step, "results_cache", ())
    ]
    assert held and all(max(image.shape) <= SIZE for image in held)
