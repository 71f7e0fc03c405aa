"""The options that say how a model runs, for every command that runs one."""

from dataclasses import dataclass
from typing import Annotated

from mmrtad.inference.backends import BACKENDS
from mmrtad.structures.sizes import SIZE, TILE
from mmrtad.utils.options import SCORE, TEXT, Flag, Options, one_of

Device = Annotated[str, Flag(TEXT, "cpu, cuda or cuda:N (default: a GPU if any)")]


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions(Options):
    """Where and how a model runs."""

    threshold: Annotated[float | None, Flag(SCORE, "default: the model's")] = None
    size: Annotated[int | None, Flag(SIZE, "the longer side (default: the model's)")] = None
    backend: Annotated[str, Flag(one_of(*BACKENDS))] = "auto"
    device: Device = "auto"
    precision: Annotated[
        str,
        Flag(
            one_of("auto", "fp32", "half"),
            "auto: bf16 in OpenVINO if the CPU has it; half: 16-bit on any device that has it",
        ),
    ] = "auto"


@dataclass(frozen=True, kw_only=True)
class TileOptions(RuntimeOptions):
    """For those who can also look at an image in tiles."""

    tile: Annotated[
        int | None, Flag(TILE, "also look in tiles with this side, for small animals")
    ] = None
