"""The ablations of Wildlife YOLOX and of level pruning, at a chosen share of the full width.

Rerunning resumes. The tables are printed once all the runs are finished.
"""

import argparse
from functools import partial
from pathlib import Path

from mmrtad.compat.stack import load_stack

load_stack()

from mmrtad import evaluate  # noqa: E402
from mmrtad.labels.reading import read_labels  # noqa: E402
from mmrtad.training.fit import fit  # noqa: E402
from mmrtad.training.measuring import measure  # noqa: E402
from mmrtad.training.model_zoo import find_config  # noqa: E402
from mmrtad.training.options import FitOptions  # noqa: E402
from mmrtad.training.run_data import split_for_run  # noqa: E402


def yolox_variants(width: float) -> dict[str, tuple[str, dict]]:
    widths = [round(width * channels) for channels in (128, 256, 512)]
    neck = dict(type="YOLOXPAFPN", in_channels=widths, out_channels=widths[0], num_csp_blocks=1)
    vit = partial(dict, type="MobileViTPooling", in_channels=widths)
    dynamic = dict(type="DynamicHead", channels=widths[0])
    focal = dict(loss_bbox=dict(type="FocalIoULoss", loss_weight=5.0))

    def model(*necks: dict, **head: dict) -> tuple[str, dict]:
        head = dict(in_channels=widths[0], feat_channels=widths[0], **head)
        return "yolox-s", dict(backbone=dict(widen_factor=width / 2), neck=[*necks], bbox_head=head)

    return {
        "yolox": model(neck),
        "spatial-pooling": model(vit(pooling="spatial"), neck),
        "global-pooling": model(vit(pooling="global"), neck),
        "dynamic-head": model(neck, dynamic),
        "focal-iou": model(neck, **focal),
        "all-three": model(vit(), neck, dynamic, **focal),
    }


def yolov3_variants(width: float) -> dict[str, tuple[str, dict]]:
    def model(base: str, *channels: int) -> tuple[str, dict]:
        wide, half = ([round(width * c / part) for c in channels] for part in (1, 2))
        neck, head = (
            dict(in_channels=wide, out_channels=half),
            dict(in_channels=half, out_channels=wide),
        )
        return base, dict(backbone=dict(widen_factor=width), neck=neck, bbox_head=head)

    pruned = model("yolov3-pruned", 512, 256)
    return {"yolov3": model("yolov3", 1024, 512, 256), "scratch": pruned, "transfer": pruned}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=("yolox", "yolov3"))
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--width", type=float, default=1.0)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    variants = (yolox_variants if args.family == "yolox" else yolov3_variants)(args.width)
    schedule = {name: getattr(args, name) for name in ("size", "batch", "epochs", "device")}
    args.out.mkdir(parents=True, exist_ok=True)
    for name, (base, model) in variants.items():
        config = args.out / f"{name}.py"
        config.write_text(f"_base_ = {str(find_config(base))!r}\nmodel = {model}\n")
        init = args.out / "yolov3/model.pth" if name == "transfer" else None
        fit(
            FitOptions(
                data=args.data, out=args.out / name, model=str(config), init=init, **schedule
            )
        )
    files = [args.out / name / "model.pth" for name in variants]
    labels = split_for_run(read_labels(args.data), files[0].parent, {})
    rows = measure(files, labels.images("val"), labels.classes, None, args.device)
    for name, file, row in zip(variants, files, rows, strict=True):
        figures = {k: row[k] for k in ("ap", "ap50", "ap50_voc", "params", "gmacs", "network_ms")}
        if args.family == "yolox":
            corrupted = evaluate(file, data=args.data, corrupted=True).figures["corrupted"]
            figures |= {kind: scores["ap"] for kind, scores in corrupted.items()}
        print(f"{name:16}", *(f"{key}={value:.2f}" for key, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
