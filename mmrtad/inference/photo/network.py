"""A detector from transformers, as a network from pixels to boxes and category scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn

from mmrtad.errors import InputError, list_first
from mmrtad.inference.photo.files import detector_files
from mmrtad.inference.photo.metadata import category_of
from mmrtad.labels.loading import load_json
from mmrtad.structures.categories import CATEGORIES

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class PhotoNetwork(nn.Module):
    """(N, H, W, 3) uint8 RGB to (N, P, 4) boxes and (N, P, 3) scores of `CATEGORIES`.

    Attributes:
        has_softmax: Its classes and "no object" share one, as in DETR; else each has a sigmoid.
        square_side: The side of the squares that it was trained on, if it was.
    """

    channels = 3

    def __init__(self, model: Any, preprocessing: dict) -> None:
        super().__init__()
        self.model = model
        size = preprocessing.get("size")
        self.square_side: int | None = size.get("height") if isinstance(size, dict) else None
        mean, std = (preprocessing.get(key) or usual for key, usual in _IMAGENET.items())
        if not preprocessing.get("do_normalize", True):
            mean, std = 0, 1
        self.mean, self.std = (nn.Parameter(255.0 * torch.tensor(own)) for own in (mean, std))
        members = torch.zeros(model.config.num_labels, len(CATEGORIES))
        for label, name in model.config.id2label.items():
            if kind := category_of(name):
                members[label, CATEGORIES.index(kind)] = 1
        self.members = nn.Parameter(members)
        self.eval().requires_grad_(False)
        side = self.square_side or 128
        logits = model(pixel_values=torch.zeros(1, 3, side, side)).logits
        self.has_softmax = logits.shape[2] > len(members)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        x = (pixels.to(self.mean.dtype) - self.mean) / self.std
        outputs = self.model(pixel_values=x.permute(0, 3, 1, 2))
        logits, (x, y, width, height) = outputs.logits, outputs.pred_boxes.unbind(2)
        if self.has_softmax:
            scores = (logits.softmax(2)[..., :-1] @ self.members).clamp(max=1)
        else:  # sigmoids do not add up
            scores = (logits.sigmoid()[..., None] * self.members).amax(2)
        rows, columns = pixels.shape[1:3]
        x, y, width, height = x * columns, y * rows, width * columns / 2, height * rows / 2
        return torch.stack([x - width, y - height, x + width, y + height], 2), scores


def load_network(source: Path) -> PhotoNetwork:
    """Build the detector `hf:NAME`, or the one in a folder, from transformers' own code."""
    config_file, preprocessing_file, weights_file = detector_files(source)
    settings, preprocessing = load_json(config_file), load_json(preprocessing_file)
    try:
        with _quietly():
            model, missing = _build(settings, load_file(weights_file))
        network = PhotoNetwork(model, preprocessing)
    except ImportError:
        raise
    except Exception as error:  # transformers and safetensors have error classes of their own
        raise InputError(
            f"{source} is damaged, or is not an object detector that transformers itself has."
        ) from error
    if missing:
        raise InputError(f"The weights of {source} lack {list_first(sorted(missing), 3)}.")
    if not network.members[:, 0].any():
        names = list_first(model.config.id2label.values())
        raise InputError(f"{source} has neither COCO's animals nor `animal`, but {names}.")
    return network


def _build(settings: dict, weights: dict[str, Tensor]) -> tuple[Any, set[str]]:
    """The model, and the names of the tensors that `weights` lacks."""
    config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
    if backbone := getattr(config, "backbone_config", None):
        backbone.use_pretrained_backbone = False  # the file has those weights too
    kind: Any = transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING[type(config)]
    model, report = kind.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=torch.float32,
        attn_implementation="eager",  # a config could name a kernel to download
        output_loading_info=True,
    )
    return model, report["missing_keys"]


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide transformers' progress bar, and its table of the tensors that it had no use for."""
    log = transformers.logging
    verbosity, had_bar = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if had_bar:
            log.enable_progress_bar()
