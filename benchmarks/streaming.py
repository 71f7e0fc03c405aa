"""Training on 12 MP frames that overflow the cache tenfold, and memory from epoch to epoch.

The speed is set beside its two limits: decoding alone, and training from a cache that holds all.
"""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path

from PIL import Image

from mmrtad.compat.runner import isolated
from mmrtad.labels.reading import read_labels
from mmrtad.training.options import FitOptions
from mmrtad.training.placement import runnable_config
from mmrtad.training.plan import plan_phases
from mmrtad.training.recipe import load_recipe
from mmrtad.training.runner import build_runner, start

FRAME = (4000, 3000)
DISTINCT = 16


def write_frames(source: Path, root: Path, count: int) -> None:
    """Photographs enlarged to 12 MP, with grain, so that the files are as large as a camera's."""
    labels, grain = read_labels(source), Image.effect_noise(FRAME, 40).convert("RGB")
    originals = labels.images("train")[: DISTINCT + 1]  # a copy would be left out of val
    for i, image in enumerate(originals):
        enlarged = Image.open(image.path).convert("RGB").resize(FRAME, Image.Resampling.BICUBIC)
        Image.blend(enlarged, grain, 0.12).save(root / f"{i}.jpg", quality=90)
    for split, sources in (("train", [i % DISTINCT for i in range(count)]), ("val", [DISTINCT])):
        (root / split).mkdir()
        for i, number in enumerate(sources):
            image = originals[number]
            (root / split / f"{i}.jpg").symlink_to(root / f"{number}.jpg")
            corners = image.boxes / ([image.width, image.height] * 2)
            rows = zip(image.labels, corners, strict=True)  # three corners, as a polygon
            text = "".join(f"{c} {a} {b} {x} {b} {x} {y}\n" for c, (a, b, x, y) in rows)
            (root / split / f"{i}.txt").write_text(text)
    (root / "data.yaml").write_text(
        json.dumps({"train": "train", "val": "val", "names": labels.classes})
    )


def train(args: argparse.Namespace, root: Path, cache_gb: float):
    from mmengine.hooks import Hook

    options = FitOptions(
        data=root,
        out=root / f"{cache_gb}",
        model=args.model,
        size=args.size,
        batch=args.batch,
        keep=1,
        epochs=args.epochs,
    )
    peaks = []

    class Memory(Hook):
        def after_train_epoch(self, runner):
            peaks.append(round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2))

    with isolated():
        plan = plan_phases(load_recipe(options), options, read_labels(root), start(args.device))
        cfg = runnable_config(plan, "train")
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        cfg.train_dataloader.dataset.cache_gb = cache_gb
        cfg.default_hooks.switch.final_share = 0
        del cfg.default_hooks["progress"]
        runner = build_runner(cfg, plan.labels, quiet=True)
        runner.register_hook(Memory())
        runner.train()
    # The first epoch fills the cache.
    _, *epochs = json.loads(Path(cfg.work_dir, "history.json").read_text())
    return sum(e["images"] for e in epochs) / sum(e["seconds"] for e in epochs), peaks, runner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="labelled photographs to enlarge")
    parser.add_argument("--model", default="rtad")
    parser.add_argument("--frames", type=int, default=160)
    parser.add_argument("--epochs", type=int, default=3, help="2 or more: the first is not timed")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_frames(args.data, root, args.frames)
        print(f"frames of {(root / '0.jpg').stat().st_size / 1e6:.1f} MB")
        needed_gb = args.frames * args.size**2 * 0.75 * 3 / 1e9
        streamed, peaks, runner = train(args, root, needed_gb / 10)
        loader = runner.train_dataloader
        loader.dataset._cache.clear()
        loader.dataset.free_bytes, began = 0, time.perf_counter()
        decoded = sum(len(batch["tiles"]) for batch in loader) / (time.perf_counter() - began)
        cached, _, _ = train(args, root, needed_gb * 2)
    print(f"pictures/s: decoding {decoded:.1f}, cached {cached:.1f}, streamed {streamed:.1f}")
    print(f"{streamed / min(decoded, cached):.0%} of the slower; peak GB by epoch: {peaks}")


if __name__ == "__main__":
    main()
