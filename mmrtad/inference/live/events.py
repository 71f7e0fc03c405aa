"""What `watch` reports, and the file to which it adds that."""

import json
import logging
import os
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from mmrtad.errors import InputError
from mmrtad.structures.detections import Detections
from mmrtad.utils.files import check_output, write_image

_TYPES = ("started", "connected", "arrived", "left", "disconnected", "stopped")
_LINE_STARTS = tuple(f'{{"type": "{name}", "time": '.encode() for name in _TYPES)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Event:
    """One line of `watch`. What does not apply to its type is None, and left out of the line.

    Attributes:
        type: `started`, `connected`, `arrived`, `left`, `disconnected` or `stopped`.
        time: When its frame reached this computer, or else when it happened.
        position: Its frame's seconds from the start, in a video file.
        name: The class that arrived or left.
        arrived: The `time` of the `arrived` line that a `left` line belongs to.
        count: The animals in the frame; on leaving, the most at once.
        size: The frame's width and height.
        detections: Those of the frame that confirmed the visit; on leaving, of its best frame.
        snapshot: That frame's file.
    """

    type: str
    time: datetime
    source: str
    position: float | None = None
    name: str | None = None
    count: int | None = None
    arrived: datetime | None = None
    last_seen: datetime | None = None
    reason: str | None = None
    model: str | None = None
    threshold: float | None = None
    size: tuple[int, int] | None = None
    detections: Detections | None = field(default=None, repr=False)
    snapshot: Path | None = None

    def to_json(self) -> str:
        """The line. The snapshot's path starts at the file's folder, so both may be moved."""
        fields = {key: value for key, value in vars(self).items() if value is not None}
        if (found := fields.pop("detections", None)) is not None:
            fields["scores"] = found.scores.astype(float).round(3).tolist()
            fields["boxes"] = found.boxes.round().astype(int).tolist()
        if self.snapshot is not None:
            fields["snapshot"] = "/".join(self.snapshot.parts[-3:])
        return json.dumps(fields, default=lambda time: time.isoformat(timespec="milliseconds"))


class EventLog:
    """A .jsonl file that only ever grows by whole lines, and the folder of its snapshots."""

    def __init__(self, path: Path) -> None:
        check_output(path, [".jsonl"], _is_event_log)
        self._path = path.absolute()

    def with_snapshot(self, event: Event, taken: datetime) -> Event:
        """Save the frame of the event's detections. Without room for it, the line still counts."""
        assert event.detections is not None and event.detections.load_image is not None
        name = f"{taken:%Y-%m-%d/%H-%M-%S}.{taken.microsecond // 1000:03}{taken:%z}.jpg"
        path = self._path.with_suffix(".snapshots") / name
        try:
            if not path.exists():  # one frame may serve several lines
                write_image(path, event.detections.load_image(), "JPEG", quality=90)
        except OSError as error:
            logger.warning(f"{path} could not be saved: {error.strerror}.")
            return event
        return replace(event, snapshot=path)

    def append(self, event: Event) -> None:
        """Add a line. The file is opened for each, so that it may be moved away meanwhile."""
        line = event.to_json().encode() + b"\n"
        try:
            with self._path.open("a+b", buffering=0) as file:
                end = file.seek(0, os.SEEK_END)
                file.seek(max(0, end - 1))
                if file.read(1) not in (b"", b"\n"):  # a power cut tore the last line
                    line = b"\n" + line
                try:
                    while line:
                        line = line[file.write(line) :]
                except OSError:
                    file.truncate(end)
                    raise
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(
                f"{self._path} cannot be added to: {error.strerror}; its lines so far are whole."
            ) from error


def _is_event_log(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(100).startswith(_LINE_STARTS)
