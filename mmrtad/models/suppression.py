"""From every prior's box and scores to mmdet's results, by the steps that `Predictor` takes."""

import torch
from mmdet.structures import SampleList
from mmdet.utils import InstanceList
from mmengine.structures import InstanceData
from torch import Tensor

from mmrtad.geometry.overlap import suppress

_DEFAULTS = {"nms_pre": 1000, "score_thr": 0.0, "max_per_img": 100}


def select_detections(
    boxes: Tensor, scores: Tensor, samples: SampleList, test_cfg: dict, rescale: bool
) -> InstanceList:
    """From (N, P, 4) boxes in input pixels and (N, P, C) scores."""
    settings, class_count = {**_DEFAULTS, **test_cfg}, scores.shape[2]
    candidates = scores.flatten(1)
    room = settings["nms_pre"] if settings["nms_pre"] > 0 else candidates.shape[1]
    best, cells = candidates.topk(min(room, candidates.shape[1]))
    priors, labels = cells // class_count, cells % class_count
    boxes = boxes.gather(1, priors[..., None].expand(-1, -1, 4))
    return [
        _suppress(boxes[i], best[i], labels[i], sample.metainfo, settings, rescale)
        for i, sample in enumerate(samples)
    ]


def _suppress(
    boxes: Tensor, scores: Tensor, labels: Tensor, metainfo: dict, settings: dict, rescale: bool
) -> InstanceData:
    height, width = metainfo["ori_shape" if rescale else "img_shape"][:2]
    if rescale:
        boxes = boxes / boxes.new_tensor(metainfo["scale_factor"]).repeat(2)
    boxes = torch.minimum(boxes.clamp(min=0), boxes.new_tensor([width, height] * 2))
    usable = (scores > settings["score_thr"]) & (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
    boxes, scores, labels = boxes[usable], scores[usable], labels[usable]
    on_host = boxes.detach().cpu().numpy(), labels.cpu().numpy()
    kept = suppress(*on_host, settings["nms"]["iou_threshold"], settings["max_per_img"]).tolist()
    return InstanceData(bboxes=boxes[kept], scores=scores[kept], labels=labels[kept])
