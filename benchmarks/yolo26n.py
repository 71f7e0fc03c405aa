"""Trains the peer YOLO26n from scratch with Ultralytics, scores it, and exports it.

Ultralytics is AGPL and needs an environment of its own: give its Python as --peer-python.
OUT gets yolo26n.pt, yolo26n.onnx and yolo26n_openvino_model for the other benchmarks.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from train_speed import write_yolo_copy


def train_and_export(args: argparse.Namespace) -> None:
    from ultralytics import YOLO

    yolo = YOLO("yolo26n.yaml")
    settings = dict(imgsz=args.size, batch=args.batch, epochs=args.epochs, cache="ram", workers=0)
    data = str(args.out / "data/data.yaml")
    yolo.train(data=data, project=str(args.out), val=False, plots=False, amp=False, **settings)
    weights = shutil.copy(yolo.trainer.last, args.out / "yolo26n.pt")
    scores = YOLO(weights).val(data=data, imgsz=args.size, project=str(args.out), plots=False).box
    YOLO(weights).export(format="onnx", dynamic=True, simplify=False)
    YOLO(weights).export(format="openvino", imgsz=(480, 640))  # its best case for 4:3 pictures
    print(f"yolo26n AP {100 * scores.map:.1f} AP50 {100 * scores.map50:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--is-peer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.is_peer:
        train_and_export(args)
        return
    write_yolo_copy(args.data, args.out / "data")
    quiet = {"YOLO_OFFLINE": "true", "CI": "true"}  # CI turns OpenVINO's telemetry off
    subprocess.run([args.peer_python, *sys.argv, "--is-peer"], env=os.environ | quiet, check=True)


if __name__ == "__main__":
    main()
