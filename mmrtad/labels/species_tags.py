"""What a species tag means, and tags from the names of folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from mmrtad.errors import InputError, list_first
from mmrtad.labels.raw import Renaming, class_key, means_empty
from mmrtad.utils.paths import folder_of

EMPTY = "empty"
UNKNOWN = "unknown"
_MISSING = re.compile(r"n[/.]?a\.?|nan|null|#.*|[-\u2013\u2014_.]*")
_UNKNOWN = re.compile(
    r"(unk|unid|unknown|unidentifi(ed|able)|undetermined|unsure|uncertain|not sure)([\W_].*)?"
    r"|[^?]*\?.*|unclassified|unsorted|untagged|no cv result"
)
# Not within brackets, nor in a name such as `black and white colobus`.
_BETWEEN_SPECIES = re.compile(
    r"(?:[,;/|+\n]| or |(?<!black)(?<!black )(?<!red)(?<!red )(?: and |&))(?![^()]{0,200}\))",
    re.IGNORECASE,
)
_CAMERA_FOLDER = re.compile(r"dcim|\d{3}\w{5}", re.IGNORECASE)
_NO_SPECIES_FOLDER = re.compile(
    r".*\d.*|.|dcim|images|pictures|photos|train|val|test"
    r"|(?i:station|site|camera|cam|trap|location|plot|card)([-_ ].*|[A-Z])?"
)


@dataclass(slots=True)
class Tags:
    """What is known of an image besides its boxes."""

    species: list[str] = field(default_factory=list)  # may hold EMPTY and UNKNOWN
    location: str | None = None
    sequence: str | None = None
    time: str | None = None
    frame: int | None = None  # its place among the camera's files
    original: str | None = None  # of a sorted copy
    counts: dict[str, int] | None = None  # of individuals, for the species that have one


def species_in(tag: str, renaming: Renaming) -> list[str]:
    """The species that one tag names, with `EMPTY` and `UNKNOWN` for their spellings.

    `deer, fox` gives two and `#N/A` none. A tag that is renamed as a whole is one species.
    """
    if class_key(tag) in renaming.new_names:
        parts = [tag]
    elif _MISSING.fullmatch(class_key(tag)):
        parts = []
    else:
        parts = [part.strip() for part in _BETWEEN_SPECIES.split(tag) if class_key(part)]
    species = []
    for name in map(renaming.apply, parts):
        if _UNKNOWN.fullmatch(class_key(name)):
            species.append(UNKNOWN)
        else:
            species.append(EMPTY if means_empty(name) else name)
    return species


def tags_from_folders(
    names: Sequence[str], origin: Path, level: int | None, renaming: Renaming
) -> list[Tags | None]:
    """Take each image's species from the name of a folder above it.

    Args:
        level: 1 for the image's own folder, 2 for the one above; None if only one can be meant.
    """
    folders = [folder_of(name) for name in names]
    parts = {folder: [part for part in folder.split("/") if part] for folder in folders}
    if level is None:
        chosen = _only_species_folders(parts, origin)
    else:
        chosen = {folder: own[-level] for folder, own in parts.items() if len(own) >= level}
    tags = {folder: Tags(species_in(name, renaming)) for folder, name in chosen.items()}
    return [tags.get(folder) for folder in folders]


def _only_species_folders(parts: dict[str, list[str]], origin: Path) -> dict[str, str]:
    """For each path, the one folder in it that can be a species."""
    levels = zip(*parts.values(), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    if len(parts) == 1:
        shared = max(0, shared - 1)
    candidates = {folder: _candidates(own, shared) for folder, own in parts.items()}
    # Stations are not called `empty` or `unknown`, so such a name shows the species' level.
    depths = {
        depth
        for folder, own in candidates.items()
        for depth in own
        if means_empty(name := parts[folder][depth]) or _UNKNOWN.fullmatch(class_key(name))
    }
    chosen = {}
    species_by_station = defaultdict(set)
    for folder, own in candidates.items():
        if len(own) > 1 and len(depths) == 1:
            own = [depth for depth in own if depth in depths]
        if len(own) != 1:
            raise _cannot_tell(origin, folder, [parts[folder][depth] for depth in own])
        chosen[folder] = parts[folder][own[0]]
        for station in parts[folder][own[0] + 1 :]:
            species_by_station[station].add(chosen[folder])
    # `deer/ST01` is told from `north/ST01` by a station that has seen two species.
    at_last_level = {name for folder, name in chosen.items() if name == parts[folder][-1]}
    if not depths and all(len(seen) == 1 for seen in species_by_station.values()):
        for folder, name in chosen.items():
            if name not in at_last_level:
                raise _cannot_tell(origin, folder, parts[folder][shared:])
    return chosen


def _candidates(parts: list[str], shared: int) -> list[int]:
    """The depths at which a path may name a species, below those that all paths share."""
    if parts and _CAMERA_FOLDER.fullmatch(parts[-1]):  # as it came off the card
        return []
    return [
        depth
        for depth in range(shared, len(parts))
        if not _NO_SPECIES_FOLDER.fullmatch(parts[depth])
        and not _NO_SPECIES_FOLDER.fullmatch(parts[depth].lower())
    ]


def _cannot_tell(origin: Path, folder: str, names: Sequence[str]) -> InputError:
    doubt = f"any of {list_first(names)} could be" if names else "no folder seems to be"
    return InputError(
        f"{origin} lists pictures in {folder or 'its own folder'}, where {doubt} the species;"
        " give a table of tags with --species, or the folder with --species-level (1 is the"
        " picture's own, 2 the one above it)."
    )
