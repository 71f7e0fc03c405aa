"""Time and peak memory of `mmrtad check` on generated sets with five boxes for each picture."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

WIDTH, HEIGHT, BOXES, CLASSES = 320, 240, 5, [f"species {i}" for i in range(50)]
VOC_OBJECT = (
    "<object><name>{}</name><pose>Unspecified</pose><truncated>0</truncated><difficult>0</difficult>"
    "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>\n"
)


def write_sets(root: Path, count: int, only_coco: bool) -> None:
    """The same labels under `coco`, `yolo`, `voc` and `unsplit`. No two scenes are alike."""
    random = np.random.default_rng(0)
    for split, numbers in (("train", range(count * 4 // 5)), ("val", range(count * 4 // 5, count))):
        coco, yolo, voc = folders = [root / form / split for form in ("coco", "yolo", "voc")]
        for folder in folders:
            folder.mkdir(parents=True)
        images, annotations = [], []
        for i in numbers:
            patches = Image.fromarray(random.integers(80, 176, (18, 24, 3), dtype=np.uint8))
            patches.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR).save(coco / f"{i}.jpg")
            rows = random.integers([0, 0, 0, 8, 8], [50, 200, 120, 120, 120], (BOXES, 5)).tolist()
            images.append({"id": i, "file_name": f"{i}.jpg", "width": WIDTH, "height": HEIGHT})
            for n, (c, x, y, w, h) in enumerate(rows, i * BOXES):
                box = {"bbox": [x, y, w, h], "area": w * h, "iscrowd": 0}
                annotations.append({"id": n, "image_id": i, "category_id": c, **box})
            if only_coco:
                continue
            for folder in (yolo, voc):
                os.link(coco / f"{i}.jpg", folder / f"{i}.jpg")
            lines = (
                f"{c} {(x + w / 2) / WIDTH:.6f} {(y + h / 2) / HEIGHT:.6f}"
                f" {w / WIDTH:.6f} {h / HEIGHT:.6f}\n"
                for c, x, y, w, h in rows
            )
            (yolo / f"{i}.txt").write_text("".join(lines))
            objects = "".join(
                VOC_OBJECT.format(CLASSES[c], x, y, x + w, y + h) for c, x, y, w, h in rows
            )
            size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
            (voc / f"{i}.xml").write_text(
                f"<annotation><filename>{i}.jpg</filename>{size}{objects}</annotation>"
            )
        categories = [{"id": i, "name": name} for i, name in enumerate(CLASSES)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        coco.with_suffix(".json").write_text(json.dumps(content))
    (root / "unsplit").mkdir()
    for path in (root / "yolo").glob("*/*"):
        os.link(path, root / "unsplit" / path.name)
    (root / "unsplit/classes.txt").write_text("\n".join(CLASSES))
    (root / "yolo/data.yaml").write_text(
        json.dumps({"train": "train", "val": "val", "names": CLASSES})
    )


def time_check(folder: Path, count: int) -> str:
    """Run `check` once, and return a line of its time and memory."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "mmrtad", "check", folder, "--json"], stdout=subprocess.PIPE
    ) as check:
        summary = json.load(check.stdout)
        usage = os.wait4(check.pid, 0)[2]
    seconds = time.perf_counter() - start
    assert (summary["images"], summary["boxes"], summary["problems"]) == (count, count * BOXES, [])
    return (
        f"{folder.name:7} {count:>8,} pictures {seconds:6.1f} s"
        f" ({usage.ru_utime + usage.ru_stime:.1f} s of CPU) {usage.ru_maxrss / 2**20:6.2f} GB"
    )


def time_decoding(folder: Path) -> str:
    """Return a line of the CPU time that decoding and thumbnails add, from a sample of files."""
    from mmrtad.survey.captures import look_at
    from mmrtad.utils.images import inspect_image

    paths = [str(path) for path in folder.glob("*/*.jpg")]
    for path in paths:
        Path(path).read_bytes()
    sample, seconds = paths[:2000], []
    for read in (inspect_image, look_at):
        start = time.process_time()
        for path in sample:
            read(path)
        seconds.append((time.process_time() - start) * len(paths) / len(sample))
    headers, both = seconds
    return f"Of the CPU time, headers take {headers:.1f} s and decoding {both - headers:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--keep-in", type=Path, help="keep the generated sets here, for reuse")
    parser.add_argument("--only-coco", action="store_true")
    parser.add_argument("--write-only", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for count in args.counts:
            root = (args.keep_in or Path(scratch)) / str(count)
            if args.write_only:
                write_sets(root, count, args.only_coco)
                continue
            if not root.exists():  # in another process, or `check` would inherit its peak memory
                subprocess.run(
                    [
                        sys.executable,
                        __file__,
                        str(count),
                        "--keep-in",
                        root.parent,
                        "--write-only",
                        *(["--only-coco"] if args.only_coco else []),
                    ],
                    check=True,
                )
            # This also brings the pictures into the system's cache.
            print(time_decoding(root / "coco"), flush=True)
            for form in ("coco",) if args.only_coco else ("coco", "yolo", "voc", "unsplit"):
                print(time_check(root / form, count), flush=True)


if __name__ == "__main__":
    main()
