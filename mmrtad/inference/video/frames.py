"""Decoding a video with FFmpeg. This runs in a worker process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

from mmrtad.inference.video.workers import Frame, VideoError
from mmrtad.structures.letterbox import Letterbox
from mmrtad.utils.files import atomic_file
from mmrtad.utils.images import MAX_PIXELS

# A playlist named like a video would make FFmpeg open other files, or the network.
_SAFE = {"format_whitelist": "mov,avi,matroska,asf,mpeg,mpegts,flv", "protocol_whitelist": "none"}
# Cameras write tags that are not UTF-8. PyAV 19 takes them unasked, but needs Python 3.11.
_ANY_TAGS: dict = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
_USUAL_RATE = 30.0  # for a file that states none
_MAY_BE_MISSING = 0.1  # the fraction of the stated frames that an edited file may lack
_SIGN_OF_LIFE = 30  # frames


@contextmanager
def open_video(path: str) -> Iterator[Any]:
    """The file's first video stream."""
    with open(path, "rb") as file:
        try:
            container = av.open(file, "r", options=_SAFE, **_ANY_TAGS)
        except (av.FFmpegError, OSError) as error:
            raise VideoError("not a video, or a damaged one") from error
        with container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise VideoError("no video stream that can be decoded")
            stream = container.streams.video[0]
            if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
                raise VideoError(f"more than {MAX_PIXELS:,} pixels")
            yield stream


def frame_rate(stream: Any) -> float:
    """The video's frames per second."""
    return float(stream.average_rate or stream.guessed_rate or _USUAL_RATE)


def decoded_frames(stream: Any) -> Iterator[Any]:
    """Every frame. A file that is cut short is an error, as the animal may be in the rest."""
    count, seconds = 0, 0.0
    for packet in stream.container.demux(stream):
        if packet.is_corrupt and stream.container.format.name != "mpegts":  # there, routine
            raise VideoError(f"the video is truncated or damaged after {count} frames")
        for frame in packet.decode():
            count, seconds = count + 1, max(seconds, frame.time or 0)
            yield frame
    if not count:
        raise VideoError("the video has no frames")
    # Cameras repeat a frame by leaving it out, so the time reached counts too.
    reached = max(count, seconds * frame_rate(stream) + 1)
    stated = stream.frames
    if stream.container.format.name.startswith("mov") and stream.duration:  # it may be trimmed
        stated = min(stated, stream.duration * stream.time_base * frame_rate(stream))
    elif len(stream.container.streams) == 1 and not stated and stream.container.duration:
        stated = stream.container.duration / av.time_base * frame_rate(stream)
    if reached + 1 < (1 - _MAY_BE_MISSING) * stated:
        raise VideoError(f"the video is truncated: {count} of {round(stated)} frames")


def upright_size(frame: Any) -> tuple[int, int]:
    """A frame's width and height as a player shows it."""
    return (frame.height, frame.width) if frame.rotation % 180 else (frame.width, frame.height)


def upright_image(frame: Any, size: tuple[int, int]) -> Image.Image:
    """A frame as an upright RGB image of this size, whatever its pixel format."""
    width, height = size[::-1] if frame.rotation % 180 else size
    rgb = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="BILINEAR")
    return Image.fromarray(rgb).rotate(frame.rotation, expand=True)


def sampled_frames(path: str, size: int, step: int | None) -> Iterator[Frame | None]:
    """Every `step`th frame, or about one for each second."""
    with open_video(path) as stream:
        rate = frame_rate(stream)
        step = step or max(1, round(rate))
        taken = stream.container.metadata.get("creation_time", "")[:19].replace("T", " ")
        for number, frame in enumerate(decoded_frames(stream)):
            if number % step == 0:
                letterbox = Letterbox(upright_size(frame), size)
                pixels = letterbox.apply(upright_image(frame, letterbox.scaled))
                yield Frame(number, pixels, letterbox, rate, taken or None)
            elif number % _SIGN_OF_LIFE == 0:
                yield None


@contextmanager
def video_writer(
    path: Path | None, size: tuple[int, int], rate: Fraction
) -> Iterator[Callable[[Image.Image], None] | None]:
    """A function that adds a frame to an H.264 file, which appears only when it is whole."""
    if path is None:
        yield None
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file, av.open(file, "w", format="mp4") as container:
        stream: Any = container.add_stream("h264", rate, {"preset": "veryfast"})
        encoder = stream.codec_context
        (encoder.width, encoder.height), encoder.pix_fmt = size, "yuv420p"
        yield lambda image: container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
