"""Video work in processes of its own, so that a crash or a stall costs only that file."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue
from threading import Timer
from typing import Any, NamedTuple

import numpy as np

from mmrtad.structures.letterbox import Letterbox

_SUFFIXES = (
    ".mp4",
    ".m4v",
    ".mov",
    ".3gp",
    ".avi",
    ".mkv",
    ".webm",
    ".wmv",
    ".asf",
    ".mpg",
    ".mpeg",
    ".mts",
    ".m2ts",
    ".flv",
)
STALL_SECONDS = 60.0


class VideoError(Exception):
    """Why a video could not be read or written."""


class Frame(NamedTuple):
    """One frame of a video, ready for the network."""

    number: int
    pixels: np.ndarray
    letterbox: Letterbox
    rate: float  # the video's frames per second
    taken: str | None


def is_video(name: str) -> bool:
    """Whether a file's name is that of a video."""
    return name.lower().endswith(_SUFFIXES)


def _sampled_frames(*arguments: Any) -> Iterator[Frame | None]:
    from mmrtad.inference.video.frames import sampled_frames  # only the workers load FFmpeg

    return sampled_frames(*arguments)


class VideoWorkers:
    """Up to `count` processes, started when first needed and used again for later files."""

    def __init__(self, count: int) -> None:
        self._idle: LifoQueue[subprocess.Popen | None] = LifoQueue()
        self._started: set[subprocess.Popen] = set()
        self._is_closed = False
        for _ in range(count):
            self._idle.put(None)

    def frames(
        self, path: str, size: int, step: int | None, tile: int | None = None
    ) -> Iterator[Frame]:
        """Every `step`th frame of a video, or one for each second, in its `tiled_letterbox`."""
        return self.run(_sampled_frames, path, size, step, tile)

    def run(self, work: Callable[..., Iterator], *arguments: Any) -> Iterator:
        """What `work` yields in a worker. It may yield None, only to show that it is alive."""
        worker = self._idle.get()
        try:
            worker = worker or self._start()
            assert worker.stdin is not None
            with suppress(OSError):  # a dead worker shows in the reading
                worker.stdin.write(pickle.dumps((work, arguments)))
                worker.stdin.flush()
            while (message := _receive(worker)) is not StopIteration:
                if isinstance(message, Exception):
                    raise message
                if message is not None:
                    yield message
        except BaseException:
            if worker is not None:
                self._stop(worker)
            worker = None
            raise
        finally:
            self._idle.put(worker)

    def _start(self) -> subprocess.Popen:
        if self._is_closed:
            raise VideoError("interrupted")
        # Not multiprocessing, which would run the caller's script again. The path is this
        # process's, so that no module is taken from the current folder.
        paths = [*filter(None, sys.path), str(Path(__file__).parents[3])]
        script = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
        worker = subprocess.Popen(
            [sys.executable, "-c", script, *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._started.add(worker)
        return worker

    def _stop(self, worker: subprocess.Popen) -> None:
        self._started.discard(worker)
        with suppress(OSError), worker:  # closes the pipes, and waits
            worker.kill()

    def close(self) -> None:
        """Stop all workers."""
        self._is_closed = True
        for worker in list(self._started):
            self._stop(worker)


def _receive(worker: Any) -> Any:
    watchdog = Timer(STALL_SECONDS, worker.kill)
    watchdog.start()
    try:
        return pickle.load(worker.stdout)
    except (EOFError, ValueError, pickle.UnpicklingError) as error:
        raise VideoError("the video decoder crashed or stalled") from error
    finally:
        watchdog.cancel()


def serve() -> None:
    """Do the parent's work, until it closes the pipes or dies."""

    def send(message: object) -> None:
        pickle.dump(message, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()

    while True:
        work, arguments = pickle.load(sys.stdin.buffer)
        try:
            for message in work(*arguments):
                send(message)
            send(StopIteration)
        except ImportError as error:  # the installation's fault, not this file's
            send(error)
        except Exception as error:
            send(VideoError(getattr(error, "strerror", None) or str(error)))
