"""Learning from another network: a trained detector, or DINOv2 before there are any labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn

from mmrtad.compat.runner import unwrap_model
from mmrtad.deploy.source import SourceModel
from mmrtad.errors import InputError
from mmrtad.models.backbones.timm_backbone import load_pretrained
from mmrtad.models.dense_heads.decoding import decode
from mmrtad.models.losses.distillation import feature_loss, prediction_loss
from mmrtad.models.losses.extensible import with_extensible_loss
from mmrtad.structures.metadata import ModelMetadata

_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_PIXELS_PER_PATCH = 16


def raw_pixels(inputs: Tensor, preprocessor: Any, channels: int = 3) -> Tensor:
    """A batch as it was before the student's normalisation: (N, H, W, channels), 0 to 255.

    The first three channels are RGB. Any others were never normalised.
    """
    pixels = inputs[:, :3]
    if preprocessor._enable_normalize:
        pixels = pixels * preprocessor.std + preprocessor.mean
    if not preprocessor._channel_conversion:
        pixels = pixels.flip(1)
    if channels > 3:
        pixels = torch.cat([pixels, inputs[:, 3:channels]], dim=1)
    return pixels.permute(0, 2, 3, 1)


def check_teacher(path: Path, metadata: ModelMetadata, classes: Sequence[str]) -> None:
    """Refuse a teacher whose classes are not the data's, in the same order."""
    if metadata.classes != tuple(classes):
        raise InputError(
            f"The teacher {path} finds {list(metadata.classes)}, but the data has {list(classes)}."
        )


class _LatestOutput:
    def __init__(self, module: nn.Module) -> None:
        module.register_forward_hook(self._keep)

    def _keep(self, module: nn.Module, args: tuple, output: Any) -> None:
        self.value = output


class TeachingHook(Hook):
    """Gives the detector a loss against a teacher, which is in no checkpoint."""

    def before_train(self, runner: Runner) -> None:
        self.student = with_extensible_loss(unwrap_model(runner))
        self.device = next(self.student.parameters()).device
        self.prepare(runner)

    def prepare(self, runner: Runner) -> None:
        """Load the teacher, and hand the student its loss."""
        raise NotImplementedError


@HOOKS.register_module()
class DistillationHook(TeachingHook):
    """Adds losses that draw a detector towards a teacher with the same classes and levels.

    Args:
        teacher: A model file. Its widths may differ from the student's.
        features: The weight of the loss on the neck's maps.
        predictions: The weight of the loss on scores and boxes.
    """

    def __init__(self, teacher: str, features: float = 1.0, predictions: float = 1.0) -> None:
        self.path, self.features, self.predictions = Path(teacher), features, predictions

    def prepare(self, runner: Runner) -> None:
        """Load the teacher, and watch both necks and the student's head."""
        source = SourceModel(self.path)
        if self.predictions:
            classes = runner.train_dataloader.dataset.metainfo["classes"]
            check_teacher(self.path, source.metadata, classes)
        self.teacher = source.folded().to(self.device)
        self._channels = getattr(self.teacher.detector, "input_channels", 3)
        self.student.add_loss(self.loss, type(self).__name__)
        self._taught_maps = _LatestOutput(self.teacher.detector.neck)
        self._maps = _LatestOutput(self.student.neck)
        self._outputs = _LatestOutput(self.student.bbox_head)

    def loss(self, inputs: Tensor, ground_truth: Any) -> dict[str, Tensor]:
        """The losses against the teacher, on the pass that the student has just made."""
        if inputs.shape[1] < self._channels:
            raise InputError(f"The teacher {self.path} needs context, which this run lacks.")
        losses = {}
        with torch.no_grad():
            pixels = raw_pixels(inputs, self.student.data_preprocessor, self._channels)
            taught_boxes, taught_scores = self.teacher(pixels)
        if self.features:
            loss = feature_loss(self._maps.value, self._same_levels(self._taught_maps.value))
            losses["loss_features"] = self.features * loss
        if self.predictions:
            boxes, scores = decode(self.student.bbox_head, self._outputs.value)
            if boxes.shape != taught_boxes.shape:
                raise InputError(f"The teacher {self.path} has other priors than the student.")
            loss = prediction_loss(boxes, scores, taught_boxes, taught_scores)
            losses["loss_predictions"] = self.predictions * loss
        return losses

    def _same_levels(self, maps: tuple[Tensor, ...]) -> list[Tensor]:
        by_shape = {level.shape[2:]: level for level in maps}
        if any(level.shape[2:] not in by_shape for level in self._maps.value):
            raise InputError(f"The teacher {self.path} lacks one of the student's levels.")
        return [by_shape[level.shape[2:]] for level in self._maps.value]


@HOOKS.register_module()
class DinoPretrainingHook(TeachingHook):
    """Trains only the backbone and neck, to carry DINOv2's patch features. It reads no labels.

    Args:
        architecture: A vision transformer in timm.
        weights: A folder with `model.safetensors`, or a Hugging Face repository with one.
    """

    def __init__(
        self,
        architecture: str = "vit_small_patch14_dinov2",
        weights: str = "timm/vit_small_patch14_dinov2.lvd142m",
    ) -> None:
        import timm

        self.teacher: Any = timm.create_model(architecture, dynamic_img_size=True, num_classes=0)
        load_pretrained(self.teacher, weights)

    def prepare(self, runner: Runner) -> None:
        """Put the feature loss in place of the detection losses."""
        self.teacher.eval().to(self.device)
        self._mean, self._std = torch.tensor([_IMAGENET_MEAN, _IMAGENET_STD], device=self.device)
        self.student.replace_loss(self.loss, type(self).__name__)

    def loss(self, inputs: Tensor, ground_truth: Any) -> dict[str, Tensor]:
        """The fraction of the patch features' variance that the student's maps miss."""
        maps = self.student.extract_feat(inputs)
        with torch.no_grad():
            pixels = (raw_pixels(inputs, self.student.data_preprocessor) - self._mean) / self._std
            patch = self.teacher.patch_embed.patch_size[0]
            size = [side // _PIXELS_PER_PATCH * patch for side in inputs.shape[2:]]
            seen = F.interpolate(pixels.permute(0, 3, 1, 2), size, mode="bilinear")
            (patches,) = self.teacher.forward_intermediates(
                seen, indices=1, norm=True, intermediates_only=True
            )
        return {"loss_features": feature_loss(maps, [patches] * len(maps))}
