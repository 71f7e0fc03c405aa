"""The flow of `records`: check the outputs, read, work out the events, and write."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from mmrtad.errors import InputError, list_first
from mmrtad.labels.raw import Renaming
from mmrtad.reports.records import copies, package, page, places, sorting, tables
from mmrtad.reports.records.events import Event
from mmrtad.reports.records.options import RecordsOptions
from mmrtad.reports.records.results import Results, read_results
from mmrtad.reports.records.survey import Survey, work_out
from mmrtad.survey.deployments import Deployments
from mmrtad.utils.files import check_output, contains
from mmrtad.utils.memory import gc_paused


@dataclass
class RecordsResult:
    """What `records` found and wrote.

    Attributes:
        events: The rows of the record table, each with `station`, `species`, `start`, `end`,
            `count` and `by_person`.
        review: How many files are listed for review, for each reason.
    """

    events: list[Event] = field(repr=False)
    files: int
    stations: list[str]
    review: dict[str, int]
    notes: list[str]
    written: list[Path]


@gc_paused()
def make_records(options: RecordsOptions) -> RecordsResult:
    """Turn a results file into the record table, and whatever else the options ask for."""
    _check_outputs(options)
    deployments = Deployments(options.deployments) if options.deployments else None
    results = _read(options)
    sorter = sorting.Sorter(options.sorted, results) if options.sorted else None
    survey = work_out(results, options, deployments, sorter)
    exchange = package.Package(survey, options) if options.camtrap_dp else None

    reasons = dict(Counter(reason for _, reason, _ in tables.for_review(survey)))
    notes, written = _notes(survey), [options.out, options.review, options.page]
    tables.write_records(options.out, survey)
    tables.write_review(options.review, survey)
    page.write_page(options.page, survey, options, reasons)
    if sorter and options.sorted:
        if absent := sorter.write():
            notes.append(f"Not sorted, as they cannot be read from {results.root}: {absent} files")
        written.append(options.sorted)
    if exchange and options.camtrap_dp:
        exchange.write(options.camtrap_dp)
        written.append(options.camtrap_dp)
        if undated := sum(file.time is None for file in results.files):
            notes.append(f"Not in the package, as they have no time: {undated} files")
        if not (options.contributor and options.sampling_design):
            notes.append(
                "Before you publish the package, give --contributor and --sampling-design."
            )
    return RecordsResult(
        survey.events, len(results.files), list(survey.stations), reasons, notes, written
    )


def _check_outputs(options: RecordsOptions) -> None:
    check_output(options.out, (".csv",), _starts_with(tables.RECORD_HEADER))
    check_output(options.review, is_own=_starts_with(tables.REVIEW_HEADER))
    check_output(options.page, is_own=contains(page.SIGNATURE))
    inputs = [os.path.realpath(path) for path in (options.species, options.deployments) if path]
    for path in (options.out, options.review):
        if os.path.realpath(path) in inputs:
            raise InputError(f"{path} is both read and written; give --out another name.")
    folders = [folder.resolve() for folder in (options.sorted, options.camtrap_dp) if folder]
    for first, second in combinations(folders, 2):
        if first.is_relative_to(second) or second.is_relative_to(first):
            raise InputError(
                f"--sorted and --camtrap-dp both write into {first}; name two folders."
            )
    if options.camtrap_dp and options.out.resolve().is_relative_to(options.camtrap_dp.resolve()):
        raise InputError(f"{options.out} would lie in the package; put it beside that folder.")


def _starts_with(header: str) -> Callable[[Path], bool]:
    def is_own(path: Path) -> bool:
        with path.open("rb") as file:
            return header.encode() in file.read(len(header) + 3)  # after a byte-order mark

    return is_own


def _read(options: RecordsOptions) -> Results:
    results = read_results(options.results, Renaming(options.rename))
    if options.threshold is not None:
        doubtful = min(results.thresholds.doubtful, options.threshold)
        results.thresholds = results.thresholds._replace(
            confident=options.threshold, doubtful=doubtful
        )
    is_on_disk = places.locate_files(results, options.images)
    places.refuse_duplicates(results.files, results.path)
    is_undated = all(file.time is None for file in results.files) and not options.species
    if not is_on_disk and (options.sorted or is_undated):
        raise InputError(
            f"The files of {results.path}, as {results.files[0].name}, are not in {results.root};"
            " name their folder with --images."
        )
    if options.sorted:
        copies.check_folder(options.sorted, sorting.PURPOSE, results.root)
    if options.camtrap_dp:
        copies.check_folder(options.camtrap_dp, package.PURPOSE, results.root)
    if is_on_disk:
        places.read_missing_times(results)
    return results


def _notes(survey: Survey) -> list[str]:
    notes = [
        f"{problem.count} x {problem.kind}: {list_first(problem.examples, 3)}"
        for problem in survey.problems.values()
    ]
    reset = [name for name, own in survey.stations.items() if any(f.is_misdated for f in own)]
    if reset:
        notes.append(f"A camera's clock seems to have been reset at {list_first(reset, 20)}.")
    if survey.repeats:
        stations = dict.fromkeys(repeat.station for repeat in survey.repeats)
        notes.append(
            f"A box stays in one place at {list_first(stations)}: a likely false alarm, kept and"
            " marked. The page has its crop."
        )
    table = survey.deployments
    if table and (absent := [name for name in survey.stations if not table.at(name)]):
        notes.append(f"{table.path} has no row for the station {list_first(absent)}.")
    return notes
