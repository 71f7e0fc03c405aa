"""Working through one rank's files, and storing each one's record and copies."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from mmrtad.inference.job.inputs import Inputs
from mmrtad.inference.job.journal import Journal, State
from mmrtad.inference.job.options import DetectOptions
from mmrtad.inference.job.records import Record, examine, failed_record, verified
from mmrtad.inference.job.resuming import keep_outputs
from mmrtad.inference.job.review import CopyError, Review
from mmrtad.inference.job.stamps import checksum_of, stamp
from mmrtad.inference.predictor import Predictor
from mmrtad.inference.video.workers import VideoWorkers
from mmrtad.utils.progress import progress_bar
from mmrtad.utils.ranks import Rank, cores

_MAX_DECODERS = 8


@dataclass
class _Task:
    """One file on its way through the threads, which may not touch the journal."""

    name: str
    stamp: str
    state: State | None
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
    own_files = inputs.names[rank.number :: rank.world_size]
    review = Review(predictor.metadata, options.annotated, options.crops)
    makes_copies = bool(options.annotated or options.crops)
    done = {name for name, _, state in journal.entries() if state is State.DONE}
    names = own_files if makes_copies else [name for name in own_files if name not in done]

    def load(name: str) -> _Task:
        task = _Task(name, *journal.entry(name))
        if task.state in (State.DONE, State.UNVERIFIED):
            task.record = journal.record(name)
        if makes_copies:
            task.copies = journal.copies(name)
        return task

    def work(task: _Task) -> _Task:
        path = inputs.path(task.name)
        task.is_resumed = task.state is State.DONE
        if not task.is_resumed:
            _look(task, path, predictor, videos, options.frame_step)
        if makes_copies:
            _copy(task, path, review, videos)
        return task

    title = f"detect ({predictor.backend.name})"
    bar = progress_bar(title, len(own_files), len(own_files) - len(names), unit=" files")
    resumed, problems = len(own_files) - len(names), {}
    with bar, closing(VideoWorkers(min(cores(), _MAX_DECODERS))) as videos:
        for task in predictor.map(work, map(load, names)):
            _store(task, journal)
            resumed += task.is_resumed
            if task.copy_problem is not None:
                problems[task.name] = task.copy_problem
            bar.update()
    journal.save()
    return Progress(resumed, problems)


def _look(
    task: _Task, path: str, predictor: Predictor, videos: VideoWorkers, frame_step: int | None
) -> None:
    try:
        task.stamp = stamp(path)  # first, so that a file still being copied counts as changed
    except (OSError, ValueError) as error:
        task.record = failed_record(task.name, error)
        return
    kept = task.record and verified(task.record, path, predictor)
    task.is_resumed = kept is not None
    task.record = kept or examine(path, task.name, predictor, videos, frame_step)
    if task.record.failure is not None:
        try:
            stamp(path)  # to a decoder, a card that is pulled may look like damage
        except (OSError, ValueError) as error:
            task.record = failed_record(task.name, error)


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
