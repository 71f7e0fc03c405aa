"""The options of `records`."""

import math
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from mmrtad.errors import InputError
from mmrtad.labels.options import LabelOptions
from mmrtad.utils.options import PATH, SCORE, TEXT, AnyPath, Flag, Kind, one_of

_MINUTES = Kind(float, "minutes, from 0 up", "MINUTES", lambda x: 0 <= x < math.inf)
_DESIGN = one_of(
    "simpleRandom",
    "systematicRandom",
    "clusteredRandom",
    "experimental",
    "targeted",
    "opportunistic",
)


@dataclass(frozen=True)
class RecordsOptions(LabelOptions):
    """What `records` reads, and what it writes."""

    results: Annotated[AnyPath, Flag(PATH, "detect's, MegaDetector's or SpeciesNet's", "RESULTS")]
    _: KW_ONLY
    out: Annotated[AnyPath, Flag(PATH, "the record table", "FILE.csv")]
    species: Annotated[
        AnyPath | None, Flag(PATH, "a person's tags, which outrank the model's", "TABLE")
    ] = None
    drop: Annotated[tuple[str, ...] | Any, Flag(TEXT, "species that get no rows", many=True)] = ()
    images: Annotated[
        AnyPath | None, Flag(PATH, "where the files are (default: beside the results)", "DIR")
    ] = None
    gap: Annotated[float, Flag(_MINUTES, "between independent records (default: 30)")] = 30
    gap_from: Annotated[
        str, Flag(one_of("end", "start"), "of the event before (default: its end)")
    ] = "end"
    threshold: Annotated[float | None, Flag(SCORE, "default: the one in the results")] = None
    sorted: Annotated[
        AnyPath | None, Flag(PATH, "copy the files into Station/Species folders", "DIR")
    ] = None
    deployments: Annotated[
        AnyPath | None, Flag(PATH, "each station's dates, place and time zone", "TABLE")
    ] = None
    camtrap_dp: Annotated[AnyPath | None, Flag(PATH, "write a Camtrap DP package", "DIR")] = None
    contributor: Annotated[
        tuple[str, ...] | Any, Flag(TEXT, "who the package credits", many=True)
    ] = ()
    sampling_design: Annotated[
        str | None, Flag(_DESIGN, "the package's (default: opportunistic)", "DESIGN")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.camtrap_dp and not self.deployments:
            raise InputError(
                "--camtrap-dp needs --deployments, a table of each station's latitude, longitude"
                " and time zone."
            )
        if (self.contributor or self.sampling_design) and not self.camtrap_dp:
            raise InputError("--contributor and --sampling-design are for --camtrap-dp.")
        if (self.file_column or self.species_column) and not self.species:
            raise InputError("--file-column and --species-column are for the table in --species.")

    @property
    def review(self) -> Path:
        """The table of files for a person to look at."""
        return self.out.with_suffix(".review.csv")

    @property
    def page(self) -> Path:
        """The summary page."""
        return self.out.with_suffix(".html")
