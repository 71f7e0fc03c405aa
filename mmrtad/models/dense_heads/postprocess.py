"""From every prior's box and scores to mmdet's results, by the steps that `detect` takes."""

import numpy as np
import torch
from mmdet.structures import SampleList
from mmdet.utils import InstanceList
from mmengine.structures import InstanceData
from torch import Tensor

from mmrtad.structures.detections import PostProcessor


def select_detections(
    boxes: Tensor, scores: Tensor, samples: SampleList, test_cfg: dict, rescale: bool
) -> InstanceList:
    """Post-process a batch's (N, P, 4) boxes in input pixels and (N, P, C) scores."""
    candidates = test_cfg.get("nms_pre", 1000)
    if candidates <= 0:
        candidates = scores[0].numel()
    postprocess = PostProcessor(
        test_cfg.get("score_thr", 0.0),
        test_cfg["nms"]["iou_threshold"],
        candidates,
        test_cfg.get("max_per_img", 100),
        box_voting=test_cfg.get("box_voting", False),
    )
    if scores.device.type != "cpu" and candidates < scores.shape[1]:
        # Only these priors can hold a candidate, so the others need not leave the device.
        priors = scores.amax(dim=2, keepdim=True).topk(candidates, dim=1).indices
        boxes, scores = boxes.take_along_dim(priors, 1), scores.take_along_dim(priors, 1)
    results = []
    on_host = boxes.detach().cpu().numpy(), scores.detach().cpu().numpy()
    for own_boxes, own_scores, sample in zip(*on_host, samples, strict=True):
        height, width = (sample.ori_shape if rescale else sample.img_shape)[:2]
        factors = np.tile(sample.scale_factor if rescale else (1, 1), 2)
        kept = postprocess(own_boxes, own_scores, factors, (width, height))
        arrays = {"bboxes": kept.boxes, "scores": kept.scores, "labels": kept.labels}
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        results.append(InstanceData(**tensors).to(boxes.device))
    return results
