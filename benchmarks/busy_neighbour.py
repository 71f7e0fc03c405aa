"""`fit` and `detect` on a quiet machine, and beside a process that keeps one core busy.

Each job is the real command on generated pictures, in a process of its own. The processes take
turns, so that all meet the same machine. Jobs that use torch run twice: as the commands set
OpenMP up, and with the spin count that GNU's OpenMP has by default.
"""

import argparse
import io
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from statistics import median

from mmrtad.commands.main import main as command
from mmrtad.commands.process import prepare_for_torch

BATCH, PICTURES = 8, 128
BACKENDS = ("openvino", "onnxruntime", "torch")


def report(pictures_per_second: float) -> float:
    """Hand in a turn's figure, and wait for the next turn. Returns when that began."""
    print(pictures_per_second, file=sys.__stdout__, flush=True)
    if not sys.stdin.readline():
        os._exit(0)
    return time.perf_counter()


def serve_fit(data: str, out: str, args: argparse.Namespace) -> None:
    prepare_for_torch()
    from mmrtad.engine.loop import RTADTrainLoop

    run_iter, start, steps = RTADTrainLoop.run_iter, 0.0, 0

    def timed(*arguments: object) -> None:
        nonlocal start, steps
        run_iter(*arguments)
        steps += 1
        if (seconds := time.perf_counter() - start) > args.seconds and (start or steps > 2):
            start, steps = report(BATCH * steps / seconds), 0

    RTADTrainLoop.run_iter = timed
    flags = f"--size {args.size} --batch {BATCH} --epochs 300 --keep 1 --weights none --device cpu"
    command(["fit", "--data", data, "--out", out, *flags.split()])


def serve_detect(data: str, out: str, backend: str) -> None:
    """Each turn is a whole run, with the loading of the model but not of its libraries."""
    start = time.perf_counter()
    for turn in range(1000):
        inputs = f"{data}/train" if turn else f"{data}/val"
        command(["detect", "trap", inputs, "--out", f"{out}/{turn}.json", "--backend", backend])
        start = report(PICTURES / (time.perf_counter() - start))


@contextmanager
def neighbour(is_busy: bool) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-S", "-c", f"while {is_busy}: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def measure(args: argparse.Namespace, folder: str, stack: ExitStack) -> dict:
    workers = {}
    for job in args.jobs:
        for spins in [*args.spins, None] if job in ("fit", "torch") else [None]:
            name = (job if job == "fit" else f"detect, {job}") + (
                f", {spins} spins" if spins else ""
            )
            line = [sys.executable, *sys.argv, "--serve", job, folder, f"{folder}/{job}{spins}"]
            env = os.environ | ({"GOMP_SPINCOUNT": spins} if spins else {})
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            workers[name] = stack.enter_context(subprocess.Popen(line, env=env, **pipes))
    for worker in workers.values():
        worker.stdout.readline()  # it has warmed up
    rates: dict = defaultdict(lambda: ([], []))
    for is_busy in [False] * args.turns + [True] * args.busy_turns:
        with neighbour(is_busy):
            for name, worker in workers.items():
                print(file=worker.stdin, flush=True)
                rates[name][is_busy].append(float(worker.stdout.readline()))
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=["fit", *BACKENDS], default=["fit", *BACKENDS])
    parser.add_argument("--spins", nargs="*", default=["300000"], help="to compare with")
    parser.add_argument("--size", type=int, default=256, help="for fit")
    parser.add_argument("--seconds", type=float, default=1.5, help="of a turn of fit")
    parser.add_argument("--turns", type=int, default=5, help="on the quiet machine")
    parser.add_argument("--busy-turns", type=int, default=2)
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        job, folder, out = args.serve
        logging.disable(logging.INFO)  # no progress bars
        with redirect_stdout(io.StringIO()):
            if job == "fit":
                serve_fit(f"{folder}/data", out, args)
            else:
                serve_detect(f"{folder}/data", out, job)
        return
    from mmrtad.utils.toy_data import draw_data_set

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        draw_data_set(Path(folder, "data"), {"train": PICTURES, "val": 4}, size=320)
        rates = measure(args, folder, stack)
    print(f"{'pictures a second':30} {'quiet (range)':>22} {'busy':>7} {'kept':>5}")
    for name, (quiet, busy) in rates.items():
        spread = f"{median(quiet):.1f} ({min(quiet):.1f} to {max(quiet):.1f})"
        print(f"{name:30} {spread:>22} {median(busy):7.1f} {median(busy) / median(quiet):5.0%}")


if __name__ == "__main__":
    main()
