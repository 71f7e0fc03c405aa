"""Pictures per second from JPEG files to boxes, for `detect` and its peers, in turn.

The pictures are a folder's, enlarged to 5 MP with sensor noise. For a model with context, give a
fixed camera's. Each contender runs in a fresh process and is timed after a warm-up on other
files; `whole` includes its start-up.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

WARM_UP = 4
HELP = "decode, detect[or]:MODEL[:BACKEND[:PRECISION]], mmdet:RUN_FOLDER or ultralytics:MODEL"


def write_frames(source: Path, folder: Path, count: int, frame: tuple[int, int]) -> None:
    noise = np.random.default_rng(0).normal(0, 3, (frame[1], frame[0], 1)).astype(np.int16)
    for index, path in enumerate(sorted(source.rglob("*.*"))[: count + WARM_UP]):
        pixels = np.asarray(Image.open(path).convert("RGB").resize(frame)) + noise
        part = folder / ("warm" if index < WARM_UP else "timed")
        part.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
            part / f"{index}.jpg", quality=90
        )


def decode_all(folder: Path, size: int) -> None:
    """The limit: libjpeg-turbo alone, on every core, at the smallest scale that has `size`."""
    from simplejpeg import decode_jpeg

    def decode(path: Path) -> None:
        decode_jpeg(path.read_bytes(), min_width=size)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(decode, folder.iterdir()))


def contender(name: str, size: int):
    """A function from a folder to nothing."""
    if name == "decode":
        return lambda folder: decode_all(folder, size)
    kind, model, *rest = name.split(":")
    if kind == "ultralytics":
        from ultralytics import YOLO

        yolo = YOLO(model, task="detect")
        shape = size if model.endswith(".pt") else (size * 3 // 4, size)
        return lambda folder: list(yolo.predict(folder, imgsz=shape, stream=True, verbose=False))
    import mmrtad

    where = dict(zip(("backend", "precision"), rest, strict=False))
    if kind == "detector":  # one call for each picture
        detector = mmrtad.Detector(model, size=size, **where)
        return lambda folder: [detector(path) for path in folder.iterdir()]
    if kind == "detect":
        from mmrtad.inference.job import run
        from mmrtad.inference.options import RuntimeOptions
        from mmrtad.structures.ready_models import MODEL

        loaded = run.load_model(MODEL.convert(model), RuntimeOptions(size=size, **where))
        run.load_model = lambda *_: loaded  # once, as for the others
        return lambda folder: mmrtad.detect(
            model,
            folder,
            out=folder.parent / f"{os.getpid()}{folder.name}.json",
            size=size,
            **where,
        )
    from mmdet.apis import DetInferencer

    from mmrtad.training.configs import load_config, set_size

    set_size(cfg := load_config(Path(model, "train/config.py")), size)
    inferencer = DetInferencer(cfg.to_dict(), f"{model}/model.pth", show_progress=False)
    return lambda folder: inferencer(str(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("contenders", nargs="+", help=HELP)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--size", type=int, default=640)
    parser.add_argument("--frame", type=int, nargs=2, default=(2592, 1944))
    parser.add_argument("--peer-python", default=sys.executable, help="one that has Ultralytics")
    parser.add_argument("--keep-in", type=Path, help="keep the enlarged pictures here, for reuse")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        run, folder = contender(args.one[0], args.size), Path(args.one[1])
        run(folder / "warm")
        start = time.perf_counter()
        run(folder / "timed")
        (folder / "seconds").write_text(json.dumps(time.perf_counter() - start))
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep_in or Path(scratch)
        if not (folder / "timed").exists():
            write_frames(args.pictures, folder, args.count, tuple(args.frame))
        count = len(list((folder / "timed").iterdir()))
        for name in args.contenders:
            python = args.peer_python if name.startswith("ultralytics") else sys.executable
            quiet = os.environ | {"YOLO_OFFLINE": "true", "CI": "true"}
            start = time.perf_counter()
            done = subprocess.run(
                [python, *sys.argv, "--one", name, folder],
                env=quiet,
                capture_output=True,
                text=True,
            )
            whole = time.perf_counter() - start
            if done.returncode:
                print(f"{name} failed:\n{done.stderr[-2000:]}", flush=True)
                continue
            rate = count / json.loads(Path(folder, "seconds").read_text())
            print(f"{rate:6.2f} pictures/s  whole {whole:5.1f} s  {name}", flush=True)


if __name__ == "__main__":
    main()
