"""`mmrtad records` on results for very many files: its CPU time and its peak memory.

The results are made up, in `detect`'s layout: bursts of three, 5,000 files to a station, and a
rock at every tenth station. Needs Linux.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

HEAD = {
    "info": {
        "detector_metadata": {
            "typical_detection_threshold": 0.5,
            "conservative_detection_threshold": 0.1,
        }
    },
    "detection_categories": {"1": "animal", "2": "person", "3": "vehicle"},
    "classification_categories": {str(i): f"species {i}" for i in range(20)},
}


def entries(count: int, animals: float, burst: int) -> Iterator[dict]:
    rng = random.Random(0)

    def box(score: float, species: int) -> dict:
        sides = [rng.uniform(0, 0.7), rng.uniform(0, 0.7), *(rng.uniform(0.05, 0.3) for _ in "wh")]
        return {
            "category": "1",
            "conf": round(score, 4),
            "bbox": [round(side, 4) for side in sides],
            "classifications": [[str(species), round(score, 4)]],
        }

    for index in range(count):
        station, number = divmod(index, 5000)
        if number == 0:
            time = datetime(2024, 3, 1)
        if index % burst == 0:
            time += timedelta(minutes=rng.uniform(1, 240))
            has_animal, species = rng.random() < animals, rng.randrange(20)
        time += timedelta(seconds=1)
        guess = species if rng.random() < 0.9 else rng.randrange(20)
        scores = [rng.uniform(0.4, 1), rng.uniform(0.1, 0.6), rng.uniform(0.1, 0.3)]
        boxes = [box(score, guess) for score in (scores if has_animal else [rng.random() / 9])]
        if station % 10 == 0 and number % 7 == 0:
            boxes.append(box(0.7, 0) | {"bbox": [0.8, 0.8, 0.1, 0.1]})
        yield {
            "file": f"site{station:03}/DCIM/100RECNX/IMG_{number:04}.JPG",
            "datetime": f"{time:%Y-%m-%d %H:%M:%S}",
            "width": 2048,
            "height": 1536,
            "detections": boxes,
        }


def measure(count: int, args: argparse.Namespace, root: Path) -> None:
    results = root / "results.json"
    with results.open("w") as file:
        file.write(json.dumps(HEAD)[:-1] + ', "images": [')
        for index, entry in enumerate(entries(count, args.animals, args.burst)):
            file.write((",\n" if index else "") + json.dumps(entry))
        file.write("]}")
    command = [sys.executable, "-m", "mmrtad", "records", results, "--out", root / "records.csv"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("records failed")
    with (root / "records.csv").open() as table:
        rows = sum(1 for _ in table) - 1
    print(
        f"{count:,} files ({results.stat().st_size / 1e6:.0f} MB): {rows:,} records,"
        f" {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--animals", type=float, default=0.4, help="the fraction of bursts")
    parser.add_argument("--burst", type=int, default=3, help="files for each trigger")
    args = parser.parse_args()
    for count in args.files:
        with tempfile.TemporaryDirectory() as root:
            measure(count, args, Path(root))


if __name__ == "__main__":
    main()
