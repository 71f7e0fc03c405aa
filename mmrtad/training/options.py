"""The options of `fit`, `compare` and `levels`.

None asks for the default, which may depend on the data and the model.
"""

from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from mmrtad.inference.options import Device
from mmrtad.labels.options import Data, LabelOptions
from mmrtad.structures.ready_models import MODEL_FILE
from mmrtad.structures.sizes import SIZE
from mmrtad.training.model_zoo import DEFAULT_MODEL, MODELS
from mmrtad.utils.options import (
    COUNT,
    COUNT_OR_ZERO,
    FRACTION,
    PATH,
    SEED,
    SWITCH,
    TEXT,
    AnyPath,
    Flag,
    Kind,
    one_of,
)

_FACTOR = Kind(float, "a factor above 1, such as 1.5", "X", lambda x: 1 < x <= 100)
_MINUTES = Kind(float, "a number above 0, such as 30", "M", lambda x: 0 < x <= 1e6)
_ForgetClasses = Annotated[bool, Flag(SWITCH, "drop the model's classes that the data lacks")]


@dataclass(frozen=True, kw_only=True)
class RunOptions(LabelOptions):
    """What every command that trains needs."""

    data: Data
    out: Annotated[AnyPath, Flag(PATH, "where the run is kept", "DIR")]
    size: Annotated[int | None, Flag(SIZE, "default: by the boxes, or a model's own")] = None
    batch: Annotated[int | None, Flag(COUNT, "for each device (default: what fits, up to 24)")] = (
        None
    )
    corrupt: Annotated[
        float | None, Flag(FRACTION, "train with night, infrared, rain and blur")
    ] = None
    device: Device = "auto"


@dataclass(frozen=True, kw_only=True)
class ScheduleOptions(RunOptions):
    """How long a model trains, and how far it is pruned."""

    context: Annotated[
        str, Flag(one_of("auto", "on", "off"), "use neighbouring frames; auto: for fixed cameras")
    ] = "auto"
    epochs: Annotated[int | None, Flag(COUNT, "default: the config's, or chosen")] = None
    keep: Annotated[float | None, Flag(FRACTION, "of the MACs; 1 does not prune")] = None
    finetune_epochs: Annotated[int | None, Flag(COUNT, "default: a third of --epochs")] = None


@dataclass(frozen=True, kw_only=True)
class FitOptions(ScheduleOptions):
    """The options of `fit`."""

    model: Annotated[
        str | None,
        Flag(TEXT, f"{', '.join(MODELS)} or a file (default: {DEFAULT_MODEL})", "NAME_OR_CONFIG"),
    ] = None
    minutes: Annotated[float | None, Flag(_MINUTES, "choose --epochs to take this long")] = None
    speedup: Annotated[float | None, Flag(_FACTOR, "prune until X times as fast on this CPU")] = (
        None
    )
    init: Annotated[
        AnyPath | None, Flag(MODEL_FILE, "a model file, trap, or mmdet's checkpoint")
    ] = None
    forget_classes: _ForgetClasses = False
    weights: Annotated[
        str | None, Flag(TEXT, "coco, none, or the backbone's: a folder or a hub name", "SOURCE")
    ] = None
    teacher: Annotated[AnyPath | None, Flag(MODEL_FILE, "learn from this model file too")] = None
    pretrain_epochs: Annotated[int | None, Flag(COUNT, "first learn DINOv2's features")] = None
    unlabelled: Annotated[AnyPath | None, Flag(PATH, "more pictures for that", "DIR")] = None
    dino_weights: Annotated[
        str | None, Flag(TEXT, "DINOv2's: a folder or a hub name", "SOURCE")
    ] = None
    seed: Annotated[int, Flag(SEED)] = 0
    checkpoint: Path | None = None  # an `init` that stock mmdet saved
    # For sweeps: a run whose training this one shares, and a length for the pruning phase.
    # With a length, `keep=1` is a control that goes through all phases and loses no channel.
    trained: Path | None = None
    pruning_steps: int | None = None


@dataclass(frozen=True, kw_only=True)
class CompareOptions(ScheduleOptions):
    """The options of `compare`."""

    models: Annotated[
        tuple[str, ...], Flag(TEXT, "names, configs or fit's folders", "MODEL", many=True)
    ]
    weights: Annotated[
        str | None, Flag(one_of("coco", "none"), "coco: for the models that have published ones")
    ] = None
    seeds: Annotated[tuple[int, ...], Flag(SEED, many=True, alias="--seed")] = (0,)
    sweep: Annotated[
        tuple[float, ...], Flag(FRACTION, "prune the first model to each of these", many=True)
    ] = ()


@dataclass(frozen=True)
class LevelsOptions(RunOptions):
    """The options of `levels`."""

    source: Annotated[AnyPath, Flag(PATH, "a yolov3 or rtad model file", "MODEL")]
    _: KW_ONLY
    epochs: Annotated[int, Flag(COUNT_OR_ZERO, "for each candidate (default: 5)")] = 5
    forget_classes: _ForgetClasses = False
    seed: Annotated[int, Flag(SEED)] = 0


def fit_options(shared: RunOptions, **changes: Any) -> FitOptions:
    """The options for one run of a command that trains several models."""
    names = {field.name for field in fields(FitOptions)}
    return FitOptions(**{k: v for k, v in vars(shared).items() if k in names} | changes)
