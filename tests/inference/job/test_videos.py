"""A video is read whole or fails, and its frames are where and as a player shows them."""

import struct

import av
import numpy as np
import pytest
from media_files import noise, write_video

from mmrtad.inference.video.frames import numbered_frames, open_video, sampled_frames
from mmrtad.inference.video.workers import VideoError


def frames_of(path, step=None, size=64):
    return [frame for frame in sampled_frames(str(path), size, step) if frame is not None]


@pytest.mark.parametrize(
    ("name", "codec", "sound"),
    [
        ("v.mkv", "h264", "aac"),
        ("v.webm", "libvpx", "libopus"),
        ("v.wmv", "wmv2", "wmav2"),
        ("v.mts", "h264", "ac3"),
        ("v.m2ts", "h264", None),
        ("v.mpg", "mpeg2video", "mp2"),
        ("v.mpg", "mpeg2video", None),
        ("v.flv", "flv", "aac"),
        ("v.avi", "mpeg4", "pcm_s16le"),
    ],
)
def test_whole_video_passes_and_a_cut_one_fails(tmp_path, name, codec, sound):
    path = write_video(tmp_path / name, noise(40), codec, sound=sound)
    assert len(frames_of(path)) == 4
    whole = path.read_bytes()
    for fraction in (0.31, 0.52, 0.77):
        path.write_bytes(whole[: int(len(whole) * fraction) | 1])
        with pytest.raises(VideoError, match="truncated"):
            frames_of(path)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("v.mp4", "h264", "yuv420p"), ("v.avi", "mpeg4", "yuv420p"), ("v.avi", "mjpeg", "yuvj420p")],
)
@pytest.mark.parametrize("damaged", [10, 14])  # a frame that is looked at, and one that is not
def test_video_damaged_in_the_middle_fails(tmp_path, name, codec, pixel_format, damaged):
    path = write_video(tmp_path / name, noise(20, 96, 128), codec, pixel_format)
    with av.open(path) as video:
        packet = list(video.demux())[damaged]
        start, count = packet.pos + packet.size // 3, packet.size // 2
    whole = path.read_bytes()
    path.write_bytes(whole[:start] + bytes(count) + whole[start + count :])
    with pytest.raises(VideoError, match="damaged"):
        frames_of(path)


@pytest.mark.parametrize(
    ("name", "codec"), [("v.avi", "mpeg4"), ("v.mp4", "h264"), ("v.mkv", "h264")]
)
def test_frames_are_sampled_and_numbered_by_their_time(tmp_path, name, codec):
    ticks = [*range(0, 20), *range(20, 40, 5), 43, 44, 50]
    images = [np.full((48, 64, 3), 4 * tick, "u1") for tick in ticks]
    frames = frames_of(write_video(tmp_path / name, images, codec, ticks=ticks))
    seconds = [frame.number / frame.rate for frame in frames]
    assert seconds == pytest.approx([0, 1, 2, 3, 4.3, 5], abs=0.06)
    assert [frame.pixels[0, 0, 0] / 40 for frame in frames] == pytest.approx(seconds, abs=0.1)


@pytest.mark.parametrize(
    ("name", "x264", "most_decoded"),
    [
        ("v.avi", None, 1),
        ("v.mp4", "keyint=10:bframes=0", 1),
        ("v.mkv", "keyint=8:bframes=3:b-adapt=0", 8),
        ("v.mp4", "keyint=8:bframes=3:b-adapt=0:open-gop=1", 45),
        ("v.mp4", "keyint=8:bframes=0:intra-refresh=1", 45),
    ],
)
def test_only_needed_frames_are_decoded_and_they_are_unchanged(tmp_path, name, x264, most_decoded):
    texture = noise(1, 48, 120)[0]
    images = [texture[:, shift : shift + 64].copy() for shift in range(45)]
    codec = ("h264", "yuv420p") if x264 else ("mjpeg", "yuvj420p")
    path = write_video(tmp_path / name, images, *codec, x264=x264 and f"{x264}:scenecut=0")
    with av.open(path) as video:
        every = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    for step in (3, 10, 17):
        frames = frames_of(path, step)
        assert [frame.number for frame in frames] == list(range(0, 45, step))
        assert all(np.array_equal(frame.pixels[:48], every[frame.number]) for frame in frames)
    with open_video(str(path)) as stream:
        decoded = [frame for _, frame in numbered_frames(stream, lambda: 99) if frame is not None]
    assert len(decoded) <= most_decoded


def test_matroska_that_lacks_only_its_last_frames_fails(tmp_path):
    path = write_video(tmp_path / "v.mkv", noise(40), sound="aac")
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(VideoError, match="truncated"):
        frames_of(path)


def test_reordered_frames_in_an_avi_keep_their_numbers(tmp_path):
    images = [np.full((48, 64, 3), tick, "u1") for tick in range(20)]
    frames = frames_of(write_video(tmp_path / "v.avi", images), step=1)
    assert [frame.number for frame in frames] == list(range(20))


def test_pixels_that_are_not_square(tmp_path):
    (frame,) = frames_of(write_video(tmp_path / "v.mp4", noise(2, 48, 48), aspect="4/3"))
    assert frame.letterbox.original == (64, 48)


@pytest.mark.parametrize(
    ("matrix", "stored"),
    [
        ((0, 1, -1, 0), np.rot90),
        ((0, -1, 1, 0), lambda image: np.rot90(image, -1)),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
    ],
)
def test_turned_or_mirrored_video_is_as_a_player_shows_it(tmp_path, matrix, stored):
    scene = np.zeros((32, 64, 3), "u1")
    scene[:16, :16] = 255
    path = write_video(tmp_path / "v.mp4", [stored(scene).copy()] * 2)
    content, (a, b, c, d) = bytearray(path.read_bytes()), (n << 16 for n in matrix)
    start = content.index(b"tkhd") + 44
    content[start : start + 20] = struct.pack(">5i", a, b, 0, c, d)
    path.write_bytes(content)
    (frame,) = frames_of(path)
    assert np.abs(frame.pixels.astype(int) - scene).mean() < 3


def test_real_clips(real_data):
    for path in (real_data / "samples/clips").iterdir():
        frames = frames_of(path)
        with av.open(path) as video:
            times = [frame.time for frame in video.decode(video=0)]
        seconds = [frame.number / frame.rate + times[0] for frame in frames]
        assert seconds == pytest.approx(times) and frames[0].taken is None, path.name
    (phone,) = (real_data / "samples/stations").rglob("*.mp4")
    assert frames_of(phone)[0].taken == "2025-11-12 10:03:13"
