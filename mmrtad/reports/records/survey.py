"""Working out a survey's events from its results, tags and deployments. Nothing is written."""

from dataclasses import dataclass, field, replace

from mmrtad.labels.raw import EMPTY_NAMES, RawLabels, class_key
from mmrtad.labels.record import Problems
from mmrtad.labels.species_tags import UNKNOWN, Tags, tags_from_folders
from mmrtad.labels.tag_tables import is_model_made, read_tag_table, tags_from_table
from mmrtad.reports.records import places
from mmrtad.reports.records.events import Event, events_at
from mmrtad.reports.records.options import RecordsOptions
from mmrtad.reports.records.results import File, Results, seconds_of
from mmrtad.reports.records.sorting import Sorter
from mmrtad.reports.records.verdicts import Repeat, judge, mark_repeats
from mmrtad.survey.deployments import Deployment, Deployments
from mmrtad.survey.events import from_seconds


@dataclass
class Survey:
    """All that is known of the files, for the writers."""

    results: Results
    stations: dict[str, list[File]]  # each one's files by time, the undated ones last
    deployments: Deployments | None
    problems: Problems  # with the tags
    events: list[Event] = field(default_factory=list)
    repeats: list[Repeat] = field(default_factory=list)
    outside: set[File] = field(default_factory=set)  # of their station's deployments

    def deployment_of(self, file: File) -> Deployment | None:
        """The deployment that a dated file is from, or else the nearest at its station."""
        if self.deployments is None or file.time is None:
            return None
        time = from_seconds(file.time)
        # On the day of a change of cards, the later one.
        own = reversed(self.deployments.at(file.station))
        return min(own, key=lambda deployment: deployment.distance(time), default=None)


def work_out(
    results: Results,
    options: RecordsOptions,
    deployments: Deployments | None,
    sorter: Sorter | None,
) -> Survey:
    """Find each file's station and species, and then the events."""
    raw = RawLabels(results.path, "", results.names.renaming)
    tags = _stated_tags(results, options, raw)
    if sorter is not None:
        for file, species in sorter.corrections():
            tags[file] = replace(tags.get(file) or Tags(), species=species or [UNKNOWN])
            file.by_person = True
    raw.renaming.check(options.drop, results.path)
    names = [*results.names.all(), *results.names.renaming.seen, *EMPTY_NAMES]
    survey = Survey(results, places.by_station(results, tags, names), deployments, raw.problems)
    places.mark_reset_clocks(survey.stations)
    dropped = set(map(class_key, options.drop))
    gap, from_start = round(options.gap * 60, 6), options.gap_from == "start"
    for files in survey.stations.values():
        survey.repeats += mark_repeats(results, files, len(survey.repeats))
        judge(results, files, tags)
        left_out = [name for name in results.names.all() if class_key(name) in dropped]
        survey.events += events_at(files, results.boxes, gap, from_start, left_out)
    for file in results.files if deployments else ():
        deployment = survey.deployment_of(file)
        if deployment and deployment.distance(from_seconds(file.time or 0)):
            survey.outside.add(file)
    return survey


def _stated_tags(results: Results, options: RecordsOptions, raw: RawLabels) -> dict[File, Tags]:
    """The tags from a table or from folders. Their times replace the camera's."""
    names, by_person = [file.name for file in results.files], True
    if options.species:
        table = read_tag_table(options.species, options)
        listed = tags_from_table(names, table, options, raw, every_row=True)
        by_person = not is_model_made(table)
        for cell, stated in zip(table.time_cells(), table.times(), strict=True):
            if cell and stated is None:
                raw.problems.add("unclear time in the table, so the camera's is used", cell)
    elif options.species_level:
        listed = tags_from_folders(names, results.path, options.species_level, raw.renaming)
    else:
        return {}
    tags = {f: own for f, own in zip(results.files, listed, strict=True) if own}
    for file, own in tags.items():
        file.by_person = by_person and bool(own.species)
        time = seconds_of(own.time)
        # A spreadsheet drops the seconds, and that is no correction.
        if time is not None and (file.time is None or file.time - file.time % 60 != time):
            file.time = time
    return tags
