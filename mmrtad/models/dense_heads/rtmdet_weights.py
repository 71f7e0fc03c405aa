"""How a config and weights for mmdet's `RTMDetSepBNHead` carry over to `SharedHead`."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from mmrtad.errors import InputError

_BRANCHES = {"cls": "classify", "reg": "locate"}
_RENAMES = (
    (r"(?P<branch>cls|reg)_convs\.\d+\.(?P<i>\d+)\.conv", "{branch}.convs.{i}"),
    (r"(?P<branch>cls|reg)_convs\.(?P<level>\d+)\.(?P<i>\d+)\.bn", "{branch}.norms.{i}.{level}"),
    (r"rtm_(?P<branch>cls|reg)\.(?P<level>\d+)", "{branch}.predictors.{level}"),
)
_BUILT_IN = {
    "with_objectness": False,
    "share_conv": True,
    "use_depthwise": False,
    "pred_kernel_size": 1,
    "act_cfg": "SiLU",
    "bbox_coder": "DistancePointBBoxCoder",
}


def from_rtmdet_keys(state: Mapping[str, Tensor], prefix: str = "bbox_head.") -> dict[str, Tensor]:
    """A stock RTMDet's state dict under `SharedHead`'s keys. Other keys stay as they are.

    The weights do not say whether they need `exp_on_reg`: RTMDet-m, -l and -x do.
    """
    converted: dict[str, Tensor] = {}
    for key, tensor in state.items():
        own_key = _renamed(key, prefix)
        if own_key in converted and not torch.equal(converted[own_key], tensor):
            raise InputError(f"{key} differs between the levels, which share it in SharedHead.")
        converted[own_key] = tensor
    return converted


def _renamed(key: str, prefix: str) -> str:
    layer, _, name = key.rpartition(".")
    for pattern, template in _RENAMES:
        if match := re.fullmatch(re.escape(prefix) + pattern, layer):
            parts = match.groupdict() | {"branch": _BRANCHES[match["branch"]]}
            return f"{prefix}{template.format(**parts)}.{name}"
    return key


def check_rtmdet_options(options: Mapping) -> None:
    """Refuse a stock head's option unless it asks for what `SharedHead` does anyway."""
    for name, given in options.items():
        value = given.get("type") if isinstance(given, Mapping) else given
        if name not in _BUILT_IN or value != _BUILT_IN[name]:
            raise InputError(f"SharedHead cannot take {name}={given!r}.")


def strides_of(anchor_generator: Mapping) -> tuple[int, ...]:
    """The strides of a stock head's priors, which must lie where ours do."""
    if anchor_generator["type"] != "MlvlPointGenerator" or anchor_generator.get("offset") != 0:
        raise InputError("SharedHead's anchor_generator is a MlvlPointGenerator with offset=0.")
    return tuple(anchor_generator["strides"])
