"""Measures the GPU claims on one card, in under ten minutes, and writes a table.

Each row runs in a fresh process. One that fails, or that the time does not reach, says so.
`--device cpu --size 64 --prediction-size 64 --batch 2 --images 4` rehearses it without a card.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from train_speed import write_yolo_copy

TRAIN_SPEED = Path(__file__).with_name("train_speed.py")
# A row's name, the row that it is set against, and the ratio that is aimed at.
ROWS = (
    ("stock:rtad", None, None),
    ("ours:rtad", "stock:rtad", 8),
    ("ultralytics:yolo26n", None, None),
    ("ours:rtad-fast", "ultralytics:yolo26n", 2),
    ("predict:yolo26n:half:32", None, None),
    ("predict:rtad-fast:half:32", "predict:yolo26n:half:32", 2),
    ("predict:rtad:fp32:1", None, None),
    ("predict:rtad:half:1", "predict:rtad:fp32:1", 1),
    ("steps", None, None),
    ("ours:rtad:compile", "stock:rtad", 8),
    ("ours:rtad:plain", "ours:rtad", None),
    ("ours:rtad:eager", "ours:rtad", None),
)
LEGEND = """
`stock:` is mmdet's Runner, `ours:` is `fit`, and `ultralytics:` the peer, all training with data
loading. `compile` adds `torch.compile`; `plain` has no Triton kernels, and `eager` no CUDA graphs.
`predict:MODEL:PRECISION:BATCH` is an untrained network alone. `steps` has each shipped model take
a training step and predict.
"""


def per_second(call, images: int, device) -> float:
    import torch

    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    for calls in (3, 20):  # the first round warms up
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
    return calls * images / (time.perf_counter() - start)


def untrained(name: str):
    from mmrtad.models.model_file import build_detector
    from mmrtad.training.configs import load_config

    model = load_config(name).model
    model.bbox_head.num_classes = 3
    model.backbone.pop("init_cfg", None)
    return build_detector(model)


def time_prediction(args: argparse.Namespace, name: str, precision: str, batch: str) -> dict:
    import torch

    device, shape = torch.device(args.device), (int(batch), *[args.prediction_size] * 2, 3)
    pixels = torch.randint(256, shape, dtype=torch.uint8, device=device)
    if name == "yolo26n":
        from ultralytics import YOLO

        dtype = torch.float16 if device.type == "cuda" else torch.float32
        network = YOLO("yolo26n.yaml").model.eval().fuse().to(device, dtype)
        call = torch.inference_mode()(partial(network, pixels.permute(0, 3, 1, 2).to(dtype) / 255))
    else:
        from mmrtad.deploy.network import FoldedNetwork
        from mmrtad.inference.backends.pytorch import TorchBackend

        network = FoldedNetwork(untrained(name), {"channel_order": "RGB", "mean": 114, "std": 58})
        call = partial(TorchBackend(network, device, precision == "half").forward, pixels)
    return {"pictures_per_second": per_second(call, len(pixels), device)}


def step_each_model(args: argparse.Namespace) -> dict:
    import torch
    from mmengine import MessageHub

    from mmrtad.compat.devices import has_native_bf16
    from mmrtad.models.box_batch import BoxBatch
    from mmrtad.models.dense_heads.decoding import decode
    from mmrtad.training.model_zoo import MODELS

    device, failed = torch.device(args.device), []
    images = torch.randn(2, 3, args.size, args.size, device=device)
    boxes = torch.tensor([[8.0, 8, 48, 56]] * 2, device=device)
    ground_truth = BoxBatch(boxes, *torch.arange(2, device=device).expand(2, 2))
    MessageHub.get_current_instance().update_info("epoch", 0)  # TOOD asks
    for name in MODELS:
        try:
            detector = untrained(name).to(device).train()
            with torch.autocast(device.type, torch.bfloat16, enabled=has_native_bf16(device)):
                loss, _ = detector.parse_losses(detector.loss(images, ground_truth))
            loss.backward()
            with torch.no_grad():
                outputs = decode(detector.bbox_head, detector.eval()(images))
            if not all(tensor.isfinite().all() for tensor in (loss, *outputs)):
                failed.append(f"{name} (not finite)")
        except Exception as error:
            failed.append(f"{name} ({type(error).__name__})")
    return {"note": f"failed: {', '.join(failed)}" if failed else f"all {len(MODELS)} ran"}


def run_row(args: argparse.Namespace, row: str, data: Path, seconds: float) -> dict:
    is_peer = "yolo26n" in row
    if is_peer and not args.peer_python:
        return {"note": "not measured: no --peer-python"}
    with tempfile.TemporaryDirectory() as out:
        command = [args.peer_python if is_peer else sys.executable]
        if row.startswith(("predict", "steps")):
            command += [__file__, f"--prediction-size={args.prediction_size}"]
        else:
            command += [TRAIN_SPEED, data, f"--batch={args.batch}", "--epochs=6"]
            command += [f"--steps={args.images // args.batch}"] if row.startswith("stock") else []
        if row.startswith("ultralytics"):
            write_yolo_copy(data, Path(out, "yolo"))
        command += [
            f"--one={row}",
            f"--out={out}",
            f"--size={args.size}",
            f"--device={args.device}",
        ]
        try:
            done = subprocess.run(command, capture_output=True, timeout=max(seconds, 0))
        except subprocess.TimeoutExpired:
            return {"note": "not measured: out of time"}
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            return {"note": f"failed: {last_line[:120]}"}
        return json.loads(Path(out, "figures.json").read_bytes())


def table_row(name: str, against: str | None, aim: int | None, figures: dict) -> str:
    own, other = (figures.get(row, {}).get("pictures_per_second") for row in (name, against))
    memory = figures[name].get("peak_gpu_gb")
    cells = [
        f"`{name}`",
        f"{own:.1f}" if own else "",
        f"{own / other:.2f} x `{against}`" + bool(aim) * f" (aim: {aim})" if own and other else "",
        f"{memory:.1f}" if memory else "",
        figures[name].get("note", "").replace("|", "/"),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu.md"))
    parser.add_argument("--data", type=Path, help="holds train.json and train/; default: generated")
    parser.add_argument("--images", type=int, default=720, help="how many to generate")
    parser.add_argument("--size", type=int, default=448, help="in training")
    parser.add_argument("--prediction-size", type=int, default=640)
    parser.add_argument("--batch", type=int, default=24)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--peer-python", help="one that has Ultralytics")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        if "yolo26n" not in args.one:  # the peer's environment need not have mmdet
            from mmrtad.compat.stack import load_stack

            load_stack()
        kind, *parts = args.one.split(":")
        figures = time_prediction(args, *parts) if kind == "predict" else step_each_model(args)
        (args.out / "figures.json").write_text(json.dumps(figures), encoding="utf-8")
        return
    deadline = time.monotonic() + 60 * args.minutes
    import torch

    from mmrtad.compat.devices import describe_device, find_device
    from mmrtad.utils.toy_data import draw_data_set

    device, figures = describe_device(find_device(args.device)), {}
    lines = [
        f"On {device}, torch {torch.__version__}, training at {args.size} px in batches of"
        f" {args.batch}, and predicting at {args.prediction_size} px.",
        LEGEND,
        "| Row | Pictures/s | Ratio | Peak GPU GB | Note |",
        "|---|---|---|---|---|",
    ]
    with tempfile.TemporaryDirectory() as folder:
        data = args.data or Path(folder)
        if args.data is None:
            draw_data_set(data, {"train": args.images, "val": 2}, size=args.size)
        for row in ROWS:
            figures[row[0]] = run_row(args, row[0], data, deadline - time.monotonic())
            lines.append(table_row(*row, figures))
            print(lines[-1], flush=True)
            args.out.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
