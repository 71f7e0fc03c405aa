"""`mmrtad watch` on a 1080p, 25 frames a second H.264 stream from MediaMTX, on loopback.

An animal walks through a made-up scene every 0.8 s. The clip is encoded once, at 4 Mbit/s, and
sent packet for packet. Flags that this script does not know go to `watch`: `--size 1280` makes
the model slower than the stream. With --restarts it also kills the server that often, and prints
the memory (Linux). Needs `mediamtx` on the PATH, or named by MMRTAD_MEDIAMTX.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from threading import Thread

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rtsp_camera import RATE, RtspCamera, meadow, with_beast, write_clip

CYCLE, ENTRY, FRAMES = 20, 10, 100  # the animal is in the second half of each cycle


def frames() -> Iterator[np.ndarray]:
    scene = meadow((1920, 1080))
    grain = np.random.default_rng(0).integers(0, 7, (1080 + FRAMES, 1920, 1), "u1")
    for number in range(FRAMES):
        step = number % CYCLE - ENTRY
        yield (scene if step < 0 else with_beast(scene, step / ENTRY)) + grain[number:][:1080]


def megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def soak(camera: RtspCamera, clip: Path, pid: int, args: argparse.Namespace) -> list[float]:
    """Restart the server at even intervals. Returns when it was back, each time."""
    back, period = [], args.seconds // (args.restarts + 1)
    for second in range(1, args.seconds + 1):
        time.sleep(1)
        if (second % period == 0 and len(back) < args.restarts) or not camera.is_sending:
            is_planned = camera.is_sending  # else the server dropped a sender that was held up
            camera.stop()
            time.sleep(2)
            camera.start(clip)
            back += [time.time()] if is_planned else []
        if second % 60 == 0:
            print(f"minute {second // 60:3}: {megabytes(pid):.1f} MB", flush=True)
    return back


def summary(name: str, seconds: list[float]) -> str:
    half, (median, high) = len(seconds) // 2, 1000 * np.percentile(seconds, [50, 95])
    first, second = (1000 * np.median(part) for part in (seconds[:half], seconds[half:]))
    return (
        f"{name}: {len(seconds)} lines, median {median:.0f} ms, 95th percentile {high:.0f} ms,"
        f" most {1000 * max(seconds):.0f} ms; medians of the halves {first:.0f} and {second:.0f} ms"
    )


def stamp(line: dict) -> float:
    return datetime.fromisoformat(line["time"]).timestamp()


def print_latency(lines: list[dict], sent: list[float]) -> None:
    visits = [line for line in lines if line["type"] in ("arrived", "left")]
    visits = [line for line in visits if line.get("reason") != "stopped"][2:]  # the model warms up
    print(summary("From a frame's arrival", [line["read"] - stamp(line) for line in visits]))
    entries, arrivals = np.array(sent[ENTRY::CYCLE]), [v for v in visits if v["type"] == "arrived"]
    delays = [line["read"] - entries[entries < stamp(line)][-1] for line in arrivals]
    print(summary("From the sending of the animal's first frame", delays))
    span = stamp(arrivals[-1]) - stamp(arrivals[0])
    print(f"{len(arrivals)} arrivals of {round(span * RATE / CYCLE) + 1}")


def print_recovery(lines: list[dict], back: list[float]) -> None:
    for number, (start, end) in enumerate(zip(back, [*back[1:], np.inf], strict=True), 1):
        after = [line for line in lines if start < stamp(line) < end]
        connected = [f"{stamp(v) - start:.1f} s" for v in after if v["type"] == "connected"]
        arrivals = sum(line["type"] == "arrived" for line in after)
        print(f"restart {number}: a frame after {[*connected, 'never'][0]}, {arrivals} arrivals")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="trap")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--restarts", type=int, default=0)
    parser.add_argument("--clip", type=Path, help="keep the clip here, or take it from here")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder, read = Path(name), []
        clip, camera, out = args.clip or folder / "clip.mp4", RtspCamera(folder), folder / "e.jsonl"
        if not clip.exists():
            write_clip(clip, frames(), 2 * RATE, b="4M")
        camera.start(clip)
        command = [sys.executable, "-m", "mmrtad", "watch", args.model, camera.url, "--out", out]
        command += ["--arrive-after", "0", "--leave-after", "0.1", *flags]
        # The command prints an event once its snapshot and its line are on the disk.
        with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
            reader = Thread(target=lambda: read.extend(time.time() for _ in watch.stdout))
            reader.start()
            try:
                back = soak(camera, clip, watch.pid, args)
            finally:
                watch.terminate()
                reader.join()
                camera.stop()
        lines = map(json.loads, out.read_text().splitlines())
        lines = [line | {"read": at} for line, at in zip(lines, read, strict=True)]
    if args.restarts:
        print_recovery(lines, back)
    else:
        print_latency(lines, camera.sent)


if __name__ == "__main__":
    main()
