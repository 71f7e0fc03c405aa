"""Which of a video's packets may be left undecoded without changing any other frame."""

from typing import Any

_IDR = 5  # the kind of H.264 unit after which nothing refers to an earlier frame
_BLANKED = bytes(64)


def can_skip(stream: Any) -> bool:
    """Whether `starts_afresh` can tell: for codecs like Motion JPEG, and H.264 as in an MP4."""
    context = stream.codec_context
    if context.name != "h264":
        return bool(context.codec.intra_only)
    header = context.extradata or b""
    has_lengths = len(header) > 4 and header[0] == 1 and header[4] & 3 == 3  # of four bytes
    return has_lengths and stream.container.format.name != "avi"  # which has no times for frames


def starts_afresh(packet: Any) -> bool:
    """Whether no packet from this one on depends on an earlier one.

    The key-frame flag is not enough: H.264 also sets it on frames that later ones look past.
    """
    if not packet.size or packet.stream.codec_context.name != "h264":
        return True
    content, position = memoryview(packet), 0
    while packet.is_keyframe and position + 4 < len(content):
        if content[position + 4] & 0x1F == _IDR:
            return True
        position += 4 + int.from_bytes(content[position : position + 4], "big")
    return False


def runs_back(earlier: Any, packet: Any) -> bool:
    """Whether time starts again at this packet, as where two clips were joined."""
    return packet.pts is not None and (earlier.pts - packet.pts) * packet.time_base > 0.5


def looks_blanked(packet: Any) -> bool:
    """Whether it has a run of zeros, as a failing card leaves. The decoder should judge that."""
    return _BLANKED in bytes(packet).rstrip(b"\0")
