"""The options of `train` and `test`, which are those of mmdet's tools."""

from argparse import SUPPRESS
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from mmrtad.inference.options import Device
from mmrtad.labels.options import Data, LabelOptions
from mmrtad.utils.options import COUNT_OR_ZERO, SWITCH, TEXT, Flag, Kind, one_of

_SECONDS = Kind(float, "a number of seconds", "SECONDS")


@dataclass(frozen=True)
class ToolOptions(LabelOptions):
    """What both tools take."""

    config: Annotated[str, Flag(TEXT, "a file, or the name of a shipped one", "CONFIG")]
    _: KW_ONLY
    data: Data = ()
    work_dir: Annotated[str | None, Flag(TEXT, metavar="DIR")] = None
    cfg_options: Annotated[tuple[str, ...], Flag(TEXT, metavar="KEY=VALUE", many=True)] = ()
    device: Device = "auto"
    launcher: Annotated[str, Flag(one_of("none", "pytorch", "slurm", "mpi"))] = "none"
    local_rank: Annotated[int, Flag(COUNT_OR_ZERO, SUPPRESS, alias="--local_rank")] = 0
    # mim passes on its `--gpus 0`, as `--device cpu`, only if the help names this flag.
    gpus: Annotated[int | None, Flag(COUNT_OR_ZERO, "for mim; 0 selects the CPU")] = None


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ToolOptions):
    """The options of `train`."""

    resume: Annotated[str | None, Flag(TEXT, metavar="CHECKPOINT", alone="auto")] = None
    amp: Annotated[bool, Flag(SWITCH, "fp16 on a GPU, bf16 on a CPU")] = False
    auto_scale_lr: Annotated[bool, Flag(SWITCH, "in proportion to the batch")] = False


@dataclass(frozen=True)
class TestOptions(ToolOptions):
    """The options of `test`."""

    checkpoint: Annotated[str, Flag(TEXT, metavar="CHECKPOINT")]
    _: KW_ONLY
    out: Annotated[str | None, Flag(TEXT, "dump the predictions to a .pkl", "FILE")] = None
    tta: Annotated[bool, Flag(SWITCH, "merge with the mirrored picture's boxes")] = False
    show: Annotated[bool, Flag(SWITCH)] = False
    show_dir: Annotated[str | None, Flag(TEXT, metavar="DIR")] = None
    wait_time: Annotated[float, Flag(_SECONDS)] = 2
