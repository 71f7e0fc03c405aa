"""`watch` on a real RTSP server, which these tests start on the loopback address."""

import json
import os
import signal
import subprocess
import sys
import time
import traceback
from base64 import b64encode
from contextlib import closing
from threading import Timer

import av
import numpy as np
import pytest
from rtsp_camera import MEDIAMTX, PASSWORD, RATE, USER, RtspCamera, meadow, with_beast, write_clip

import mmrtad
from mmrtad.errors import InputError
from mmrtad.inference.live import connection
from mmrtad.inference.live.connection import Connection, LiveFrame
from mmrtad.inference.live.source import Camera, parse_source

pytestmark = pytest.mark.skipif(not MEDIAMTX, reason="mediamtx is not installed")


def visited(path, size):
    scene = meadow(size)
    return write_clip(path, [scene] * 10 + [with_beast(scene, step / 15) for step in range(15)])


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return visited(tmp_path_factory.mktemp("rtsp") / "clip.mp4", (320, 180))


@pytest.fixture
def camera(tmp_path):
    camera = RtspCamera(tmp_path)
    yield camera
    camera.stop()


@pytest.fixture
def watching(camera):
    """Starts a watch that ends by itself, so that a missing event fails a test and hangs none."""
    timers = []

    def start(url=camera.url, **options):
        events = mmrtad.watch("trap", url, **options)
        timers.append(Timer(90, events.stop))
        timers[-1].start()
        return events

    yield start
    for timer in timers:
        timer.cancel()


def until(events, type, reason=""):
    return next(e for e in events if e.type == type and reason in (e.reason or ""))


def test_it_outlasts_a_late_start_a_restart_at_another_size_and_a_stall(
    camera, watching, clip, tmp_path
):
    with watching(timeout=2, arrive_after=0, leave_after=60) as events:
        assert "refused" in until(events, "disconnected").reason
        camera.start(clip)
        assert until(events, "arrived").size == (320, 180)
        camera.stop()
        assert (next(events).reason, next(events).type) == ("disconnected", "disconnected")
        camera.start(visited(tmp_path / "other.mp4", (512, 384)))
        assert until(events, "connected").size == until(events, "arrived").size == (512, 384)
        camera.server.send_signal(signal.SIGSTOP)
        until(events, "disconnected", "no frame for 2 seconds")
        camera.server.send_signal(signal.SIGCONT)
        until(events, "arrived")


def test_a_wrong_password_is_refused_and_never_shown(camera, watching, clip, capfd):
    camera.start(clip, password="changed")
    av.logging.set_level(av.logging.TRACE)  # as a host program might
    try:
        with (
            av.logging.Capture(local=False) as log,
            pytest.raises(InputError, match="refused the user name or the password") as refusal,
        ):
            list(watching())
    finally:
        av.logging.set_level(None)
    shown = "".join([*traceback.format_exception(refusal.value), str(log), *capfd.readouterr()])
    assert "s3cr" not in shown and b64encode(f"{USER}:{PASSWORD}".encode()).decode() not in shown


def test_a_password_that_stops_working_is_an_outage(camera, watching, clip):
    camera.start(clip)
    with watching() as events:
        until(events, "connected")
        camera.stop()
        camera.start(clip, password="changed")
        until(events, "disconnected", "password")
        events.stop()
        assert [event.type for event in events] == ["stopped"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_command_needs_no_torch_and_ends_well_on_a_signal(camera, clip, tmp_path, ending):
    camera.start(clip)
    script = (
        "import sys; from mmrtad.commands.main import main; main(sys.argv[1:]);"
        "assert not {'torch', 'mmdet', 'cv2'} & set(sys.modules)"
    )
    url, out = f"rtsp://{USER}@{camera.address}/yard", tmp_path / "yard.jsonl"
    line = ["timeout", "--foreground", "90", sys.executable, "-c", script, "watch", "trap", url]
    env = os.environ | {"MMRTAD_PASSWORD": PASSWORD}
    with subprocess.Popen([*line, "--out", out], env=env, stdout=subprocess.PIPE) as watch:
        assert any(b"animal arrived" in said for said in watch.stdout)
        watch.send_signal(ending)
        assert watch.wait() == 0
    *_, left, stopped = map(json.loads, out.read_text().splitlines())
    assert (left["type"], left["reason"], stopped["type"]) == ("left", "stopped", "stopped")
    assert "s3cr" not in out.read_text()


@pytest.mark.parametrize("slow", ["reader", "decoder"])
def test_what_is_too_slow_skips_frames(camera, tmp_path, monkeypatch, slow):
    """Each frame's brightness is its number."""
    images = [np.full((32, 32, 3), 2 * number, "u1") for number in range(125)]
    if slow == "decoder":
        size = connection.upright_size
        monkeypatch.setattr(connection, "upright_size", lambda *a: time.sleep(0.3) or size(*a))
    camera.start(write_clip(tmp_path / "count.mp4", images))
    numbers = []
    with closing(Connection(parse_source(camera.url), 30)) as frames:
        for _ in range(6):
            numbers.append(frames.take(30).picture.to_ndarray(format="rgb24").mean() / 2)
            time.sleep(0.3 if slow == "reader" else 0)
    assert (np.diff(numbers).round() % len(images)).sum() > 0.6 * RATE  # in order, it would be 5


def test_a_webcams_frame_outlasts_its_connection(tmp_path):
    """A pipe of raw frames stands in for the device."""
    os.mkfifo(device := tmp_path / "device")
    options = {"video_size": "320x180", "pixel_format": "rgb24"}
    webcam = Camera("webcam:0", str(device), "rawvideo", options)
    with closing(Connection(webcam, 30)) as frames, device.open("wb", buffering=0) as pipe:
        while (frame := frames.take(0.04)) is None:
            pipe.write(meadow().tobytes())
    assert isinstance(frame, LiveFrame)
    np.testing.assert_array_equal(frame.picture.to_ndarray(), meadow())
