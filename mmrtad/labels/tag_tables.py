"""Species tags from a table that a person filled in."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from mmrtad.errors import InputError, list_first
from mmrtad.labels.loading import first_characters
from mmrtad.labels.options import LabelOptions
from mmrtad.labels.raw import RawLabels, class_key
from mmrtad.labels.species_tags import EMPTY, Tags, species_in
from mmrtad.utils.files import walk_files
from mmrtad.utils.images import is_image
from mmrtad.utils.paths import PathMatcher, path_key, stem_key
from mmrtad.utils.tables import (
    TABLE_SUFFIXES,
    NoHeaderError,
    Table,
    header_key,
    parse_count,
    read_table,
)

# Each column's names, the most specific first.
_IMAGE = "(image|img|picture|photo|media)"
_FILE = (
    f"({_IMAGE}|full)?(file)?path",
    f"{_IMAGE}?file",
    f"{_IMAGE}?filename",
    f"{_IMAGE}(name)?",
    "relativepath",
)
_FOLDER = ("relativepath", "directory|dir|folder(name|path)?")
_SPECIES = tuple(
    rf"(first|second|third|primary|secondary|other|additional)?({name})\d*"
    for name in (
        "species",
        "speciesname",
        "(species)?common(name)?|vernacularname",
        "(species)?(scientific|latin)(name)?",
        "speciescode",
        "taxon(name)?",
        "label",
        "class(name)?",
        "category",
        "tags?",
    )
)
_IS_EMPTY = "(is)?(empty|blank)"
_LOCATION = (
    *(f"{name}(id|name|code)?" for name in ("location", "site", "(camera)?station", "camera")),
    "deployment(id)?",
)
_SEQUENCE = ("seq(uence)?(id)?", "eventid")
_COUNT = "(species|animal|individual)?count|(n|number(of)?)?(individuals|animals)|groupsize"
_CONFIDENCE = "(max|det|detection|detector|class|classification|prediction)*(conf(idence)?|score)"
_FROM_RECORDS = "identifiedby|reviewreason"  # columns of the tables that `records` writes
_BOX = "bbox.*|[xy](min|1)?"
_NAMED_AS_TAGS = re.compile(r"(?<![a-z])(tag|species|label|annot)", re.IGNORECASE)
_FRACTION = re.compile(r"0?[.,]\d+")
_NOT_A_NAME = re.compile(r"[\W\d_tTzZ]*(am|pm)?|true|false|yes|no", re.IGNORECASE)


def read_tag_table(path: Path, options: LabelOptions) -> Table:
    """Read the table of tags that the user named."""
    files, species = _column_names(options)
    required = {options.file_column or "file": files}
    for header in options.species_column:
        required[header] = (header_key(header),)
    try:
        return read_table(path, required if options.species_column else required | species)
    except NoHeaderError as error:
        advice = "name them with --file-column and --species-column"
        raise NoHeaderError(
            f"{str(error).removesuffix('.')}; {advice}.", error.first_rows
        ) from None


def tag_table_in(folder: Path, options: LabelOptions, raw: RawLabels) -> Table | None:
    """The folder's one table of a person's tags. Tables of other things are passed over."""
    tables = []
    for path in map(Path, walk_files(folder, max_depth=0)):
        is_lock = path.name.startswith("~$")  # Excel's, while the workbook is open
        is_table = path.suffix.lower() in TABLE_SUFFIXES and not is_lock
        if is_table and (table := _read_if_tags(path, options, raw)):
            tables.append(table)
    if len(tables) > 1:
        names = list_first(table.path for table in tables)
        raise InputError(f"{names} all have species tags; choose one with --species.")
    return tables[0] if tables else None


def is_model_made(table: Table) -> bool:
    """Whether a table has a model's confidences, as `detect`'s and MegaDetector's do."""
    scores = table.column(_CONFIDENCE)
    has_boxes = bool(table.find(_CONFIDENCE) and table.find(_BOX))
    return has_boxes or any(map(_FRACTION.fullmatch, scores))


def tags_from_table(
    names: Sequence[str],
    table: Table,
    options: LabelOptions,
    raw: RawLabels,
    every_row: bool = False,
) -> list[Tags | None]:
    """Take each image's tags from a table, whose paths may be longer or shorter than `names`.

    Args:
        every_row: Also take the station or the time from a row that has no species.
    """
    rows = _tags_by_path(table, options, raw, every_row)
    has_suffixes = any(map(is_image, rows))
    matcher = PathMatcher(names if has_suffixes else [stem_key(name) for name in names])
    tags: list[Tags | None] = [None] * len(names)
    for key, row in rows.items():
        matches = matcher.candidates(key)
        if len(matches) > 1:
            raise InputError(
                f"{table.path} tags {key}, which could be"
                f" {list_first((names[i] for i in matches), 2)}; give each file's folder too."
            )
        if not matches:
            raw.problems.add("tag for a file that the results do not list, not used", key)
        elif tags[matches[0]] is not None:
            raise InputError(f"{table.path} has several paths that could be {names[matches[0]]}.")
        else:
            tags[matches[0]] = row
    if not any(tags):
        raise InputError(f"No file that {table.path} tags is listed in {raw.source}.")
    return tags


def _column_names(options: LabelOptions) -> tuple[Sequence[str], dict[str, Sequence[str]]]:
    files = (header_key(options.file_column),) if options.file_column else _FILE
    named = "|".join(map(header_key, options.species_column))
    return files, {"species": (named,) if named else _SPECIES}


def _read_if_tags(path: Path, options: LabelOptions, raw: RawLabels) -> Table | None:
    """Read a table that tags images, and refuse one that may: folders must not stand in for it."""
    files, species = _column_names(options)
    is_named_as_tags = _NAMED_AS_TAGS.search(path.name) is not None
    try:
        table = read_table(path, {"file": files})
    except NoHeaderError as error:
        is_blank = not any(map(any, error.first_rows))
        if _lists_images(error.first_rows) or (is_blank and is_named_as_tags):
            raise _unknown_columns(path, "file", error.first_rows[:1]) from None
        return None
    except InputError as error:
        if is_named_as_tags or ".jpg" in first_characters(path).lower():
            raise
        raw.problems.add("table that cannot be read, passed over", error)
        return None
    columns = table.find(*species["species"])
    is_numbered = (
        columns == table.find("category") and "".join(table.column("category")).isdecimal()
    )
    if table.find(_FROM_RECORDS) and table.find("datetimeoriginal"):
        return None
    if is_model_made(table) or is_numbered:
        raw.notes.append(f"{path.name} holds a model's output, so it is not taken for tags.")
        return None
    if columns:
        return read_tag_table(path, options) if options.species_column else table
    known = (*files, *_FOLDER, *_LOCATION, *_SEQUENCE, "split", "burst")
    others = set(range(len(table.headers))).difference(*(table.find(name) for name in known))
    has_names = not all(_NOT_A_NAME.fullmatch(row[i]) for row in table.rows for i in others)
    if _lists_images(table.rows) and (has_names or is_named_as_tags):
        raise _unknown_columns(path, "species", [table.headers])
    return None


def _lists_images(rows: Sequence[list[str]]) -> bool:
    return any(map(is_image, chain.from_iterable(rows)))


def _unknown_columns(path: Path, role: str, rows: Sequence[list[str]]) -> InputError:
    headers = list_first(chain.from_iterable(rows), 12) or "none"
    return InputError(
        f"{path} may hold tags, but has no known {role} column (it has {headers}); name the"
        " columns with --file-column and --species-column, or take the species from folders"
        " with --species-level."
    )


def _tags_by_path(
    table: Table, options: LabelOptions, raw: RawLabels, every_row: bool
) -> dict[str, Tags]:
    file_names, species_names = _column_names(options)
    files, folders = table.column(*file_names), table.column(*_FOLDER)
    if not any(map(is_image, files)) and not options.file_column:  # a `path` may be the folder
        with_images = (name for name in _FILE if any(map(is_image, table.column(name))))
        if name := next(with_images, None):
            files, folders = table.column(name), files
    columns = table.find(*species_names["species"])
    meaning = cache(lambda tag: species_in(tag, raw.renaming))
    # Two spellings of one site must not fall on both sides of a split.
    spellings: dict[str, str] = {}
    location_of = cache(lambda cell: spellings.setdefault(class_key(cell).rstrip("."), cell))
    tags: dict[str, Tags] = {}
    for row, file, folder, is_empty, location, sequence, time, count in zip(
        table.rows,
        files,
        folders,
        table.column(_IS_EMPTY),
        table.column(*_LOCATION),
        table.column(*_SEQUENCE),
        table.times(),
        table.column(_COUNT),
        strict=True,
    ):
        species = [name for i in columns for name in meaning(row[i])]
        if len(species) > 1:  # `none` as the second species
            species = [name for name in species if name != EMPTY] or [EMPTY]
        elif not species and is_empty.lower() in ("true", "1", "yes", "y", "x"):
            species = [EMPTY]
        if (species or (every_row and (location or time))) and (key := path_key(file)):
            if folder and "/" not in key:
                key = path_key(f"{folder}/{key}")
            if key not in tags:
                tags[key] = Tags([], location_of(location) or None, sequence or None, time)
            tags[key].species += species
            if len(species) == 1 and count and (number := parse_count(count)):
                # A file may have a row for the females and one for the young.
                counts = tags[key].counts = tags[key].counts or {}
                counts[species[0]] = counts.get(species[0], 0) + number
    return tags
