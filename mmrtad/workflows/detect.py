"""`mmrtad detect`: a resumable job from a camera-trap folder to result files."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from mmrtad.errors import InputError
from mmrtad.files import file_digest
from mmrtad.inference import writers
from mmrtad.inference.backends import cores
from mmrtad.inference.card import ModelCard
from mmrtad.inference.inputs import Inputs, find_inputs, stamp
from mmrtad.inference.journal import Journal, journal_path, open_journal
from mmrtad.inference.predictor import Predictor
from mmrtad.inference.records import Record, examine
from mmrtad.inference.resuming import claim_outputs, publish, refuse_foreign, resume
from mmrtad.inference.video import VideoWorkers
from mmrtad.reports.review import Review, claim_folder
from mmrtad.workflows.opening import Placement, model_parts, open_model
from mmrtad.workflows.options import DetectOptions

REVIEW_FLOOR = 0.01  # review tools filter for themselves
_MAX_DECODERS = 8
_LISTED_FAILURES = 10

Writer = Callable[[Iterator[Record]], Iterator[str]]


@dataclass
class Outcome:
    card: ModelCard
    inputs: Inputs
    written: list[Path]
    resumed: int  # files that an earlier run had done
    animals: Counter[str] = field(default_factory=Counter)
    files: Counter[str] = field(default_factory=Counter)  # that show each species
    empty: int = 0
    failed: int = 0
    notes: list[str] = field(default_factory=list)

    def count(self, records: Iterator[Record]) -> Iterator[Record]:
        """Passes the records on."""
        for record in records:
            counts = record.counts(self.card.threshold)
            for label, count in counts.items():
                self.animals[self.card.classes[label]] += count
                self.files[self.card.classes[label]] += 1
            if record.failure is None:
                self.empty += not counts
            else:
                self.failed += 1
                if self.failed <= _LISTED_FAILURES:
                    self.notes.append(f"Failed: {record.file}: {record.failure}")
            yield record


def detect(options: DetectOptions) -> Outcome | None:
    """Under torchrun, None on all ranks but the one that ends last and writes the results."""
    _check_outputs(options)
    inputs = find_inputs(options.inputs)
    where = Placement(options.backend, options.device, options.precision)
    backend, card = open_model(options.model, where, options.size, options.threshold)
    predictor = Predictor(backend, card, min(REVIEW_FLOOR, card.threshold), card.threshold)
    settings = {
        "model": "".join(map(file_digest, model_parts(options.model))),
        "threshold": card.threshold,
        "size": card.size,
        "frame step": options.frame_step,
    }
    outputs = _writers(options, card, inputs)
    with open_journal(options.out) as journal:
        done = resume(journal, options.out, settings, inputs)
        claim_outputs(outputs, journal)
        with journal.locked():
            for folder in filter(None, (options.annotated, options.crops)):
                claim_folder(folder, journal.fact("id"))
        outcome = Outcome(card, inputs, list(outputs), len(done))
        outcome.notes += _work_through(options, predictor, inputs, journal, done)
        with journal.locked():
            if len(journal) < len(inputs.names):
                return None
            for path, writer in outputs.items():
                records = journal.records()
                text = writer(outcome.count(records) if path == options.out else records)
                if aside := publish(path, text, journal):
                    outcome.notes.append(f"The earlier {path.name} differed, and is now {aside}.")
            journal.set_fact("finished", True)
    return outcome


def _check_outputs(options: DetectOptions) -> None:
    files = [(options.out, (".json", ".csv")), (options.csv, (".csv",)), (options.coco, (".json",))]
    for path, suffixes in files:
        if path is not None and path.suffix.lower() not in suffixes:
            raise InputError(f"{path} must end in {' or '.join(suffixes)}.")
    named = [
        *filter(None, (options.out, options.csv, options.coco, options.annotated, options.crops))
    ]
    if len({path.resolve().name.lower() for path in named}) < len(named):
        raise InputError("Two outputs have the same name; give each its own.")
    if options.coco_ids and not options.coco:
        raise InputError("--coco-ids needs --coco.")
    if options.out.exists() and not journal_path(options.out).exists():
        refuse_foreign(options.out, None)


def _writers(options: DetectOptions, card: ModelCard, inputs: Inputs) -> dict[Path, Writer]:
    outputs: dict[Path, Writer] = {}
    for path in filter(None, (options.out, options.csv)):
        if path.suffix.lower() == ".csv":
            outputs[path] = lambda records: writers.table_csv(records, card)
        else:
            outputs[path] = lambda r: writers.megadetector_json(r, card, options.model.name)
    if options.coco is not None:
        if options.coco_ids is None:
            ids = writers.CocoIds.numbered(inputs.names, card)
        else:
            ids = writers.CocoIds.from_labels(options.coco_ids, inputs.names, card)
        outputs[options.coco] = lambda records: writers.coco_results(records, card, ids)
    return outputs


def _work_through(
    options: DetectOptions, predictor: Predictor, inputs: Inputs, journal: Journal, done: set[str]
) -> list[str]:
    """This rank's share of the files. Returns notes on those that could not be annotated."""
    rank, ranks = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
    share = inputs.names[rank::ranks]
    review = Review(predictor.card, options.annotated, options.crops)
    reviews = bool(options.annotated or options.crops)
    names = share if reviews else [name for name in share if name not in done]

    def work(item: tuple[str, Record | None]) -> tuple[Record | None, str, str | None]:
        name, earlier = item
        path = inputs.path(name)
        stamp_before = stamp(path)  # so that a file still being copied counts as changed
        record = earlier or examine(path, name, predictor, videos, options.frame_step)
        problem = review.write(path, record, videos, is_new=not earlier) if reviews else None
        return None if earlier else record, stamp_before, problem

    interval = 0.2 if sys.stderr.isatty() else 30
    bar = tqdm(
        total=len(share),
        initial=len(share) - len(names),
        unit=" files",
        desc=f"detect ({predictor.backend.name})",
        mininterval=interval,
        maxinterval=interval,
        smoothing=0,
        disable=rank > 0,
    )
    notes = []
    items = ((name, journal.record(name) if name in done else None) for name in names)
    with bar, closing(VideoWorkers(min(cores(), _MAX_DECODERS))) as videos:
        for record, file_stamp, problem in predictor.map(work, items):
            if record is not None:
                journal.add(record, file_stamp)
            if problem is not None:
                notes.append(f"Not annotated or cropped: {problem}")
            bar.update()
    journal.save()
    return notes
