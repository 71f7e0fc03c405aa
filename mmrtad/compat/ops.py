"""A stand-in for mmcv's compiled extension, without which `mmdet.models` does not import."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import NoReturn

import torchvision
from torch import Tensor

from mmrtad.compat.deformable import deform_conv2d

EXTENSION = "mmcv._ext"


def supply_missing_ops() -> None:
    """Install the stand-in, if mmcv has no compiled ops."""
    if find_spec(EXTENSION) is None:
        module = module_from_spec(ModuleSpec(EXTENSION, loader=None))
        vars(module).update(nms=_nms, __getattr__=_missing_op)
        sys.modules[EXTENSION] = module
        for user in ("mmcv.ops.deform_conv", "mmcv.ops"):  # for TOOD and VFNet
            vars(import_module(user))["deform_conv2d"] = deform_conv2d


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float()
    corners = boxes + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(corners, scores.float(), iou_threshold)


def _missing_op(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"The op {name} needs an mmcv with compiled ops, not mmcv-lite.")

    return refuse
