"""What the user's SOURCE names: an RTSP stream, a webcam or a file."""

import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from mmrtad.errors import InputError

PASSWORD_VARIABLE = "MMRTAD_PASSWORD"

_RTSP_OPTIONS = {
    "rtsp_transport": "tcp",  # a lost UDP packet smears the picture, which looks like motion
    "protocol_whitelist": "tcp",
    "allowed_media_types": "video",
    # Or FFmpeg would study the stream for seconds before it hands over the first frame.
    "probesize": "32",
    "analyzeduration": "1",
    "fpsprobesize": "0",
}


@dataclass(frozen=True)
class Camera:
    """A live source, as FFmpeg opens it.

    Attributes:
        name: What lines and messages call it. Unlike `url`, it holds no password.
        format: FFmpeg's name for the protocol, or for this system's webcam driver.
    """

    name: str
    url: str = field(repr=False)
    format: str
    options: dict[str, str] = field(default_factory=dict)

    @property
    def is_webcam(self) -> bool:
        """Whether it is plugged into this computer."""
        return self.format != "rtsp"


def parse_source(text: str) -> Camera | Path:
    """The camera that the text names, or the path of a video."""
    if text.lower().startswith("rtsp://"):
        return _rtsp_camera(text)
    if text.isdecimal() or text.startswith(("webcam:", "/dev/")):
        return _webcam(text.removeprefix("webcam:"))
    if os.path.isfile(text):
        return Path(text)
    # A mistyped URL still holds its password.
    name = "The source" if re.search("[@=]|:/|:.*:", text) else text
    raise InputError(f"{name} is not a video file, an rtsp:// URL or a webcam.")


def _rtsp_camera(url: str) -> Camera:
    try:
        parts = urlsplit(url)
        # Else a password with a slash in it would be taken for the host.
        is_valid = parts.hostname and parts.port != 0 and "@" not in parts.path + parts.query
    except ValueError:
        is_valid = False
    if not is_valid or "#" in url:
        raise InputError(
            "The URL must be rtsp://USER:PASSWORD@HOST:PORT/PATH; give a password that has"
            f" punctuation in {PASSWORD_VARIABLE} instead."
        )
    login, _, address = parts.netloc.rpartition("@")
    if login and parts.password is None and PASSWORD_VARIABLE in os.environ:
        password = quote(os.fsencode(os.environ[PASSWORD_VARIABLE]), safe="")
        parts = parts._replace(netloc=f"{login}:{password}@{address}")
    # Without the path, in which some cameras take their password.
    return Camera(f"rtsp://{address}", parts.geturl(), "rtsp", _RTSP_OPTIONS)


def _webcam(device: str) -> Camera:
    name = f"webcam:{device}"
    if sys.platform == "darwin":  # few of its cameras offer FFmpeg's default, which is 29.97
        return Camera(name, f"{device}:none", "avfoundation", {"framerate": "30"})
    if sys.platform != "win32":
        return Camera(name, f"/dev/video{device}" if device.isdecimal() else device, "v4l2")
    if device.isdecimal():
        raise InputError('On Windows, name the webcam as Device Manager does: "webcam:NAME".')
    return Camera(name, f"video={device}", "dshow")
