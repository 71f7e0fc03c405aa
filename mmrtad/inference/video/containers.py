"""What a video's container says that FFmpeg does not pass on: its length, and AVI's time."""

import os
import re
from typing import BinaryIO

_HEAD_BYTES = 1 << 16
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_MPEG_PACK = b"\x00\x00\x01\xba"
_TS_SYNC = 0x47
_TS_LAYOUTS = ((188, 188), (192, 188), (204, 204))  # a packet's bytes, and those from its sync on


def is_cut_short(file: BinaryIO, container: str) -> bool:
    """Whether the file is shorter than it states, or ends within a packet.

    Args:
        container: FFmpeg's name for the format.
    """
    head = file.read(_HEAD_BYTES)
    length = file.seek(0, os.SEEK_END)
    file.seek(max(0, length - _HEAD_BYTES))
    tail = file.read()
    if container == "mpegts":
        return not _ends_with_ts_packet(tail)
    if container == "mpeg":
        return _mpeg_end(tail) > len(tail)
    if container == "asf":
        return _asf_length(head) > length
    return container.startswith("matroska") and _matroska_length(head) > length


def _asf_length(head: bytes) -> int:
    properties = head.partition(_ASF_PROPERTIES)[2]
    is_live = int.from_bytes(properties[72:73], "little") & 1
    return 0 if is_live else int.from_bytes(properties[24:32], "little")


def _matroska_length(head: bytes) -> int:
    before, _, segment = head.partition(_MATROSKA_SEGMENT)
    if not segment:
        return 0
    width = 9 - segment[0].bit_length()  # the first set bit tells how many bytes the size has
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(segment[:width], "big") & unknown
    return 0 if size == unknown else len(before) + len(_MATROSKA_SEGMENT) + width + size


def _ends_with_ts_packet(tail: bytes) -> bool:
    return any(set(tail[-last::-size][:4]) == {_TS_SYNC} for size, last in _TS_LAYOUTS)


def _mpeg_end(tail: bytes) -> int:
    """Where the packets of the last pack say that they end."""
    position = tail.rfind(_MPEG_PACK)
    if position < 0:
        return 0
    header = tail[position : position + 14].ljust(14, b"\0")
    is_mpeg2 = header[4] >> 6 == 1
    position += 14 + header[13] % 8 if is_mpeg2 else 12
    while re.match(rb"\x00\x00\x01[\xbb-\xff]", tail[position : position + 4]):
        position += 6 + int.from_bytes(tail[position + 4 : position + 6], "big")
    return position


def avi_time(file: BinaryIO) -> bytes:
    """The text of the `IDIT` chunk, of whose spellings FFmpeg knows only two."""
    chunk = file.read(_HEAD_BYTES).partition(b"movi")[0].partition(b"IDIT")[2]
    return chunk[4 : 4 + int.from_bytes(chunk[:4], "little")]
