"""`mmrtad watch` and `mmrtad.watch`."""

import os
import signal
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from mmrtad.commands.process import prepare_for_model
from mmrtad.inference.live.options import WatchOptions
from mmrtad.utils.options import takes

if TYPE_CHECKING:
    from mmrtad.inference.live.events import Event
    from mmrtad.inference.live.run import Watch


def _watch(options: WatchOptions) -> "Watch":
    """Watch a camera or a video, and give an `Event` whenever an animal arrives or leaves.

    No frame is looked at while the caller is busy with an event.
    """
    from mmrtad.inference.live.run import Watch

    return Watch(options)


watch = takes(WatchOptions)(_watch)


def main(flags: WatchOptions) -> None:
    """Watch a live camera, and log each animal that arrives or leaves."""
    prepare_for_model(flags.model)
    with _watch(flags) as events, ExitStack() as undo:
        # These are the ordinary ways to end, so they wait for the last lines.
        for number in (signal.SIGINT, signal.SIGTERM):
            undo.callback(signal.signal, number, signal.signal(number, lambda *_: events.stop()))
        for event in events:
            try:
                print(_describe(event) if flags.out else event.to_json(), flush=True)
            except BrokenPipeError:  # whoever read the lines has had enough
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                events.stop()


def _describe(event: "Event") -> str:
    said = f"{event.name} {event.type}" if event.name else f"{event.source} {event.type}"
    details = [f"{event.count} at once"] if (event.count or 0) > 1 else []
    if event.type == "connected" and event.size:
        details.append("{} x {}".format(*event.size))
    if event.reason:
        details.append(event.reason + ("; trying again" if event.type == "disconnected" else ""))
    return f"{event.time:%Y-%m-%d %H:%M:%S}  {said}" + (
        f": {', '.join(details)}" if details else ""
    )
