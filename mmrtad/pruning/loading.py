"""Lets any of mmdet's detectors load pruned weights, under the config that it was built from."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.models import BaseDetector
from torch import Tensor, nn

from mmrtad.errors import InputError
from mmrtad.models.layers.widths import UNPRUNED, adopt_widths


def _first_two_sides(state: Mapping[str, Tensor]) -> list[tuple[int, ...]]:
    return [(*state[key].shape, 1, 1)[:2] for key in sorted(state.keys() - {UNPRUNED})]


def mark_as_pruned(detector: nn.Module) -> None:
    """Before a cut, put each tensor's widths into the state dict, where every checkpoint has them.

    They tell a pruned layer from one that is for fewer classes, or of a narrower model.
    """
    if not (hasattr(detector, UNPRUNED) or hasattr(detector, "adopt_widths")):
        _mark(detector, torch.tensor(_first_two_sides(detector.state_dict())))


def _mark(detector: nn.Module, widths: Tensor) -> None:
    detector.register_buffer(UNPRUNED, widths.to(next(detector.parameters()).device, copy=True))


def _narrow(detector: nn.Module, saved: Mapping[str, Tensor]) -> None:
    """Narrow what pruning cut. Any other difference is MMEngine's to report, as it always is."""
    own, keys = detector.state_dict(), sorted(saved.keys() - {UNPRUNED})
    if saved[UNPRUNED].shape != (len(keys), 2):
        raise InputError("The pruned weights have gained or lost tensors since they were saved.")
    shapes = {}
    for key, unpruned in zip(keys, saved[UNPRUNED].tolist(), strict=True):
        shape = list(own.get(key, saved[key]).shape)
        for axis, side in enumerate(saved[key].shape[:2]):
            if side != unpruned[axis]:
                shape[axis] = side
        shapes[key] = torch.empty(shape, device="meta")
    adopt_widths(detector, shapes)
    _mark(detector, saved[UNPRUNED])


def _load_from_state_dict(detector: Any, state_dict: dict, prefix: str, *args: Any) -> None:
    if hasattr(detector, "adopt_widths"):  # ours, which needs no mark
        state_dict.pop(prefix + UNPRUNED, None)
    elif prefix + UNPRUNED in state_dict:
        saved = {k.removeprefix(prefix): t for k, t in state_dict.items() if k.startswith(prefix)}
        _narrow(detector, saved)
    super(BaseDetector, detector)._load_from_state_dict(state_dict, prefix, *args)


BaseDetector._load_from_state_dict = _load_from_state_dict
