"""The newest frame of a camera, through outages; or of a file, as if it were being played.

A feed yields None a few times a second while it waits, so that its reader can stop.
"""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import TypeAlias

from mmrtad.errors import InputError
from mmrtad.inference.live.connection import Connection, LiveFrame, Outage
from mmrtad.inference.live.source import Camera
from mmrtad.inference.video.frames import frame_rate, numbered_frames, open_video, upright_size
from mmrtad.inference.video.workers import VideoError

Feed: TypeAlias = Generator[LiveFrame | Outage | None, None, None]

_TICK = 0.1
_FIRST_RETRY, _SLOWEST_RETRY = 0.25, 4.0  # seconds
_LOGIN_RETRY = 60.0  # cameras lock a user out after a few quick failures
_MAX_SKIPPING = 0.2  # seconds of decoding a file without a look, if that cannot keep up


def camera_feed(camera: Camera, timeout: float, interval: float) -> Feed:
    """A camera's frames, at least `interval` seconds apart, and each failure to get them.

    Raises:
        InputError: It has never worked, and waiting will not mend that.
    """
    has_worked, retry = False, _FIRST_RETRY
    while True:
        with closing(Connection(camera, timeout + 1)) as connection:
            while isinstance(taken := (yield from _take(connection, timeout)), LiveFrame):
                has_worked, retry, due = True, _FIRST_RETRY, time.monotonic() + interval
                yield taken
                yield from _wait_until(due)
        if not has_worked and (taken.is_login_refused or camera.is_webcam):
            raise InputError(f"{camera.name} cannot be watched: {taken.reason}.")
        yield taken
        yield from _wait_until(
            time.monotonic() + (_LOGIN_RETRY if taken.is_login_refused else retry)
        )
        retry = min(2 * retry, _SLOWEST_RETRY)


def _take(connection: Connection, timeout: float) -> Generator[None, None, LiveFrame | Outage]:
    # Counted in ticks, so that a pause of this process is not held against the camera.
    for _ in range(round(timeout / _TICK)):
        if (taken := connection.take(_TICK)) is not None:
            return taken
        yield None
    return Outage(f"no frame for {timeout:g} seconds")


def _wait_until(due: float) -> Iterator[None]:
    while (rest := due - time.monotonic()) > 0:
        time.sleep(min(rest, _TICK))
        yield None


def file_feed(path: Path, interval: float) -> Feed:
    """A video's frames, each at its own time. Those whose time has passed are left out."""
    try:
        with open_video(str(path)) as stream:
            rate, start, looked, due = frame_rate(stream), None, 0.0, 0.0
            for number, picture in numbered_frames(stream):
                position, now = number / rate, time.monotonic()
                is_past = start is not None and now - start > position + 1 / rate
                if position < due or (is_past and now - looked < _MAX_SKIPPING):
                    yield None
                    continue
                if start is not None:
                    yield from _wait_until(start + position)
                size = upright_size(picture, stream)
                yield LiveFrame(picture, size, position, datetime.now().astimezone())
                looked, due = time.monotonic(), position + interval - 0.5 / rate
                start = start or looked  # only now: the first frame waits for the model to compile
    except VideoError as error:
        raise InputError(f"{path} cannot be watched: {error}.") from error
