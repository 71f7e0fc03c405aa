"""The options that say how labels are read, for every command that reads them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from mmrtad.errors import InputError
from mmrtad.utils.options import COUNT, PATH, TEXT, AnyPath, AnyPaths, Flag, Kind, Options

_HEADER = Kind(str, "a column's header", "HEADER", lambda text: any(map(str.isalnum, text)))
_RENAMING = Kind(str, "OLD=NEW", "OLD=NEW", lambda text: all(map(str.strip, text.rpartition("="))))

Data = Annotated[AnyPaths, Flag(PATH, "labelled pictures: folders or label files", many=True)]


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    """How labels are read. A field added here is also an argument of `LabelDataset`."""

    species: Annotated[
        AnyPath | None,
        Flag(
            PATH,
            "species tags for MegaDetector results (default: a table beside them)",
            "TABLE",
        ),
    ] = None
    file_column: Annotated[str | None, Flag(_HEADER, "the tag table's column of picture files")] = (
        None
    )
    species_column: Annotated[
        tuple[str, ...] | Any, Flag(_HEADER, "the tag table's columns of species", many=True)
    ] = ()
    species_level: Annotated[
        int | None,
        Flag(COUNT, "take species from folders: 1 is a picture's own, 2 the one above it"),
    ] = None
    rename: Annotated[
        tuple[str, ...] | Any,
        Flag(_RENAMING, "rename classes; those given one name are merged", many=True),
    ] = ()
    drop: Annotated[
        tuple[str, ...] | Any,
        Flag(TEXT, "classes not to learn or score; their boxes are never background", many=True),
    ] = ()

    def __post_init__(self) -> None:
        if isinstance(self.rename, Mapping):
            object.__setattr__(self, "rename", [f"{a}={b}" for a, b in self.rename.items()])
        super().__post_init__()
        if self.species_level and (self.species or self.file_column or self.species_column):
            raise InputError("Species come from folders (--species-level) or a table, not both.")

    def label_settings(self) -> dict[str, Any]:
        """The label options that are set, as plain values for a config's data set."""
        settings = {}
        for field in fields(LabelOptions):
            value = getattr(self, field.name)
            if value != field.default:
                settings[field.name] = os.path.abspath(value) if isinstance(value, Path) else value
        return settings
