"""The options that say how labels are read, for every command that reads them."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from mmrtad.utils.options import PATH, AnyPath, AnyPaths, Flag, Options

Data = Annotated[AnyPaths, Flag(PATH, "labelled pictures: folders or label files", many=True)]


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    """How labels are read. A field added here is also an argument of `LabelDataset`."""

    species: Annotated[
        AnyPath | None,
        Flag(
            PATH,
            "species tags for MegaDetector results (default: one beside them, else folder names)",
            "CSV",
        ),
    ] = None

    def label_settings(self) -> dict[str, Any]:
        """The label options that are set, as plain values for a config's data set."""
        settings = {}
        for field in fields(LabelOptions):
            value = getattr(self, field.name)
            if value != field.default:
                settings[field.name] = os.path.abspath(value) if isinstance(value, Path) else value
        return settings
