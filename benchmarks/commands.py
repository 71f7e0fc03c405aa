"""Every command's whole time, start-up included, on a small and a large set made from DATA.

Pictures are looked at small, so that the time around the network shows. With --peer-python,
Ultralytics does the same jobs with YOLO26n.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from train_speed import write_yolo_copy

SCHEDULE = "--data data --size 128 --batch 16"
TUNED = "fast/train/config.py"
OURS = {
    "check": "check data",
    "fit, 1 epoch": f"fit {SCHEDULE} --epochs 1 --keep 1 --out fast",
    "eval .pth": "eval fast/model.pth --data data",
    "export": "export fast/model.pth --out fast.onnx",
    "eval .onnx": "eval fast.onnx --data data",
    "detect .pth": "detect fast/model.pth data/val --out a.json --threshold 0.25",
    "detect .onnx": "detect fast.onnx data/val --out b.json --threshold 0.25",
    "test": f"test {TUNED} fast/model.pth --work-dir tested",
    "compare, trained": f"compare {SCHEDULE} --models fast --out compared",
    "train, 1 epoch": f"train {TUNED} --work-dir trained",
    "fit, 3 phases": f"fit {SCHEDULE} --model rtad_demo.py --epochs 1 --out narrow",
    "levels, 0 epochs": f"levels narrow/model.pth {SCHEDULE} --epochs 0 --out levels",
    "configs": "configs",
}
WITH_A_PEER = ("fit, 1 epoch", "eval .pth", "export", "detect .pth", "test")
DETECTOR = (
    "import glob, mmrtad; mmrtad.Detector('fast.onnx', threshold=0.25)(glob.glob('data/val/*.jpg'))"
)
PEER_DATA = "data='data/data.yaml', imgsz=128, batch=16, plots=False, project=os.getcwd()"
TRAINED = "YOLO('train/weights/last.pt')"
PEERS = {
    "train, 1 epoch": f"YOLO('yolo26n.yaml').train({PEER_DATA}, epochs=1, amp=False)",
    "val": f"{TRAINED}.val({PEER_DATA})",
    "export": f"{TRAINED}.export(format='onnx', dynamic=True, simplify=False)",
    "predict": f"list({TRAINED}.predict('data/val', imgsz=128, stream=True, verbose=False))",
}


def jobs(args: argparse.Namespace) -> dict[str, list[str]]:
    lines = {name: [sys.executable, "-m", "mmrtad", *line.split()] for name, line in OURS.items()}
    lines["Detector"] = [sys.executable, "-c", DETECTOR]
    for name, code in PEERS.items() if args.peer_python else ():
        code = f"import os; from ultralytics import YOLO; {code}"
        lines[f"Ultralytics {name}"] = [args.peer_python, "-c", code]
    return lines


def time_jobs(lines: dict[str, list[str]], folder: str, count: int) -> None:
    quiet = os.environ | {"YOLO_OFFLINE": "true", "CI": "true"}
    for name, line in lines.items():
        start, cpu_start = time.perf_counter(), sum(os.times()[2:4])
        done = subprocess.run(line, cwd=folder, env=quiet, capture_output=True, text=True)
        seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - cpu_start
        print(f"{count:6} pictures {seconds:6.1f} s ({cpu:5.1f} s of CPU)  {name}", flush=True)
        if done.returncode:
            print(f"failed:\n{done.stderr[-1000:]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[50, 2000], help="for each split")
    parser.add_argument("--peer-python", help="one that has Ultralytics")
    parser.add_argument(
        "--quick", action="store_true", help="only commands with a peer; train on the first count"
    )
    args = parser.parse_args()
    lines = jobs(args)
    if args.quick:
        lines = {
            name: line for name, line in lines.items() if name in WITH_A_PEER or "Ultra" in name
        }
    with tempfile.TemporaryDirectory() as folder:
        for count in args.counts:
            write_yolo_copy(args.data, Path(folder, "data"), count)
            time_jobs(lines, folder, count)
            for path in Path(folder).iterdir():
                if not (args.quick and path.name in ("fast", "train")):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            if args.quick:
                lines = {name: line for name, line in lines.items() if "epoch" not in name}


if __name__ == "__main__":
    main()
