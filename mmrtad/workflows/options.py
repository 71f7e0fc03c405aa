"""The options of `fit`. None asks for the default, which may depend on the data and the model."""

from dataclasses import dataclass
from pathlib import Path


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
