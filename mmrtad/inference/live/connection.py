"""One connection to a camera, which always has its newest frame ready."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime
from threading import Condition, Thread
from typing import Any, NamedTuple

import av
import av.logging

from mmrtad.inference.live.source import Camera
from mmrtad.inference.video.frames import upright_size
from mmrtad.inference.video.workers import VideoError

_MAX_BACKLOG_SECONDS = 0.5  # a decoder that is further behind skips to the next key frame
_MAX_BACKLOG_PACKETS = 1000  # for a stream that sends no more of those
_CLOSING_SECONDS = 0.5


class LiveFrame(NamedTuple):
    """A decoded frame, and when it came.

    Attributes:
        size: Its width and height as a player shows it.
        clock: Seconds that never run backwards. In a file, its place there.
    """

    picture: av.VideoFrame
    size: tuple[int, int]
    clock: float
    time: datetime


class Outage(NamedTuple):
    """Why a camera gives no frames."""

    reason: str
    is_login_refused: bool = False


class _Received(NamedTuple):
    packet: av.Packet
    clock: float
    time: datetime


class Connection:
    """Receives on one thread and decodes on another, so that neither waits for the model.

    Args:
        timeout: The seconds after which a thread that gets no answer gives up.
    """

    def __init__(self, camera: Camera, timeout: float) -> None:
        self._camera, self._timeout = camera, timeout
        self._changed = Condition()
        self._backlog: deque[_Received] = deque(maxlen=_MAX_BACKLOG_PACKETS)
        self._newest: LiveFrame | None = None
        self._ending: Outage | Exception | None = None
        self._receiver = Thread(target=self._guarded, args=[self._receive], daemon=True)
        self._receiver.start()

    def take(self, seconds: float) -> LiveFrame | Outage | None:
        """The newest frame that is not yet taken, or why none will come. Waits up to `seconds`."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._ending, seconds)
            taken, self._newest = self._newest or self._ending, None
        if isinstance(taken, Exception):
            raise taken
        return taken

    def close(self) -> None:
        """Hang up. A thread that a silent camera holds ends later, at its timeout."""
        self._end(Outage("closed"))
        self._receiver.join(_CLOSING_SECONDS)

    def _end(self, ending: Outage | Exception) -> None:
        with self._changed:
            self._ending = self._ending or ending
            self._changed.notify_all()

    def _guarded(self, work: Callable[..., Iterator[None]], *arguments: Any) -> None:
        """Run a thread's steps. FFmpeg's errors and its log hold the URL, so neither gets out."""
        try:
            with av.logging.Capture() as log:
                for _ in work(*arguments):
                    log.clear()
        except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
            self._end(Outage("it refused the user name or the password", is_login_refused=True))
        except av.FFmpegError as error:
            self._end(Outage(str(error.strerror)))
        except VideoError as error:
            self._end(Outage(str(error)))
        except Exception as error:
            self._end(error)

    def _receive(self) -> Iterator[None]:
        camera = self._camera
        with av.open(
            camera.url, format=camera.format, options=dict(camera.options), timeout=self._timeout
        ) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise VideoError("no video stream that can be decoded")
            stream = container.streams.video[0]
            decoder = Thread(target=self._guarded, args=[self._decode, stream], daemon=True)
            decoder.start()
            try:
                for packet in container.demux(stream):
                    if self._ending:
                        break
                    if packet.size:
                        self._queue(_copied(packet) if camera.is_webcam else packet)
                    yield
            finally:  # the decoder must not outlive its stream
                self._end(Outage("the stream broke off"))
                decoder.join()

    def _queue(self, packet: av.Packet) -> None:
        now = time.monotonic()
        with self._changed:
            is_behind = self._backlog and now - self._backlog[0].clock > _MAX_BACKLOG_SECONDS
            if is_behind and packet.is_keyframe:
                self._backlog.clear()
            self._backlog.append(_Received(packet, now, datetime.now().astimezone()))
            self._changed.notify_all()

    def _decode(self, stream: Any) -> Iterator[None]:
        is_whole = False  # without their key frame, the others are smears on grey
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._ending)
                if self._ending:
                    return
                packet, clock, arrival = self._backlog.popleft()
            is_whole |= packet.is_keyframe
            try:
                pictures = stream.codec_context.decode(packet) if is_whole else []
            except av.InvalidDataError:
                pictures, is_whole = [], False
            for picture in pictures:
                is_whole &= not picture.is_corrupt
                if is_whole:
                    frame = LiveFrame(picture, upright_size(picture, stream), clock, arrival)
                    with self._changed:
                        self._newest = frame
                        self._changed.notify_all()
            yield


def _copied(packet: av.Packet) -> av.Packet:
    """A webcam's packets lie in its driver's memory, and a frame may be kept for longer."""
    copy = av.Packet(packet.size)
    copy.update(bytes(packet))
    copy.is_keyframe = True  # its frames are raw or JPEG, and a driver may not say so
    return copy
