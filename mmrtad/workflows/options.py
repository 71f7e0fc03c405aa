"""The commands' options. None asks for the default, which may depend on the data and the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

BACKENDS = ("auto", "torch", "openvino", "onnxruntime")
PRECISIONS = ("auto", "fp32", "half")


@dataclass(frozen=True)
class FitOptions:
    data: Path
    out: Path
    species: Path | None = None
    model: str | None = None
    epochs: int | None = None
    size: int | None = None
    batch: int | None = None
    keep: float | None = None
    finetune_epochs: int | None = None
    init: Path | None = None
    device: str = "auto"
    seed: int = 0
    speedup: float | None = None
    weights: str | None = None
    teacher: Path | None = None
    pretrain_epochs: int | None = None
    unlabelled: Path | None = None
    dino_weights: str | None = None
    corrupt: float | None = None
    # For sweeps: a run whose training this one shares, and a length for the pruning phase.
    # With a length, `keep=1` is a control that goes through all phases and loses no channel.
    trained: Path | None = None
    pruning_steps: int | None = None


@dataclass(frozen=True)
class DetectOptions:
    model: Path
    inputs: Sequence[Path]
    out: Path
    threshold: float | None = None
    size: int | None = None
    frame_step: int | None = None
    csv: Path | None = None
    coco: Path | None = None
    coco_ids: Path | None = None
    annotated: Path | None = None
    crops: Path | None = None
    backend: str = "auto"
    device: str = "auto"
    precision: str = "auto"
