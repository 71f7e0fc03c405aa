"""Frames of made-up fixed cameras, in which an animal shows only by having moved."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT, SIDE = 128, 96, 32


def scene(seed, grey=False):
    coarse = np.random.default_rng(seed).integers(40, 216, (HEIGHT // 3, WIDTH // 3, 3), dtype="u1")
    image = Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    return np.array(image.convert("L").convert("RGB") if grey else image)


def with_animal(background, x, y, seed=999):
    """The animal has the scene's kind of texture."""
    frame = background.copy()
    frame[y : y + SIDE, x : x + SIDE] = scene(seed)[:SIDE, :SIDE]
    return frame


def write_cameras(root, cameras, frames=6):
    """COCO Camera Traps. `cameras` gives each split's seeds; every third frame is empty."""
    for split, seeds in cameras.items():
        images, annotations = [], []
        for seed in seeds:
            (root / split / f"cam{seed}").mkdir(parents=True)
            random = np.random.default_rng(seed)
            for number in range(frames):
                name, pixels = f"{split}/cam{seed}/IMG_{number:04}.jpg", scene(seed)
                if number % 3:
                    x, y = random.integers(0, (WIDTH - SIDE, HEIGHT - SIDE)).tolist()
                    pixels = with_animal(pixels, x, y, 1000 + len(images))
                    box = dict(bbox=[x, y, SIDE, SIDE], category_id=1, image_id=len(images))
                    annotations.append(dict(id=len(annotations), **box))
                Image.fromarray(pixels).save(root / name, quality=92)
                where = dict(location=f"cam{seed}", seq_id=f"s{seed}", frame_num=number)
                images.append(dict(id=len(images), file_name=name, **where))
        coco = dict(images=images, annotations=annotations, categories=[dict(id=1, name="animal")])
        (root / f"{split}.json").write_text(json.dumps(coco))
    return root
