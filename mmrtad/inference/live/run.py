"""Watching one source with one model."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmrtad.errors import InputError
from mmrtad.inference.job.locks import Membership
from mmrtad.inference.live.background import Background
from mmrtad.inference.live.connection import LiveFrame, Outage
from mmrtad.inference.live.events import Event, EventLog
from mmrtad.inference.live.feeds import camera_feed, file_feed
from mmrtad.inference.live.options import WatchOptions
from mmrtad.inference.live.source import parse_source
from mmrtad.inference.live.visits import Sighting, Visit, Visits
from mmrtad.inference.loading import load_model
from mmrtad.inference.predictor import Predictor
from mmrtad.inference.video.frames import upright_image
from mmrtad.structures.categories import one_for_each_object
from mmrtad.structures.letterbox import Letterbox

_STAYING_SCORE = 0.75  # of the threshold: what keeps a visit going, so that it does not flicker
_STILL_FOR, _TIMEOUT = 60.0, 10.0
_MAX_BACKGROUND_AGE = 30.0  # seconds without a frame, after which the light may have changed


class Watch(Iterator[Event]):
    """The events of one source, as they happen. Leaving a `with` block closes it."""

    def __init__(self, options: WatchOptions) -> None:
        # Two objects, so that there is no cycle, and dropping this one hangs up at once.
        self._watcher = _Watcher(options)
        self._events = self._watcher.run()

    def __next__(self) -> Event:
        return next(self._events)

    def stop(self) -> None:
        """Have the iterator give its last events and end. For another thread, or a signal."""
        self._watcher.is_stopping = True

    def close(self) -> None:
        """Hang up and write the last lines, without giving them."""
        self._events.close()

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _Watcher:
    def __init__(self, options: WatchOptions) -> None:
        source, interval = parse_source(str(options.source)), 1 / options.fps if options.fps else 0
        self._is_file = isinstance(source, Path)
        if not isinstance(source, Path):
            self._name = source.name
            self._feed = camera_feed(source, options.timeout or _TIMEOUT, interval)
        elif options.timeout is None:
            self._name, self._feed = str(source), file_feed(source, interval)
        else:
            raise InputError(f"--timeout is for cameras, and {source} is a file.")
        self._log = EventLog(options.out) if options.out else None
        backend, metadata = load_model(options.model, options)
        if options.still_for is not None and not metadata.context:
            raise InputError(f"--still-for is for models with context, unlike {options.model}.")
        floor = max(metadata.empty_threshold, _STAYING_SCORE * metadata.threshold)
        self._predictor = Predictor(backend, metadata, floor, metadata.threshold)
        self._visits = Visits(metadata.threshold, options.arrive_after, options.leave_after)
        self._options, self.is_stopping = options, False
        self._background: Background | None = None
        self._frame: LiveFrame | None = None  # the last one that was looked at

    def run(self) -> Generator[Event, None, None]:
        """The events, from `started` to `stopped`."""
        with Membership() as membership, closing(self._feed):
            if self._options.out:
                membership.hold(self._options.out)
            threshold = round(self._predictor.metadata.threshold, 3)
            started = self._report("started", model=self._options.model.name, threshold=threshold)
            reason = "asked to"
            try:
                yield started
                yield from self._follow()
                if not self.is_stopping:
                    reason = "the video ended"
            except Exception as error:
                reason = str(error) if isinstance(error, InputError) else type(error).__name__
                raise
            finally:  # also on Ctrl-C, and when the caller stops reading
                last = [*self._end_visits("stopped"), self._report("stopped", reason=reason)]
        yield from last

    def _follow(self) -> Iterator[Event]:
        """Each step's lines are all written before the first is given, so a `break` loses none."""
        is_connected, reasons = False, set()
        for item in self._feed:
            if self.is_stopping:
                return
            if isinstance(item, Outage) and item.reason not in reasons:
                is_connected = False
                reasons.add(item.reason)
                ended = self._end_visits("disconnected")
                yield from [*ended, self._report("disconnected", reason=item.reason)]
            elif isinstance(item, LiveFrame):
                is_resized = self._frame is None or item.size != self._frame.size
                if is_resized or not is_connected:
                    is_connected, reasons = True, set()
                    yield self._report("connected", item, size=item.size)
                yield from self._look(item)

    def _look(self, frame: LiveFrame) -> list[Event]:
        predictor, metadata = self._predictor, self._predictor.metadata
        letterbox = Letterbox(frame.size, metadata.size)
        pixels = letterbox.apply(upright_image(frame.picture, letterbox.scaled))
        view = predictor.view(pixels, letterbox, is_filmed=True)
        last, self._frame = self._frame, frame
        is_new = (
            not last or last.size != frame.size or frame.clock - last.clock > _MAX_BACKGROUND_AGE
        )
        if metadata.context and is_new:
            still_for = _STILL_FOR if self._options.still_for is None else self._options.still_for
            self._background = Background(predictor, view, frame.clock, still_for)
        background = self._background
        found = background.find(view, frame.clock) if background else predictor(view, alone=True)
        found = one_for_each_object(found, metadata.classes, metadata.nms_iou)
        found = replace(found, load_image=partial(upright_image, frame.picture, frame.size))
        arrived, left = self._visits.update(Sighting(found, frame.clock, frame.time, frame.size))
        events = [self._report_arrival(visit, frame) for visit in arrived]
        events += [self._report_departure(visit, "out of sight", frame) for visit in left]
        if background:  # after the lines, which should not wait for it
            background.update(view, frame.clock, found[np.isin(found.labels, self._visits.present)])
        return events

    def _end_visits(self, reason: str) -> list[Event]:
        frame = self._frame if self._is_file else None
        return [self._report_departure(visit, reason, frame) for visit in self._visits.end_all()]

    def _report_arrival(self, visit: Visit, frame: LiveFrame) -> Event:
        assert visit.arrival is not None
        count = len(visit.arrival.detections)
        return self._report("arrived", frame, visit.arrival, name=visit.name, count=count)

    def _report_departure(self, visit: Visit, reason: str, frame: LiveFrame | None) -> Event:
        assert visit.arrival is not None
        details = {"name": visit.name, "count": visit.count, "reason": reason}
        times = {"arrived": visit.arrival.time, "last_seen": visit.last.time}
        return self._report("left", frame, visit.best, **details, **times)

    def _report(
        self, type: str, frame: LiveFrame | None = None, shown: Sighting | None = None, **more: Any
    ) -> Event:
        """Make an event, and write its snapshot and then its line."""
        time = frame.time if frame else datetime.now().astimezone()
        position = round(frame.clock, 3) if frame and self._is_file else None
        if shown:
            more |= {"detections": shown.detections, "size": shown.size}
        event = Event(type, time, self._name, position, **more)
        if self._log:
            event = self._log.with_snapshot(event, shown.time) if shown else event
            self._log.append(event)
        return event
