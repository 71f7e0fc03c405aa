"""Small videos, and `detect` on them, for the tests."""

import json

import av
import numpy as np
from helpers import command
from PIL import Image


def write_video(path, images, codec="h264", pixel_format="yuv420p", container=None, **options):
    with av.open(str(path), "w", container, options) as video:
        stream = video.add_stream(codec, 10)
        encoder = stream.codec_context
        (encoder.height, encoder.width), encoder.pix_fmt = images[0].shape[:2], pixel_format
        for image in images:
            video.mux(stream.encode(av.VideoFrame.from_image(Image.fromarray(image))))
        video.mux(stream.encode())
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
