"""Small videos, and `detect` on them, for the tests."""

import csv
import json
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import command
from PIL import Image


def write_video(
    path,
    images,
    codec="h264",
    pixel_format="yuv420p",
    ticks=None,
    sound=None,
    aspect=1,
    x264="",
    **options,
):
    """At 10 frames a second. `ticks` are the frames' times, and `sound` is an audio codec."""
    with av.open(str(path), "w", options=options) as video:
        stream = video.add_stream(codec, 25 if codec == "mpeg2video" else 10)
        stream.codec_context.options = {"x264-params": x264} if x264 else {}
        encoder = stream.codec_context
        (encoder.height, encoder.width), encoder.pix_fmt = images[0].shape[:2], pixel_format
        encoder.sample_aspect_ratio = Fraction(aspect)
        audio = sound and video.add_stream(sound, 48000, layout="mono", bit_rate=64000)
        for tick, image in zip(ticks or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_image(Image.fromarray(image))
            frame.pts, frame.time_base = tick, Fraction(1, 10)
            video.mux(stream.encode(frame))
            if audio:
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 4800), "i2"), layout="mono")
                silence.sample_rate, silence.pts = 48000, tick * 4800
                video.mux(audio.encode(silence))
        for each in filter(None, (stream, audio)):
            video.mux(each.encode())
    return path


def noise(count, height=48, width=64):
    return list(np.random.randint(256, size=(count, height, width, 3), dtype="u1"))


def detect(model, folder, out, *flags):
    """The entries of the result, by file."""
    command("detect", model, folder, "--out", out, *flags)
    return entries(out)


def entries(out):
    images = json.loads(out.read_text())["images"]
    by_file = {entry.pop("file"): entry for entry in images}
    assert len(by_file) == len(images)
    return by_file


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def snapshot(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def refused(capsys, message, *arguments, status=2):
    """Runs `detect`, and returns what it printed before it stopped."""
    with pytest.raises(SystemExit) as stopped:
        command("detect", *arguments)
    printed = capsys.readouterr()
    assert stopped.value.code == status and message in printed.err
    return printed.out


def paint(folder, suffix=".bmp", **colours):
    """An image of each colour, under its name."""
    folder.mkdir(exist_ok=True)
    for name, colour in colours.items():
        Image.new("RGB", (64, 48), colour).save(folder / f"{name}{suffix}")
    return folder
