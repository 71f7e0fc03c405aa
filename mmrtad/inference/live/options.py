"""The options of `watch`."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from mmrtad.errors import InputError
from mmrtad.inference.options import RuntimeOptions
from mmrtad.structures.ready_models import MODEL
from mmrtad.utils.options import PATH, AnyPath, Flag, Kind
from mmrtad.utils.urls import hide_camera_url

# It takes anything, since a refusal would quote the value. `parse_source` checks it.
_SOURCE = Kind(str, "a camera or a video", "SOURCE")
_SECONDS = Kind(float, "seconds, from 0 to 3600", "SECONDS", lambda x: 0 <= x <= 3600)
_TIMEOUT = Kind(float, "seconds, from 1 to 3600", "SECONDS", lambda x: 1 <= x <= 3600)
_RATE = Kind(float, "from 0.1 to 1000", "N", lambda x: 0.1 <= x <= 1000)


@dataclass(frozen=True)
class WatchOptions(RuntimeOptions):
    """What `watch` looks at, and when it says that an animal came or went."""

    model: Annotated[AnyPath, Flag(MODEL, "a .pth, .onnx or .xml file, trap or photo")]
    source: Annotated[AnyPath, Flag(_SOURCE, "rtsp://..., a webcam's number, or a video file")] = (
        field(repr=False)
    )
    _: KW_ONLY
    out: Annotated[AnyPath | None, Flag(PATH, ".jsonl, which is added to", "FILE")] = None
    arrive_after: Annotated[float, Flag(_SECONDS, "in sight for this long (default: 0.2)")] = 0.2
    leave_after: Annotated[float, Flag(_SECONDS, "out of sight for this long (default: 5)")] = 5.0
    still_for: Annotated[
        float | None, Flag(_SECONDS, "with context: then it is scenery (default: 60)")
    ] = None
    fps: Annotated[float | None, Flag(_RATE, "look at no more frames than this a second")] = None
    timeout: Annotated[
        float | None, Flag(_TIMEOUT, "without a frame, before reconnecting (default: 10)")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        # Messages name these two in full.
        if any(hide_camera_url(str(path)) != str(path) for path in (self.model, self.out)):
            raise InputError("The camera's URL goes after the model: watch MODEL SOURCE.")
