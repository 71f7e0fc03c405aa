"""Tracing any of mmdet's detectors, and checking beforehand that it will survive a cut."""

from collections import defaultdict
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from mmdet.models import TwoStageDetector
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmrtad.errors import InputError, list_first
from mmrtad.pruning.groups import OUTPUT, Graph
from mmrtad.pruning.surgery import Masking, cut
from mmrtad.pruning.tracing import tensors_in, trace

_FEATURE_PARTS = ("backbone", "neck")
_DEFAULT_PROPOSALS = 1000
_MAX_ERROR = 0.01  # relative; TF32 rounds to about 0.001


def raw_outputs(detector: Any, images: Tensor) -> Any:
    """The outputs of all of a detector's heads, for one image.

    A second stage gets as many proposals as it may at test time, at places that no weight moves.
    """
    shape = tuple(images.shape[2:])
    names = ("img_shape", "pad_shape", "batch_input_shape")
    samples = [DetDataSample(metainfo=dict.fromkeys(names, shape))]
    if not isinstance(detector, TwoStageDetector):
        return detector(images, samples)
    count = ((detector.test_cfg or {}).get("rpn") or {}).get("max_per_img", _DEFAULT_PROPOSALS)
    margins = torch.linspace(0, 0.45, count, device=images.device)[:, None]
    boxes = torch.cat([margins, margins, 1 - margins, 1 - margins], dim=1) * min(shape)
    features = detector.extract_feat(images)
    first = detector.rpn_head(features) if detector.with_rpn else ()
    return first, detector.roi_head.forward(features, [InstanceData(bboxes=boxes)], samples)


def _example(detector: nn.Module, size: int) -> Tensor:
    shape = (1, getattr(detector, "input_channels", 3), size, size)
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return noise.to(next(detector.parameters()))


def trace_detector(detector: nn.Module, size: int) -> Graph:
    """A detector's graph, with its costs for one `size` x `size` image."""
    graph = trace(detector, _example(detector, size), partial(raw_outputs, detector))
    # A layer that only the loss calls may read any of the maps that the heads get or make.
    if unseen := [name for name in graph.unreached if not name.startswith(_FEATURE_PARTS)]:
        names = {module: name for name, module in detector.named_modules()}
        for layer in graph.layers:
            if not names[layer.module].startswith(_FEATURE_PARTS):
                for group in layer.inputs + layer.outputs:
                    group.fixed_by = group.fixed_by or f"the untraced {unseen[0]}"
    return graph


def rehearse(detector: nn.Module, size: int) -> None:
    """Cut a copy, and refuse the detector unless that computes what the masked copy did.

    A width that is written into a layer's code is hidden from the tracer, but shows here.
    """
    name, copy = type(detector).__name__, deepcopy(detector).eval()
    try:
        graph, images = trace_detector(copy, size), _example(copy, size)
        masks = {group: torch.arange(group.width) >= group.unit for group in graph.groups}
        with torch.no_grad():
            Masking(graph, masks, images.device)
            masked = list(tensors_in(raw_outputs(copy, images)))
            cut(copy, graph, masks)
            pairs = zip(tensors_in(raw_outputs(copy, images)), masked, strict=True)
            differs = any((a - b).norm() > _MAX_ERROR * b.norm() for a, b in pairs)
    except Exception as error:  # another's layer can fail in any way
        cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".: ")
        raise InputError(f"This {name} cannot be pruned: a trial cut fails ({cause}).") from error
    if differs:
        raise InputError(f"This {name} cannot be pruned: a trial cut changes its outputs.")


def out_of_reach(graph: Graph) -> str:
    """Name the layers whose channels cannot be cut, by cause. Predictors are left unsaid."""
    layers = defaultdict(list)
    for group in dict.fromkeys(group for layer in graph.layers for group in layer.outputs):
        if group.name and group.fixed_by not in ("", OUTPUT):
            layers[group.fixed_by].append(group.name)
    parts = [f"{len(n)} held by {cause} ({list_first(n, limit=3)})" for cause, n in layers.items()]
    return "; ".join(parts) or "none"
