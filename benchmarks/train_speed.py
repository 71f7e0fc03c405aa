"""Training speed of `mmrtad fit` beside the stock Runner and Ultralytics, timed in turn.

Each contender runs in a fresh process, with data loading and without validation.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

STARTED = time.perf_counter()
WARM_UP, STOCK_STEPS = 2, 30
CONTENDERS = ("stock:rtad", "ours:rtad", "stock:rtmdet-s", "ours:rtmdet-s")


class Enough(Exception):
    pass


def our_config(args: argparse.Namespace, model: str, phase: str = "train"):
    from mmrtad.labels.reading import read_labels
    from mmrtad.training.options import FitOptions
    from mmrtad.training.placement import runnable_config
    from mmrtad.training.plan import plan_phases
    from mmrtad.training.recipe import load_recipe
    from mmrtad.training.runner import start

    # As many epochs as the CPU protocol, so that the timed ones are in the first stage.
    options = FitOptions(
        data=args.data,
        out=args.out,
        model=model,
        size=args.size,
        batch=args.batch,
        epochs=15,
        keep=0.9,
    )
    plan = plan_phases(load_recipe(options), options, read_labels(args.data), start(args.device))
    cfg = runnable_config(plan, phase)
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = cfg.load_from = None
    del cfg.default_hooks["progress"]
    return cfg


def stock_config(args: argparse.Namespace, model: str):
    """mmdet's own RTMDet-s config on this data. For RTAD, with its network in plain fp32 layers."""
    import mmdet
    from mmengine import Config

    from mmrtad.training.configs import load_config, set_size
    from mmrtad.training.runner import start

    device = start(args.device)
    cfg = Config.fromfile(
        Path(mmdet.__file__).parent / ".mim/configs/rtmdet/rtmdet_s_8xb32-300e_coco.py"
    )
    paper = load_config("rtad_300e_ap10k.py")
    set_size(paper, args.size)
    classes = [c["name"] for c in json.loads((args.data / "train.json").read_text())["categories"]]
    cfg.model.backbone.pop("init_cfg")
    cfg.model.bbox_head.num_classes = len(classes)
    if model == "rtad":
        cfg.model.backbone = dict(paper.model.backbone, large_kernels="plain")
        cfg.model.neck = paper.model.neck
        cfg.model.bbox_head.feat_channels = 64
    cfg.train_dataloader.update(batch_size=args.batch, num_workers=min(10, os.cpu_count()))
    cfg.train_dataloader.pin_memory = device.type == "cuda"
    cfg.train_dataloader.dataset.update(
        data_root=str(args.data),
        ann_file="train.json",
        data_prefix=dict(img="train"),
        metainfo=dict(classes=classes),
        pipeline=paper.train_dataloader.dataset.pipeline,  # stock transforms, at this size
    )
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    cfg.work_dir = str(args.out)
    return cfg


def time_runner(cfg, steps: int | None, epochs: int) -> dict:
    """Over `steps` after a warm-up, or else over whole epochs, the first half left out."""
    import torch
    from mmengine.hooks import Hook

    from mmrtad.training.runner import build_runner

    marks = {}

    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    class Stopwatch(Hook):
        images = 0

        def before_train_epoch(self, runner):
            if not steps and runner.epoch == epochs // 2:
                marks["start"], self.images = now(), 0

        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            self.images += len(data_batch.get("tiles") or data_batch["inputs"])
            if runner.iter == 0:
                marks["first_step"] = now()
            if steps and runner.iter + 1 == WARM_UP:
                marks["start"], self.images = now(), 0
            if runner.iter + 1 == (
                WARM_UP + steps if steps else epochs * len(runner.train_dataloader)
            ):
                marks["end"] = now()
                raise Enough

    runner, stopwatch = build_runner(cfg), Stopwatch()
    runner.register_hook(stopwatch, "LOWEST")
    try:
        runner.train()
    except Enough:
        speed = stopwatch.images / (marks["end"] - marks["start"])
    return {"pictures_per_second": speed, "seconds_to_first_step": marks["first_step"] - STARTED}


def time_ultralytics(args: argparse.Namespace, model: str) -> dict:
    os.environ["YOLO_OFFLINE"] = "true"
    from ultralytics import YOLO

    yolo, starts, speeds, steps = YOLO(f"{model}.yaml"), [], [], []

    def epoch_ended(trainer) -> None:
        speeds.append(len(trainer.train_loader.dataset) / (time.perf_counter() - starts[-1]))
        if len(speeds) == args.epochs:
            raise Enough

    yolo.add_callback("on_train_epoch_start", lambda _: starts.append(time.perf_counter()))
    yolo.add_callback("on_train_batch_end", lambda _: steps.append(time.perf_counter()))
    yolo.add_callback("on_train_epoch_end", epoch_ended)
    device = None if args.device == "auto" else args.device
    settings = dict(imgsz=args.size, batch=args.batch, epochs=60, cache="ram")
    settings |= dict.fromkeys(("val", "plots", "save"), False)
    try:
        yolo.train(
            data=str(args.out / "yolo/data.yaml"), project=str(args.out), device=device, **settings
        )
    except Enough:
        timed = speeds[args.epochs // 2 :]
    return {
        "pictures_per_second": sum(timed) / len(timed),
        "seconds_to_first_step": steps[0] - STARTED,
    }


def write_yolo_copy(data: Path, folder: Path, count: int | None = None) -> None:
    """With `count`, each split's pictures are repeated or cut to that many."""
    from mmrtad.labels.reading import read_labels

    labels = read_labels(data)
    for split in ("train", "val"):
        (folder / split).mkdir(parents=True)
        pictures = labels.images(split)
        for i, picture in enumerate(islice(cycle(pictures), count or len(pictures))):
            shutil.copyfile(picture.path, folder / split / f"{i}.jpg")
            low, high = (
                picture.boxes[:, k : k + 2] / (picture.width, picture.height) for k in (0, 2)
            )
            rows = zip(picture.labels, (low + high) / 2, high - low, strict=True)
            text = "".join(f"{label} {x} {y} {w} {h}\n" for label, (x, y), (w, h) in rows)
            (folder / split / f"{i}.txt").write_text(text)
    content = {"path": str(folder), "train": "train", "val": "val", "names": labels.classes}
    (folder / "data.yaml").write_text(json.dumps(content))


def measure(args: argparse.Namespace) -> dict:
    kind, model, *variants = args.one.split(":")
    if kind == "ultralytics":
        figures = time_ultralytics(args, model)
    elif kind == "stock":
        import mmrtad  # noqa: F401

        figures = time_runner(stock_config(args, model), args.steps or STOCK_STEPS, args.epochs)
    else:
        cfg = our_config(args, model, "prune" if "prune" in variants else "train")
        if "eager" in variants:
            cfg.train_cfg.cuda_graphs = False
        if "compile" in variants:
            cfg.train_cfg.compile = {}
        if "fp16" in variants:
            cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
        if "plain" in variants:
            cfg.model.backbone.large_kernels = "plain"
        figures = time_runner(cfg, args.steps, args.epochs)
    import torch

    figures["peak_host_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    if torch.cuda.is_initialized():
        figures["peak_gpu_gb"] = torch.cuda.max_memory_allocated() / 2**30
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=lambda text: Path(text).resolve(), help="holds train.json and train/"
    )
    parser.add_argument(
        "contenders",
        nargs="*",
        default=CONTENDERS,
        help="stock:MODEL, ultralytics:yolov8s, ours:MODEL[:prune|eager|compile|fp16|plain]",
    )
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=1, help="the first half is not timed")
    parser.add_argument("--steps", type=int, help="time over this many steps instead")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has Ultralytics")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        (args.out / "figures.json").write_text(json.dumps(measure(args)))
        return
    for contender in args.contenders:
        with tempfile.TemporaryDirectory() as out:
            is_peer = contender.startswith("ultralytics")
            if is_peer:
                write_yolo_copy(args.data, Path(out, "yolo"))
            command = [
                args.peer_python if is_peer else sys.executable,
                *sys.argv,
                "--one",
                contender,
                "--out",
                out,
            ]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                print(f"{contender} failed:\n{done.stderr[-2000:]}", flush=True)
                continue
            figures = json.loads(Path(out, "figures.json").read_text())
        print(
            f"{contender:28}", *(f"{key}={value:.2f}" for key, value in figures.items()), flush=True
        )


if __name__ == "__main__":
    main()
