"""Removing one of a detector's three pyramid levels, with the layers that only it needs."""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass

from torch import Tensor

from mmrtad.errors import InputError, list_first

_FINEST, _MIDDLE, _COARSEST = 0, 1, 2
_FAMILIES = {("LSKNet", "FPN", "SharedHead"), ("ScalableDarknet", "YOLOV3Neck", "YOLOV3Head")}

Renaming = Callable[[str], str | None]
"""A tensor's key in the smaller network, or None if it has no place there."""


@dataclass
class Transfer:
    """A network with one level less, and the weights that it takes from the full one."""

    architecture: dict
    state: dict[str, Tensor]
    narrowed: list[str]  # tensors of which only a part has a use left
    dropped: list[str]

    def describe(self) -> str:
        """Say what was copied and what was not."""
        layers = dict.fromkeys(".".join(key.split(".")[:2]) for key in self.dropped)
        partly = f", and part of {list_first(self.narrowed)}" if self.narrowed else ""
        return (
            f"Copied {len(self.state) - len(self.narrowed)} tensors whole{partly}; none starts"
            f" afresh. Not copied: {len(self.dropped)} tensors, in {list_first(layers, limit=12)}."
        )


def level_strides(architecture: Mapping) -> list[int]:
    """The strides of a model config's levels, from the finest."""
    head = architecture["bbox_head"]
    return sorted(head.get("featmap_strides") or head.get("strides") or (8, 16, 32))


def check_removable(architecture: Mapping, name: object) -> None:
    """Refuse a network from which no level can be removed."""
    parts = [architecture.get(part) for part in ("backbone", "neck", "bbox_head")]
    family = tuple(part.get("type") if isinstance(part, Mapping) else None for part in parts)
    if family not in _FAMILIES or len(level_strides(architecture)) != 3:
        raise InputError(f"{name} is not a yolov3 or rtad model with all three levels.")


def without_level(architecture: Mapping, state: Mapping[str, Tensor], stride: int) -> Transfer:
    """The network and weights that are left without the level of this stride."""
    small, level = deepcopy(dict(architecture)), level_strides(architecture).index(stride)
    is_yolo = small["bbox_head"]["type"] == "YOLOV3Head"
    rename = (_shrink_yolov3 if is_yolo else _shrink_rtad)(small, level)
    names = {key: rename(key) for key in state}
    kept = {name: state[key] for key, name in names.items() if name is not None}
    narrowed = []
    if is_yolo and level == _COARSEST:
        # This conv took the upsampled coarser level, and then the backbone's own channels.
        last_stage = [key for key in kept if key.startswith("backbone.") and kept[key].ndim == 4]
        narrowed = ["neck.detect1.conv1.conv.weight"]
        kept[narrowed[0]] = kept[narrowed[0]][:, -len(kept[last_stage[-1]]) :].clone()
    return Transfer(small, kept, narrowed, [key for key, name in names.items() if name is None])


def _delete(part: dict, keys: tuple[str, ...], index: int) -> None:
    for key in keys:
        part[key] = [item for i, item in enumerate(part[key]) if i != index]


def _renaming(gone: Mapping[str, int], closing_up: bool = True) -> Renaming:
    """`gone` maps what comes before a number in the keys to the number that is removed."""

    def rename(key: str) -> str | None:
        for prefix, removed in gone.items():
            if match := re.match(rf"({prefix})(\d+)(\..*)", key):
                number = int(match[2])
                if number == removed:
                    return None
                moves = number > removed and (closing_up or key.startswith("bbox_head"))
                return f"{match[1]}{number - moves}{match[3]}"
        return key

    return rename


def _shrink_rtad(model: dict, level: int) -> Renaming:
    backbone, neck, head = model["backbone"], model["neck"], model["bbox_head"]
    head["strides"] = level_strides(model)
    del head["strides"][level]
    gone = {r"bbox_head\.\w+\.(?:norms\.\d+|predictors)\.": level, r"neck\.fpn_convs\.": level}
    if level == _MIDDLE:
        neck["type"] = "SkippingFPN"
        return _renaming(gone, closing_up=False)
    backbone.setdefault("out_indices", (1, 2, 3))
    _delete(backbone, ("out_indices",), level)
    _delete(neck, ("in_channels",), level)
    neck["num_outs"], gone[r"neck\.lateral_convs\."] = 2, level
    if level == _COARSEST:
        stages = len(backbone["widths"])
        _delete(backbone, ("widths", "depths", "mlp_ratios"), stages - 1)
        gone[r"backbone\.(?:patch_embed|block|norm)"] = stages
    return _renaming(gone)


def _shrink_yolov3(model: dict, level: int) -> Renaming:
    backbone, neck, head = model["backbone"], model["neck"], model["bbox_head"]
    index = _COARSEST - level  # YOLOv3 counts from the coarsest
    _delete(head, ("in_channels", "out_channels", "featmap_strides"), index)
    _delete(head["anchor_generator"], ("base_sizes", "strides"), index)
    gone = {r"bbox_head\.convs_(?:bridge|pred)\.": index}
    if level == _MIDDLE:
        neck["type"] = "SkippingYOLOV3Neck"
        return _renaming(gone)
    stages = backbone.setdefault("out_indices", (3, 4, 5))
    _delete(backbone, ("out_indices",), level)
    _delete(neck, ("in_channels", "out_channels"), index)
    neck["num_scales"] = 2
    gone |= {r"neck\.detect": index + 1, r"neck\.conv": 2 if level == _FINEST else 1}
    if level == _COARSEST:
        gone[r"backbone\.conv_res_block"] = stages[-1]
    return _renaming(gone)


def transfer_for(content: Mapping, model: Mapping) -> Transfer | None:
    """The transfer from a model file's content to a config's network with one level less."""
    if "architecture" not in content or "bbox_head" not in model:
        return None
    full, small = set(level_strides(content["architecture"])), set(level_strides(model))
    if not (small < full and len(full - small) == 1):
        return None
    check_removable(content["architecture"], "The starting model")
    return without_level(content["architecture"], content["state_dict"], (full - small).pop())
