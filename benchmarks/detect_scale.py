"""`mmrtad detect` on many files: the time to the first saved result, memory and open files.

The files are hard links to one picture, a thousand to a folder. Needs Linux's /proc.
"""

import argparse
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path


def has_result(journal: Path) -> bool:
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"file:{journal}?mode=ro", uri=True)) as db,
    ):
        return db.execute("SELECT count(*) FROM files").fetchone()[0] > 0
    return False


def measure(args: argparse.Namespace, count: int, root: Path) -> None:
    for index in range(count):
        folder = root / "card" / str(index // 1000)
        if index % 1000 == 0:
            folder.mkdir(parents=True)
            shutil.copy(args.picture, folder / "first.jpg")
        else:
            os.link(folder / "first.jpg", folder / f"IMG_{index}.jpg")
    command = ["detect", args.model, root / "card", "--out", root / "r.json", f"--size={args.size}"]
    start = time.perf_counter()
    job = subprocess.Popen([sys.executable, "-m", "mmrtad", *command], stdout=subprocess.DEVNULL)
    while job.poll() is None and not has_result(root / ".r.json.progress"):
        time.sleep(0.05)
    first, peak, handles = time.perf_counter() - start, 0, 0
    while job.poll() is None:
        with suppress(OSError, IndexError):
            peak = int(Path(f"/proc/{job.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            handles = max(handles, len(os.listdir(f"/proc/{job.pid}/fd")))
        if args.stop_after and time.perf_counter() - start > args.stop_after:
            job.terminate()
        time.sleep(0.2)
    print(
        f"{count} files: first result after {first:.2f} s, ended after"
        f" {time.perf_counter() - start:.0f} s with status {job.returncode},"
        f" peak {peak / 2**20:.2f} GB, {handles} open files",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--size", type=int, default=640)
    parser.add_argument("--stop-after", type=float, metavar="SECONDS")
    args = parser.parse_args()
    for count in args.counts:
        with tempfile.TemporaryDirectory() as root:
            measure(args, count, Path(root))


if __name__ == "__main__":
    main()
