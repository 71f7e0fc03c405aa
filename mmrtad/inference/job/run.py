"""`mmrtad detect`: a resumable job from a camera-trap folder to result files."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from mmrtad.errors import InputError
from mmrtad.inference.backends import model_parts
from mmrtad.inference.job import writers
from mmrtad.inference.job.inputs import Inputs, find_inputs, stamp
from mmrtad.inference.job.journal import Journal, journal_path, open_journal
from mmrtad.inference.job.options import DetectOptions
from mmrtad.inference.job.records import Record, examine
from mmrtad.inference.job.resuming import claim_outputs, publish, refuse_foreign, resume
from mmrtad.inference.job.review import Review, claim_folder
from mmrtad.inference.loading import load_model
from mmrtad.inference.predictor import Predictor
from mmrtad.inference.video.workers import VideoWorkers
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.files import file_digest
from mmrtad.utils.progress import progress_bar
from mmrtad.utils.ranks import cores, current_rank

REVIEW_FLOOR = 0.01  # review tools filter for themselves
_MAX_DECODERS = 8
_LISTED_FAILURES = 10

Writer = Callable[[Iterator[Record]], Iterator[str]]


@dataclass
class DetectResult:
    """What a job found and wrote."""

    metadata: ModelMetadata
    inputs: Inputs
    written: list[Path]
    resumed: int  # files that an earlier run had done
    animals: Counter[str] = field(default_factory=Counter)
    files: Counter[str] = field(default_factory=Counter)  # that show each species
    empty: int = 0
    failed: int = 0
    notes: list[str] = field(default_factory=list)

    def count(self, records: Iterator[Record]) -> Iterator[Record]:
        """Add the records to the counts, and pass them on."""
        for record in records:
            counts = record.counts(self.metadata.threshold)
            for label, count in counts.items():
                self.animals[self.metadata.classes[label]] += count
                self.files[self.metadata.classes[label]] += 1
            if record.failure is None:
                self.empty += not counts
            else:
                self.failed += 1
                if self.failed <= _LISTED_FAILURES:
                    self.notes.append(f"Failed: {record.file}: {record.failure}")
            yield record


def detect(options: DetectOptions) -> DetectResult | None:
    """Run a job. Under torchrun, all ranks but the one that writes the results return None."""
    _check_outputs(options)
    inputs = find_inputs(options.inputs)
    backend, metadata = load_model(options.model, options)
    predictor = Predictor(
        backend, metadata, min(REVIEW_FLOOR, metadata.threshold), metadata.threshold
    )
    settings = {
        "model": "".join(map(file_digest, model_parts(options.model))),
        "threshold": metadata.threshold,
        "size": metadata.size,
        "frame step": options.frame_step,
    }
    outputs = _writers(options, metadata, inputs)
    with open_journal(options.out) as journal:
        done = resume(journal, options.out, settings, inputs)
        claim_outputs(outputs, journal)
        with journal.locked():
            for folder in filter(None, (options.annotated, options.crops)):
                claim_folder(folder, journal.fact("id"))
        result = DetectResult(metadata, inputs, list(outputs), len(done))
        result.notes += _work_through(options, predictor, inputs, journal, done)
        with journal.locked():
            if len(journal) < len(inputs.names):
                return None
            for path, writer in outputs.items():
                records = journal.records()
                text = writer(result.count(records) if path == options.out else records)
                if aside := publish(path, text, journal):
                    result.notes.append(f"The earlier {path.name} differed, and is now {aside}.")
            journal.set_fact("finished", True)
    return result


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


def _writers(options: DetectOptions, metadata: ModelMetadata, inputs: Inputs) -> dict[Path, Writer]:
    outputs: dict[Path, Writer] = {}
    for path in filter(None, (options.out, options.csv)):
        if path.suffix.lower() == ".csv":
            outputs[path] = lambda records: writers.table_csv(records, metadata)
        else:
            outputs[path] = lambda r: writers.megadetector_json(r, metadata, options.model.name)
    if options.coco is not None:
        if options.coco_ids is None:
            ids = writers.CocoIds.numbered(inputs.names, metadata)
        else:
            ids = writers.CocoIds.from_labels(options.coco_ids, inputs.names, metadata)
        outputs[options.coco] = lambda records: writers.coco_results(records, metadata, ids)
    return outputs


def _work_through(
    options: DetectOptions, predictor: Predictor, inputs: Inputs, journal: Journal, done: set[str]
) -> list[str]:
    """This rank's share of the files. Returns notes on those that could not be annotated."""
    rank, ranks = current_rank()[:2]
    own_files = inputs.names[rank::ranks]
    review = Review(predictor.metadata, options.annotated, options.crops)
    reviews = bool(options.annotated or options.crops)
    names = own_files if reviews else [name for name in own_files if name not in done]

    def work(item: tuple[str, Record | None]) -> tuple[Record | None, str, str | None]:
        name, earlier = item
        path = inputs.path(name)
        stamp_before = stamp(path)  # so that a file still being copied counts as changed
        record = earlier or examine(path, name, predictor, videos, options.frame_step)
        problem = review.write(path, record, videos, is_new=not earlier) if reviews else None
        return None if earlier else record, stamp_before, problem

    title = f"detect ({predictor.backend.name})"
    bar = progress_bar(title, len(own_files), len(own_files) - len(names), unit=" files")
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
