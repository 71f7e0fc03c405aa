"""Keeping a camera's password out of messages."""

import re

_CAMERA_URL = re.compile(r"(rtsps?:)[/\\].*", re.IGNORECASE | re.DOTALL)


def hide_camera_url(text: str) -> str:
    """Cut a text off where an RTSP URL begins: some cameras take their password in the path."""
    return _CAMERA_URL.sub(r"\1//...", text)
