"""Checkpoints that stock mmdet saved, such as OpenMMLab's: reading them, and matching tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mmrtad.compat.checkpoints import load_plain
from mmrtad.compat.downloads import fetch
from mmrtad.errors import InputError, list_first
from mmrtad.models.dense_heads.rtmdet_weights import from_rtmdet_keys
from mmrtad.models.dense_heads.shared_head import SharedHead
from mmrtad.models.detector import PrunableDetector

_MIN_MATCHED = 0.5  # of the network's tensors


def read_checkpoint(source: str) -> dict:
    """The content of a checkpoint's file or URL. Nothing in it is run."""
    path = fetch(source)
    if not path.is_file():
        raise InputError(f"The checkpoint {source} does not exist.")
    try:
        content = load_plain(path)
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        raise InputError(f"{path} is damaged, or is not a plain checkpoint.") from error
    if not (isinstance(content, dict) and isinstance(content.get("state_dict", {}), dict)):
        raise InputError(f"{path} holds no state dict.")
    return content


def _metadata(checkpoint: Mapping) -> Mapping:
    metadata = checkpoint.get("meta")
    return metadata if isinstance(metadata, Mapping) else {}


def is_stock(checkpoint: Mapping) -> bool:
    """Whether neither our hooks nor a run of our detector saved it."""
    is_ours = checkpoint.keys() & {"architecture", "scores"} or checkpoint.get("format") == "mmrtad"
    return not is_ours and "PrunableDetector" not in str(_metadata(checkpoint).get("cfg"))


def saved_classes(checkpoint: Mapping) -> Sequence[str] | None:
    """A checkpoint's class names, wherever its release of mmdet kept them."""
    names = _metadata(checkpoint).get("dataset_meta") or _metadata(checkpoint)
    return names.get("classes") or names.get("CLASSES")


def has_settings(model: Any, settings: Any) -> bool:
    """Whether a network's config has each of these nested settings."""
    if not isinstance(settings, Mapping):
        return settings is None
    return all(
        has_settings(model.get(key) or {}, value)
        if isinstance(value, Mapping)
        else model.get(key) == value
        for key, value in settings.items()
    )


@dataclass(frozen=True)
class Match:
    """A whole state dict for a network: a checkpoint's tensors, and its own for the rest."""

    source: str
    state: dict[str, Tensor]
    matched: int
    fresh: list[str]

    def describe(self) -> str:
        """Say how many tensors matched, and which did not."""
        total = self.matched + len(self.fresh)
        text = f"{self.source} matches {self.matched} of the network's {total} tensors"
        layers = dict.fromkeys(".".join(key.split(".")[:2]) for key in self.fresh)
        return f"{text}, and none in parts of {list_first(layers)}" if layers else text

    def check_whole(self) -> None:
        """Refuse to predict with tensors that were never trained."""
        if self.fresh:
            raise InputError(f"{self.describe()}; give the config that it was trained with.")


def match_weights(detector: PrunableDetector, checkpoint: Mapping, source: str) -> Match:
    """Pair a stock checkpoint's tensors with a network's, and refuse if under half have a pair.

    Class predictors may be for any number of classes.
    """
    tensors: Mapping[Any, Any] = checkpoint.get("state_dict", checkpoint)
    saved = {str(k).removeprefix("module."): t for k, t in tensors.items() if torch.is_tensor(t)}
    if isinstance(detector.bbox_head, SharedHead):
        saved = from_rtmdet_keys(saved)
    own, predictors = detector.state_dict(), detector.class_predictors()
    counted = [key for key in own if not key.endswith("num_batches_tracked")]
    is_complete = all(key in saved for key in counted)

    def fits(key: str) -> bool:
        first = int(key in predictors)
        ours, theirs = own[key].shape[first:], saved[key].shape[first:]
        is_pruned = is_complete and len(ours) == len(theirs) and all(map(int.__ge__, ours, theirs))
        return ours == theirs or is_pruned

    taken = {key: saved[key] for key in own if key in saved and fits(key)}
    fresh = [key for key in counted if key not in taken]
    match = Match(source, own | taken, len(counted) - len(fresh), fresh)
    if match.matched < _MIN_MATCHED * len(counted):
        raise InputError(f"{match.describe()}, so it is for another network.")
    return match
