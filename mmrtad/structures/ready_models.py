"""The models that ship in the package, and the option values that name them."""

import os
from pathlib import Path

from mmrtad.utils.options import Kind

FOLDER = Path(__file__).resolve().parents[1] / "weights"
NAMES = ("trap",)


def _path(name: str | os.PathLike, suffix: str) -> Path:
    return FOLDER / f"{name}{suffix}" if name in NAMES else Path(name)


MODEL = Kind(lambda name: _path(name, ".onnx"), "a path or trap", "MODEL")
"""A model to run. A ready-made one is taken as its export, which needs no torch."""

MODEL_FILE = Kind(lambda name: _path(name, ".pth"), "a path or trap", "MODEL")
"""A model to export or to train from."""
