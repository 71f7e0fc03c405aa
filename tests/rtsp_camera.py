"""A camera for the tests and the benchmark: a made-up clip, streamed by MediaMTX on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from fractions import Fraction
from itertools import count
from threading import Event, Thread

import av
import numpy as np
from PIL import Image, ImageDraw

MEDIAMTX = shutil.which(os.getenv("MMRTAD_MEDIAMTX", "mediamtx"))
USER, PASSWORD = "keeper", "s3cr#t+w@rd"
RATE = 25


def meadow(size=(320, 180), seed=0):
    """An (H, W, 3) scene with enough texture to be told from another."""
    random = np.random.default_rng(seed)
    layers = [random.normal(size=(rows, rows * 16 // 9)).astype("f4") for rows in (9, 36, 90)]
    grey = sum(
        np.asarray(Image.fromarray(x).resize(size, Image.Resampling.BICUBIC)) for x in layers
    )
    return (grey[..., None] * 9 + (120, 135, 100)).clip(0, 255).astype("u1")


def animal_box(size, place):
    """Where `with_beast` draws, for a place from 0 to 1 along its path."""
    return np.array([0.1 + 0.6 * place, 0.45, 0.3 + 0.6 * place, 0.78]) * [*size, *size]


def with_beast(scene, place):
    """A dark, four-legged shape, which `trap` takes for an animal."""
    image = Image.fromarray(scene)
    x1, y1, x2, y2 = animal_box(image.size, place)
    at = lambda *fractions: (np.multiply(fractions, [x2 - x1, y2 - y1] * 2) + [x1, y1] * 2).tolist()
    pen = ImageDraw.Draw(image)
    pen.ellipse(at(0, 0.15, 0.85, 0.7), (60, 42, 30))
    pen.ellipse(at(0.72, 0, 1, 0.35), (55, 38, 28))
    for leg in (0.08, 0.22, 0.55, 0.68):
        pen.rectangle(at(leg, 0.5, leg + 0.07, 1), (50, 36, 26))
    return np.asarray(image)


def write_clip(path, images, key_interval=5, **options):
    """H.264 without B-frames, as cameras send it."""
    options = {
        "preset": "veryfast",
        "g": str(key_interval),
        "bf": "0",
        "sc_threshold": "0",
    } | options
    with av.open(str(path), "w") as video:
        stream = video.add_stream("h264", RATE, options)
        for number, image in enumerate(images):
            if not number:
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        video.mux(stream.encode())
    return path


class RtspCamera:
    """Streams a clip in a loop, packet for packet. `sent` has the time of each frame's sending."""

    def __init__(self, folder):
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            self.port = listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"rtsp://{USER}:s3cr%23t%2Bw%40rd@{self.address}/yard"
        self.config, self.server, self.sent = folder / "mediamtx.yml", None, []

    def start(self, clip, password=PASSWORD):
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": USER, "pass": password, "permissions": [{"action": "read"}]},
        ]
        config = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
            "rtspAddress": self.address,
            "rtspTransports": ["tcp"],
            "authInternalUsers": users,
            "logLevel": "error",
            "paths": {"yard": {}},
        }
        self.config.write_text(json.dumps(config))
        self.server = subprocess.Popen([MEDIAMTX, self.config], cwd=self.config.parent)
        while self.server.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                break
            time.sleep(0.02)
        self._stopping, publishing = Event(), Event()
        self._sender = Thread(target=self._send, args=[clip, publishing], daemon=True)
        self._sender.start()
        assert publishing.wait(30)

    def _send(self, clip, publishing):
        url, options = f"rtsp://{self.address}/yard", {"rtsp_transport": "tcp"}
        with (
            suppress(av.FFmpegError),
            av.open(clip) as video,
            av.open(url, "w", "rtsp", options) as out,
        ):
            stream = out.add_stream_from_template(video.streams.video[0])
            packets = [(bytes(p), p.is_keyframe) for p in video.demux(video=0) if p.size]
            out.start_encoding()
            publishing.set()
            self.sent, due = [], time.monotonic()
            for number in count():
                if self._stopping.wait(max(0, due - time.monotonic())):
                    return
                due = max(due + 1 / RATE, time.monotonic())
                data, is_keyframe = packets[number % len(packets)]
                packet = av.Packet(data)
                packet.stream, packet.is_keyframe = stream, is_keyframe
                packet.time_base = Fraction(1, RATE)
                packet.pts = packet.dts = number
                self.sent.append(time.time())
                out.mux(packet)

    @property
    def is_sending(self):
        return self._sender.is_alive()

    def stop(self):
        """Pull the plug."""
        if self.server:
            self.server.kill()
            self.server.wait()
            self._stopping.set()
            self._sender.join()
