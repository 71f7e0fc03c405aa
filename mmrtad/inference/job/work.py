"""Working through one rank's files, and storing each one's record and copies."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from mmrtad.inference.job.inputs import Inputs
from mmrtad.inference.job.journal import Journal, State
from mmrtad.inference.job.neighbourhoods import file_series, neighbourhood, stretches
from mmrtad.inference.job.options import DetectOptions
from mmrtad.inference.job.records import Record, examine_video, failed_record, make_record, verified
from mmrtad.inference.job.resuming import keep_outputs
from mmrtad.inference.job.review import CopyError, Review
from mmrtad.inference.job.stamps import checksum_of, stamp
from mmrtad.inference.predictor import Predictor, View
from mmrtad.inference.video.workers import VideoWorkers, is_video
from mmrtad.utils.progress import progress_bar
from mmrtad.utils.ranks import Rank, cores

_MAX_DECODERS = 8


@dataclass
class _Task:
    """One file on its way through the threads, which may not touch the journal."""

    name: str
    stamp: str
    state: State | None
    is_wanted: bool  # or else it is read only as a neighbour
    view: View | None = None
    taken: str | None = None
    record: Record | None = None
    copies: dict = field(default_factory=dict)
    is_resumed: bool = False
    has_new_copies: bool = False
    copy_problem: str | None = None


class Progress(NamedTuple):
    """What a rank has to add to the summary."""

    resumed: int
    copy_problems: dict[str, str]  # by file


def work_through(
    options: DetectOptions, predictor: Predictor, inputs: Inputs, journal: Journal, rank: Rank
) -> Progress:
    """Bring this rank's share of the files up to date in the journal."""
    context = predictor.metadata.context
    all_series = list(file_series(inputs.names)) if context else [inputs.names]
    own_files = _share(list(chain(*all_series)), rank, in_one_piece=context)
    review = Review(predictor.metadata, options.annotated, options.crops)
    makes_copies = bool(options.annotated or options.crops)
    pending = set(own_files).difference(
        name for name, _, state in journal.entries() if state is State.DONE
    )

    def tasks(names: Sequence[str], is_pending: bool) -> Iterator[_Task]:
        for name in names:
            task = _Task(name, *journal.entry(name), is_wanted=name in pending or not is_pending)
            if task.is_wanted and task.state in (State.DONE, State.UNVERIFIED):
                task.record = journal.record(name)
            task.is_resumed = not is_pending
            if makes_copies:
                task.copies = journal.copies(name)
            yield task

    def read(task: _Task) -> _Task:
        if not task.is_resumed:
            _read(task, inputs.path(task.name), predictor, videos, options.frame_step)
        return task

    def work(task: _Task, nearby: list[_Task]) -> _Task:
        if task.is_wanted:
            _look(task, nearby, predictor)
            if makes_copies:
                _copy(task, inputs.path(task.name), review, videos)
        return task

    if context:
        to_read = [part for series in all_series for part in stretches(series, pending)]
    else:
        to_read = [[name for name in own_files if name in pending]]
    to_copy = [name for name in own_files if makes_copies and name not in pending]
    queue = chain((tasks(part, is_pending=True) for part in to_read), [tasks(to_copy, False)])
    resumed, problems = len(own_files) - len(pending) - len(to_copy), {}
    bar = progress_bar(f"detect ({predictor.backend.name})", len(own_files), resumed, unit=" files")
    with bar, closing(VideoWorkers(min(cores(), _MAX_DECODERS))) as videos:
        for task in predictor.map_series(read, work, queue):
            if task.is_wanted:
                _store(task, journal)
                resumed += task.is_resumed
                if task.copy_problem is not None:
                    problems[task.name] = task.copy_problem
                bar.update()
    journal.save()
    return Progress(resumed, problems)


def _share(names: list[str], rank: Rank, in_one_piece: bool) -> list[str]:
    """A rank's files: every nth, which evens out the work, or a run of neighbours."""
    if not in_one_piece:
        return names[rank.number :: rank.world_size]
    start, end = (len(names) * (rank.number + i) // rank.world_size for i in (0, 1))
    return names[start:end]


def _read(
    task: _Task, path: str, predictor: Predictor, videos: VideoWorkers, frame_step: int | None
) -> None:
    """Give the task a view to look at, or else its finished record."""
    try:
        task.stamp = stamp(path)  # first, so that a file still being copied counts as changed
    except (OSError, ValueError) as error:
        task.stamp, task.record = "", failed_record(task.name, error)
        return
    task.record = task.record and verified(task.record, path, predictor)
    if task.record is not None:
        task.is_resumed = True
    elif is_video(path):
        task.record = examine_video(path, task.name, predictor, videos, frame_step)
    else:
        try:
            pixels, letterbox, task.taken = predictor.read(path)
        except Exception as error:  # a damaged file can fail anywhere in a decoder
            task.record = failed_record(task.name, error)
        else:
            task.view = predictor.view(pixels, letterbox)
    if task.record is not None and task.record.failure is not None:
        try:
            stamp(path)  # to a decoder, a card that is pulled may look like damage
        except (OSError, ValueError) as error:
            task.record = failed_record(task.name, error)
        if task.record.is_unread:  # so that its neighbours get another look when it is back
            task.stamp = ""


def _look(task: _Task, nearby: list[_Task], predictor: Predictor) -> None:
    if task.view is not None:
        detections = predictor(task.view, [other.view for other in nearby if other.view])
        task.record = make_record(task.name, detections, task.view.letterbox, predictor, task.taken)
    if predictor.metadata.context and task.record is not None and not task.is_resumed:
        task.record.neighbourhood = neighbourhood(checksum_of(other.stamp) for other in nearby)


def _copy(task: _Task, path: str, review: Review, videos: VideoWorkers) -> None:
    assert task.record is not None
    try:
        copies = review.update(path, task.record, checksum_of(task.stamp), task.copies, videos)
    except CopyError as error:
        task.copy_problem = str(error)
    else:
        task.copies, task.has_new_copies = copies, copies != task.copies


def _store(task: _Task, journal: Journal) -> None:
    assert task.record is not None
    if task.record.is_unread and task.state in (State.OUTDATED, State.UNVERIFIED):
        keep_outputs(journal)  # they have the only result for this file
    if task.has_new_copies:
        journal.add_copies(task.name, task.copies)
    if task.state is not State.DONE:
        journal.add(task.record, task.stamp)
