"""A stand-in for mmcv's compiled extension, without which `mmdet.models` does not import."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import NoReturn

import torch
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
        for home, name, function in (
            ("deform_conv", "deform_conv2d", deform_conv2d),  # for TOOD and VFNet
            ("roi_align", "roi_align", _roi_align),
            ("focal_loss", "sigmoid_focal_loss", _sigmoid_focal_loss),  # mmdet's choice on a GPU
        ):
            for user in (f"mmcv.ops.{home}", "mmcv.ops"):
                setattr(import_module(user), name, function)


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float()
    corners = boxes + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(corners, scores.float(), iou_threshold)


def _roi_align(
    maps: Tensor,
    rois: Tensor,
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    if pool_mode != "avg":
        _missing_op(f"roi_align with pool_mode={pool_mode!r}")()
    dtype = torch.promote_types(maps.dtype, torch.float32)  # its CPU kernel has no bf16
    options = output_size, spatial_scale, sampling_ratio, aligned
    return torchvision.ops.roi_align(maps.to(dtype), rois.to(dtype), *options).to(maps.dtype)


def _sigmoid_focal_loss(
    logits: Tensor,
    labels: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For (N, C) logits and (N,) labels, of which C is background."""
    targets = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    losses = torchvision.ops.sigmoid_focal_loss(logits.float(), targets.float(), alpha, gamma)
    if weight is not None:
        losses = losses * weight[labels, None]
    if reduction == "none":
        return losses
    return losses.sum() / (len(logits) if reduction == "mean" else 1)


def _missing_op(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"The op {name} needs an mmcv with compiled ops, not mmcv-lite.")

    return refuse
