import io
import re
import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import python
from PIL import Image

from mmrtad.utils.files import write_image
from mmrtad.utils.images import READ_ERRORS, inspect_image, read_image, read_scaled

RANDOM = np.random.default_rng(0)
SCENE = Image.fromarray(RANDOM.integers(256, size=(60, 80, 3), dtype="u1")).resize((403, 301))


def encoded(image=SCENE, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def saved(tmp_path, content):
    (tmp_path / "a.jpg").write_bytes(content)
    return str(tmp_path / "a.jpg")


def overwritten(content, patch):
    middle = len(content) // 2
    return content[:middle] + patch + content[middle + len(patch) :]


DAMAGE = {
    "cut and closed": lambda c: c[: len(c) // 2] + b"\xff\xd9",
    "zeros": lambda c: overwritten(c, bytes(4096)),
    "zeros to the end": lambda c: c[: len(c) // 2] + bytes(20 * len(c)) + b"\xff\xd9",
    "erased flash": lambda c: overwritten(c, b"\xff" * 4096),
    "random bytes": lambda c: overwritten(c, np.random.default_rng(1).bytes(4096)),
    "lost cluster": lambda c: c[: len(c) // 2] + c[len(c) // 2 + 4096 :],
    "repeated cluster": lambda c: c[: len(c) // 2] + c[len(c) // 2 - 4096 :],
}
QUIRKS = {
    "none": lambda c: c,
    "bytes in the header": lambda c: c.replace(b"\xff\xdb", b"\0\1\2\xff\xdb", 1),
    "bytes before the end": lambda c: c[:-2] + b"stray bytes of a camera" + c[-2:],
    "padding before the end": lambda c: c[:-2] + bytes(1000) + c[-2:],
    "bytes after the end": lambda c: c + b"trailer" * 500,
    "unknown JFIF version": lambda c: c.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "unused scan fields": lambda c: c.replace(b"\x11\x00\x3f\x00", b"\x11\x00\x00\x00", 1),
    "bytes before restarts": lambda c: re.sub(rb"(?=\xff[\xd0-\xd7])", b"\0" * 12, c),
}


@pytest.mark.parametrize("restart_marker_rows", [0, 1])
@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_quirk_loses_no_pixels_and_hides_no_damage(tmp_path, quirk, restart_marker_rows):
    whole = encoded(restart_marker_rows=restart_marker_rows)
    path = saved(tmp_path, content := QUIRKS[quirk](whole))
    assert np.array_equal(read_image(path), Image.open(io.BytesIO(whole)))
    for name, damage in DAMAGE.items():
        path = saved(tmp_path, damage(content))
        assert "damaged" in inspect_image(path, decode=True), name
        with pytest.raises(ValueError, match="damaged"):
            read_image(path, 100)


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {}), ("RGB", {"progressive": True, "subsampling": 1}), ("L", {}), ("CMYK", {})],
)
def test_jpeg_pixels_are_pillows_at_every_scale(tmp_path, mode, options):
    path = saved(tmp_path, content := encoded(SCENE.convert(mode), **options))
    for scale in (1, 2, 4, 8):
        expected = Image.open(path)
        expected.draft(None, (403 // scale, 301 // scale))
        image, size, _ = read_scaled(path, 392 // scale)
        assert size == (403, 301) and np.array_equal(image, expected.convert("RGB"))
    assert "damaged" in inspect_image(saved(tmp_path, DAMAGE["cut and closed"](content)), True)


def test_png_with_a_changed_byte_fails(tmp_path):
    content = encoded(kind="PNG", compress_level=0)
    with pytest.raises(READ_ERRORS, match="checksum"):
        read_image(saved(tmp_path, overwritten(content, b"x")))


def deep_colour_png(pixels):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4, "big")
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


@pytest.mark.parametrize(
    ("factor", "dtype"),
    [(1 / 255, "f4"), (1, "f4"), (257, "f4"), (1, "u2"), (16, "u2"), (257, "u2"), (64, "i4")],
)
def test_deep_images_read_as_the_8_bit_one(tmp_path, factor, dtype):
    colour = np.asarray(SCENE)
    grey = Image.fromarray((colour[..., 0] * np.float64(factor)).astype(dtype))
    image = read_image(saved(tmp_path, encoded(grey, "TIFF")))
    assert np.array_equal(image, colour[..., [0, 0, 0]])
    if dtype == "u2":
        image = read_image(saved(tmp_path, deep_colour_png(colour.astype(dtype) * factor)))
        assert np.array_equal(image, colour)


@pytest.mark.parametrize("compression", [1, 5])  # none, and LZW
def test_12_bit_colour_tiff(tmp_path, compression):
    path, pixels = str(tmp_path / "a.tif"), np.asarray(SCENE)[..., ::-1].astype("u2") * 16
    cv2.imwrite(path, pixels, [cv2.IMWRITE_TIFF_COMPRESSION, compression])
    assert np.array_equal(read_image(path), SCENE)


def test_bmp_with_16_bits_a_pixel_is_not_deep_colour(tmp_path):
    info = struct.pack("<IiiHHI20x3I", 40, 2, 1, 1, 16, 3, 0xF800, 0x7E0, 0x1F)
    content = b"BM" + struct.pack("<I4xI", 70, 66) + info + struct.pack("<2H", 0xF800, 0x1F)
    assert np.asarray(read_image(saved(tmp_path, content))).tolist() == [[[255, 0, 0], [0, 0, 255]]]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_thumbnail_is_upright_and_only_made_when_asked_for(tmp_path, kind):
    exif, stored = Image.Exif(), Image.new("RGB", (800, 400))
    exif[0x0112] = 6
    stored.paste("red", (0, 0, 400, 400))
    path = saved(tmp_path, encoded(stored, kind, exif=exif))
    quick, decoded = inspect_image(path), inspect_image(path, decode=True)
    assert quick.thumbnail is None and quick[:4] == decoded[:4] and quick[:2] == (400, 800)
    assert decoded.thumbnail.shape == (64, 32, 3) and decoded.thumbnail.dtype == np.uint8
    assert decoded.thumbnail[0, -1, 0] > 240 and decoded.thumbnail[-1, 0, 0] < 15


def test_importing_leaves_the_warning_filters_alone():
    python(
        "-c",
        "import warnings, numpy, PIL.Image; before = list(warnings.filters);"
        "import mmrtad.utils.images; assert warnings.filters == before",
    )


def test_a_full_disk_leaves_no_part_of_an_image(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (700, limits[1]))
    try:
        with pytest.raises(OSError, match=r"a\.jpg"):
            write_image(tmp_path / "a.jpg", Image.effect_noise((64, 64), 50), "JPEG")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
