"""Decoding a video with FFmpeg. This runs in a worker process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from mmrtad.inference.video.containers import avi_time, is_cut_short
from mmrtad.inference.video.packets import can_skip, looks_blanked, runs_back, starts_afresh
from mmrtad.inference.video.workers import Frame, VideoError
from mmrtad.structures.tiles import tiled_letterbox
from mmrtad.utils.capture import parse_time, shift_time
from mmrtad.utils.files import atomic_file
from mmrtad.utils.images import MAX_PIXELS

# A playlist named like a video would make FFmpeg open other files, or the network.
_SAFE = {"format_whitelist": "mov,avi,matroska,asf,mpeg,mpegts,flv", "protocol_whitelist": "none"}
# Cameras write tags that are not UTF-8. PyAV 19 takes them unasked, but needs Python 3.11.
_ANY_TAGS: dict = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
_USUAL_RATE = 30.0  # for a file that states none
_MAX_RATE = 120  # a higher one is often the container's clock, not the camera's
_MAY_BE_MISSING = 0.1  # the fraction of the stated length that an edited file may lack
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
            # Or the decoder would paint over what it cannot read.
            stream.codec_context.options = {"err_detect": "explode"}
            yield stream


def frame_rate(stream: Any) -> float:
    """The frames per second. Where they vary, the usual rate if it is above the average."""
    rates = [rate for rate in (stream.average_rate, stream.guessed_rate) if rate]
    likely = [rate for rate in rates if rate <= _MAX_RATE]
    return float(max(likely) if likely else min(rates, default=_USUAL_RATE))


def capture_time(stream: Any) -> str | None:
    """When the camera says that it recorded the video, by its own clock where that is known."""
    tags = stream.container.metadata
    local = tags.get("com.apple.quicktime.creationdate")
    if stream.container.format.name == "avi":
        with open(stream.container.name, "rb") as file:
            local = avi_time(file)
    taken = parse_time(tags.get("creation_time")) or parse_time(tags.get("date"))
    offset = tags.get("com.samsung.android.utc_offset", "")
    return parse_time(local) or (taken and shift_time(taken, offset))


def _decoded_frames(stream: Any, is_unwanted: Callable[[Any], bool]) -> Iterator[Any]:
    """The frames. A file that is cut short is an error, as the animal may be in the rest.

    A packet that `is_unwanted` gives None. It is decoded only once a wanted one depends on it.
    """
    container, count, has_begun = stream.container, 0, False
    held: list[Any] = []
    may_skip = can_skip(stream)
    seconds: dict[int, float] = {}  # how far each stream goes
    for packet in container.demux():
        if (tick := packet.dts if packet.pts is None else packet.pts) is not None:
            end = float((tick + (packet.duration or 0)) * packet.time_base)
            seconds[packet.stream.index] = max(end, seconds.get(packet.stream.index, end))
        if packet.stream is not stream:
            continue
        if packet.is_corrupt and container.format.name != "mpegts":  # there, routine
            raise VideoError(f"the video is truncated or damaged after {count} frames")
        # A joined clip is numbered on from the frame before it, so that one is needed.
        is_joint = bool(held) and runs_back(held[-1], packet)
        if held and not is_joint and starts_afresh(packet):
            count += len(held)
            held.clear()
        held.append(packet)
        if may_skip and not is_joint and is_unwanted(packet) and not looks_blanked(packet):
            yield None
            continue
        for own in held:
            try:
                frames = own.decode()
            except av.FFmpegError as error:
                if has_begun or own.is_keyframe:
                    raise VideoError(
                        f"the video is truncated or damaged after {count} frames"
                    ) from error
                continue  # a recording may begin between two key frames
            has_begun |= own.is_keyframe
            count += len(frames)
            yield from frames
        held.clear()
    if not count:
        raise VideoError("the video has no frames")
    with open(container.name, "rb") as file:
        if is_cut_short(file, container.format.name) or _ends_early(stream, count, seconds):
            raise VideoError(f"the video is truncated after {count} frames")


def _ends_early(stream: Any, count: int, seconds: dict[int, float]) -> bool:
    """Whether the file states a much longer time than it has packets for."""
    container, rate = stream.container, float(stream.average_rate or frame_rate(stream))
    stated, reached = stream.frames / rate, seconds.get(stream.index, 0)
    if container.format.name.startswith("mov") and stream.duration:  # it may be trimmed
        stated = min(stated, stream.duration * stream.time_base)
    elif not stated and container.duration:  # that of its longest stream
        stated, reached = container.duration / av.time_base, max(seconds.values(), default=0)
    # Cameras repeat a frame by leaving it out, so the count alone would not do.
    return max(reached, count / rate) + 1 / rate < (1 - _MAY_BE_MISSING) * stated


def numbered_frames(stream: Any, due: Callable[[], int] = lambda: 0) -> Iterator[tuple[int, Any]]:
    """Each frame with its time multiplied by `frame_rate`, which is how review tools seek.

    So a dropped frame leaves a gap, and frames that come very fast may share a number.

    Args:
        due: Gives the number of the next frame that is wanted. Earlier ones may come as None.
    """
    rate, number, origin = frame_rate(stream), -1, None
    # AVI stores no times for showing frames, and FFmpeg guesses wrong if they are reordered.
    is_avi = stream.container.format.name == "avi"

    def is_unwanted(packet: Any) -> bool:
        if origin is None or packet.pts is None:
            return False
        return number < round(float(packet.pts * stream.time_base) * rate - origin) < due()

    for frame in _decoded_frames(stream, is_unwanted):
        if frame is None:
            yield number, None
            continue
        tick = frame.dts if is_avi and stream.codec_context.has_b_frames else frame.pts
        if tick is None:
            number += 1
        else:
            place = float(tick * stream.time_base) * rate
            if origin is None or place - origin < number - rate:  # joined clips each start anew
                origin = place - (number + 1)
            number = max(number, round(place - origin))
        yield number, frame


def _turns(frame: Any) -> tuple[bool, bool, bool]:
    """Whether a player swaps the axes, then flips left to right, and then top to bottom."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, False, False
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)


def upright_size(frame: Any, stream: Any) -> tuple[int, int]:
    """A frame's width and height as a player shows it, with square pixels."""
    width = max(1, round(frame.width * (stream.sample_aspect_ratio or 1)))
    if width * frame.height > MAX_PIXELS:
        raise VideoError(f"more than {MAX_PIXELS:,} pixels")
    return (frame.height, width) if _turns(frame)[0] else (width, frame.height)


def upright_image(frame: Any, size: tuple[int, int]) -> Image.Image:
    """A frame as an upright RGB image of this size, whatever its pixel format."""
    swaps_axes, flips_x, flips_y = _turns(frame)
    width, height = size[::-1] if swaps_axes else size
    rgb = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="BILINEAR")
    if swaps_axes:
        rgb = rgb.swapaxes(0, 1)
    return Image.fromarray(rgb[:: -1 if flips_y else 1, :: -1 if flips_x else 1])


def sampled_frames(
    path: str, size: int, step: int | None, tile: int | None = None
) -> Iterator[Frame | None]:
    """The first frame in each `step` numbers, or in each second."""
    with open_video(path) as stream:
        rate, taken, due = frame_rate(stream), capture_time(stream), 0
        step = step or max(1, round(rate))
        frames = numbered_frames(stream, lambda: due)
        for count, (number, frame) in enumerate(frames):
            if number >= due:
                due = (number // step + 1) * step
                letterbox = tiled_letterbox(upright_size(frame, stream), size, tile)
                pixels = letterbox.apply(upright_image(frame, letterbox.scaled))
                yield Frame(number, pixels, letterbox, rate, taken)
            elif count % _SIGN_OF_LIFE == 0:
                yield None


@contextmanager
def video_writer(
    path: Path | None, size: tuple[int, int], rate: Fraction, taken: str | None
) -> Iterator[Callable[[Image.Image, int], None] | None]:
    """A function that adds a numbered frame to an H.264 file, which appears only once whole."""
    if path is None:
        yield None
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file, av.open(file, "w", format="mp4") as container:
        if taken is not None:  # without the Z, FFmpeg would shift it by this computer's zone
            container.metadata["creation_time"] = taken.replace(" ", "T") + "Z"
        stream: Any = container.add_stream("h264", rate, {"preset": "veryfast"})
        encoder = stream.codec_context
        (encoder.width, encoder.height), encoder.pix_fmt = size, "yuv420p"

        def write(image: Image.Image, number: int) -> None:
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = number, 1 / rate
            container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode())
