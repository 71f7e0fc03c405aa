"""Species tags for images, from a table or from folder names."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mmrtad.errors import InputError, list_first
from mmrtad.labels.loading import MAX_SET_BYTES, load_text
from mmrtad.labels.raw import class_key
from mmrtad.utils.files import walk_files
from mmrtad.utils.paths import PathMatcher, base_name, folder_of, path_key

# Headers in lower case without spaces or punctuation, the most specific first.
_COLUMNS = {
    "file": ("filepath", "path", "file", "filename", "image", "imagename", "picture", "photo"),
    "folder": ("relativepath",),  # Timelapse's
    "species": ("species", "commonname", "scientificname", "label", "class", "category", "tag"),
    "location": ("location", "locationid", "site", "station", "camera", "deploymentid"),
    "sequence": ("seqid", "sequence", "sequenceid", "eventid"),
}
_HEADER_SEARCH_LINES = 20
_CAMERA_FOLDER = re.compile(
    r"dcim|\d{3}\w{5}|\d+|images|pictures|photos|train|val|test|", re.IGNORECASE
)


@dataclass
class Tags:
    """What is known of an image besides its boxes."""

    species: list[str] = field(default_factory=list)
    location: str | None = None
    sequence: str | None = None


def table_in(folder: Path) -> Path | None:
    """The folder's one CSV file of species tags."""
    tables = []
    for path in map(Path, walk_files(folder, max_depth=0)):
        if path.suffix.lower() == ".csv":
            lines = _open_table(path)
            with suppress(InputError, csv.Error):  # a table of something else
                _find_header(path, lines)
                tables.append(path)
    if len(tables) > 1:
        raise InputError(f"{list_first(tables)} all have species tags; choose one with --species.")
    return tables[0] if tables else None


def tags_from_folders(names: Sequence[str], origin: Path) -> list[Tags | None]:
    """Take each image's species from the name of its folder."""
    folders = [base_name(folder_of(name)) for name in names]
    for name, folder in zip(names, folders, strict=True):
        if _CAMERA_FOLDER.fullmatch(folder):
            raise InputError(
                f"{origin} lists {name}, whose folder is not named after a species;"
                " give the species in a CSV file with --species."
            )
    return [Tags([folder]) for folder in folders]


def tags_from_table(names: Sequence[str], table: Path) -> list[Tags | None]:
    """Take each image's tags from a table, whose paths may be longer or shorter than `names`."""
    rows = _read_table(table)
    matcher = PathMatcher(names)
    tags: list[Tags | None] = [None] * len(names)
    for key, row in rows.items():
        matches = matcher.candidates(key)
        if len(matches) > 1:
            raise InputError(
                f"{table} tags {key}, which could be {list_first((names[i] for i in matches), 2)};"
                " give each file's folder too."
            )
        for index in matches:
            if tags[index] is not None:
                raise InputError(f"{table} has several paths that could be {names[index]}.")
            tags[index] = row
    return tags


def _open_table(path: Path) -> io.StringIO:
    return io.StringIO(load_text(path, MAX_SET_BYTES), newline="")


def _read_table(path: Path) -> dict[str, Tags]:
    lines = _open_table(path)
    rows: dict[str, Tags] = defaultdict(Tags)
    try:
        delimiter, columns, width = _find_header(path, lines)
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            if any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"{path} has a row with more cells than its header: {list_first(row)}."
                )
            cells = {role: row[i].strip() for role, i in columns.items() if i < len(row)}
            if cells.get("file") and cells.get("species"):
                tags = rows[path_key(f"{cells.get('folder', '')}/{cells['file']}")]
                tags.species.append(cells["species"])
                # Two spellings of one site must not fall on both sides of a split.
                tags.location = class_key(cells.get("location", "")) or None
                tags.sequence = cells.get("sequence") or None
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}.") from error
    return rows


def _find_header(path: Path, lines: io.StringIO) -> tuple[str, dict[str, int], int]:
    """Read up to the header, and give its delimiter, each role's column and its cell count."""
    for _ in range(_HEADER_SEARCH_LINES):
        line = lines.readline()
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            headers = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            columns = {
                role: headers.index(present[0])
                for role, known in _COLUMNS.items()
                if (present := [header for header in known if header in headers])
            }
            if {"file", "species"} <= columns.keys():
                return delimiter, columns, len(cells)
    raise InputError(f"{path} has no header row with a `file` and a `species` column.")
