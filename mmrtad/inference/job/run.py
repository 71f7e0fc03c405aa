"""`mmrtad detect`: a resumable job from a camera-trap folder to result files."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mmrtad.errors import InputError
from mmrtad.inference.backends import model_parts
from mmrtad.inference.job import resuming, writers
from mmrtad.inference.job.inputs import Inputs, find_inputs
from mmrtad.inference.job.journal import Journal, journal_path, open_journal
from mmrtad.inference.job.locks import Membership
from mmrtad.inference.job.neighbourhoods import follow_neighbours
from mmrtad.inference.job.options import DetectOptions
from mmrtad.inference.job.records import REVIEW_FLOOR, Record
from mmrtad.inference.job.result import DetectResult
from mmrtad.inference.job.review import claim_folder, track_older_copies
from mmrtad.inference.job.work import work_through
from mmrtad.inference.loading import load_model
from mmrtad.inference.predictor import Predictor
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.files import file_digest

Writer = Callable[[Iterator[Record]], Iterator[str]]


def detect(options: DetectOptions) -> DetectResult | None:
    """Run a job. Under torchrun, all ranks but the one that writes the results return None."""
    _check_outputs(options)
    inputs = find_inputs(options.inputs)
    backend, metadata = load_model(options.model, options)
    floor = min(REVIEW_FLOOR, metadata.empty_threshold)
    predictor = Predictor(backend, metadata, floor, metadata.threshold, options.tile)
    outputs = _writers(options, metadata, inputs)
    with Membership() as member, open_journal(options.out) as journal:
        with journal.locked():  # so that a refusal changes nothing
            if member.join(journal, options.out, inputs.names):
                _resume(options, metadata, inputs, journal)
            _claim(options, outputs, journal, member)
        progress = work_through(options, predictor, inputs, journal, member.rank)
        with journal.locked():
            if (reports := member.leave(journal, progress)) is None:
                return None
            result = DetectResult(metadata, inputs, list(outputs))
            for resumed, problems in reports:
                result.resumed += resumed
                result.unread += problems
                result.notes += [f"Not annotated or cropped: {why}" for why in problems.values()]
            for path, writer in outputs.items():
                records = journal.records()
                text = writer(result.count(records) if path == options.out else records)
                if aside := resuming.publish(path, text, journal):
                    result.notes.append(f"The earlier {path.name} differed, and is now {aside}.")
            journal.set_fact("finished", True)
    return result


def _resume(
    options: DetectOptions, metadata: ModelMetadata, inputs: Inputs, journal: Journal
) -> None:
    settings = {
        "model": "".join(map(file_digest, model_parts(options.model))),
        "size": metadata.size,
        "frame step": options.frame_step,
        "tile": options.tile,
    }
    if held := journal.fact("job"):
        journal.set_fact("job", {"tile": None} | held)  # 0.2.0 had no tiles
    if journal.fact("job") == settings:
        track_older_copies(journal, metadata)
    resuming.resume(journal, options.out, settings, inputs)
    resuming.follow_settings(journal, metadata, [options.backend, options.precision])
    if metadata.context:
        follow_neighbours(journal, inputs)


def _claim(
    options: DetectOptions, files: Iterable[Path], journal: Journal, member: Membership
) -> None:
    for path in files:
        resuming.claim_output(path, journal)
        if path != options.out:
            member.hold(path)
    for folder in filter(None, (options.annotated, options.crops)):
        claim_folder(folder, journal.fact("id"), member.hold)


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
        resuming.refuse_foreign(options.out, None)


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
