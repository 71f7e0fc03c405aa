"""The models that need no training, and the option values that name them."""

import os
from pathlib import Path

from mmrtad.utils.options import Kind

FOLDER = Path(__file__).resolve().parents[1] / "weights"
NAMES = ("trap",)  # those that ship in the package
HUB_PREFIX = "hf:"
PHOTO = "facebook/detr-resnet-50"


def _path(name: str | os.PathLike, suffix: str) -> Path:
    if name == "photo":
        return Path(HUB_PREFIX + PHOTO)
    return FOLDER / f"{name}{suffix}" if name in NAMES else Path(name)


def is_public_detector(model: Path) -> bool:
    """Whether a model is one of transformers': `hf:NAME`, or a folder with its files."""
    return str(model).startswith(HUB_PREFIX) or os.path.isfile(model / "config.json")


MODEL = Kind(lambda name: _path(name, ".onnx"), "a path, trap, photo or hf:NAME", "MODEL")
"""A model to run. One that ships is taken as its export, which needs no torch."""

MODEL_FILE = Kind(
    lambda name: _path(name, ".pth"),
    "a model file or trap (photo and other Hugging Face models can only detect)",
    "MODEL",
    lambda path: not is_public_detector(path),
)
"""A model to export or to train from."""
