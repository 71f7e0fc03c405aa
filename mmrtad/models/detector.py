"""The single-stage detector that all our configs build."""

from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from mmdet.models import SingleStageDetector
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine import ConfigDict
from mmengine.utils import apply_to
from torch import Tensor, nn

from mmrtad.errors import InputError
from mmrtad.models.box_batch import BoxBatch
from mmrtad.models.dense_heads.decoding import DECODERS, decode
from mmrtad.models.dense_heads.postprocess import select_detections
from mmrtad.models.dense_heads.shared_head import SharedHead
from mmrtad.models.layers.full_precision import avoid_bad_bf16
from mmrtad.models.layers.widths import adopt_widths
from mmrtad.models.losses.extensible import ExtensibleLoss
from mmrtad.structures.letterbox import PAD_VALUE
from mmrtad.structures.metadata import CONTEXT_CHANNELS


@MODELS.register_module()
class PrunableDetector(ExtensibleLoss, SingleStageDetector):
    """Any backbone, neck and dense head. It adopts a checkpoint's widths, then loads strictly.

    Args:
        bbox_head: With `num_classes=None`, the count comes from the data or the checkpoint.
        context: A module such as `ContextFusion`, to use neighbouring frames as well.
        channels_last: Keep weights and activations in the layout that convs run fastest in.
    """

    def __init__(
        self, bbox_head: dict, context: dict | None = None, channels_last: bool = True, **parts: Any
    ) -> None:
        self._head_cfg = ConfigDict(deepcopy(bbox_head))
        self.stated_classes: int | None = bbox_head["num_classes"]
        parts = ConfigDict(parts)
        super().__init__(bbox_head=self._head_cfg_for(self.stated_classes or 1), **parts)
        self.context = MODELS.build(context) if context else None
        self.input_channels = 3 + CONTEXT_CHANNELS if context else 3
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self._apply_layout()
        avoid_bad_bf16(self)

    def _apply_layout(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=self.layout)

    def _head_cfg_for(self, num_classes: int) -> ConfigDict:
        return ConfigDict(deepcopy(self._head_cfg), num_classes=num_classes)

    def _new_head(self, num_classes: int) -> nn.Module:
        cfg = self._head_cfg_for(num_classes)
        return MODELS.build({**cfg, "train_cfg": self.train_cfg, "test_cfg": self.test_cfg})

    def set_class_count(self, num_classes: int) -> None:
        """Replace the head by a new one, if it has another count."""
        old: Any = self.bbox_head  # type: ignore[has-type]
        if num_classes != old.num_classes:
            head = self._new_head(num_classes).to(next(old.parameters()).device)
            self.bbox_head = head.train(old.training)
            self._apply_layout()

    def class_predictors(self) -> dict[str, tuple[int, int]]:
        """The state-dict keys that depend on the classes: (rows with one, rows for each more)."""
        with torch.random.fork_rng(devices=[]):
            one, two = (self._new_head(count).state_dict(prefix="bbox_head.") for count in (1, 2))
        return {
            key: (len(tensor), len(two[key]) - len(tensor))
            for key, tensor in one.items()
            if tensor.shape != two[key].shape
        }

    def adopt_widths(self, saved: Mapping[str, Tensor]) -> None:
        """Narrow each layer to its saved width, or refuse weights that are not this network's."""
        adopt_widths(self, saved)
        self._apply_layout()

    def _adopt_class_count(self, saved: Mapping[str, Tensor]) -> None:
        for key, (first, further) in self.class_predictors().items():
            if key in saved:
                count = 1 + (len(saved[key]) - first) // further
                if self.stated_classes not in (None, count):
                    raise InputError(
                        f"The weights are for {count} classes,"
                        f" but the config says num_classes={self.stated_classes}."
                    )
                self.set_class_count(count)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        saved = {k.removeprefix(prefix): t for k, t in state_dict.items() if k.startswith(prefix)}
        self._adopt_class_count(saved)
        self.adopt_widths(saved)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        """The neck's maps, for a batch with or without context channels."""
        if self.context is not None:
            batch_inputs = self.context(batch_inputs)
        return super().extract_feat(batch_inputs.contiguous(memory_format=self.layout))

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Run each image at its own shape, so that no result depends on the rest of the batch."""
        rows_by_shape = defaultdict(list)
        for row, sample in enumerate(batch_data_samples):
            rows_by_shape[tuple(sample.get("pad_shape", batch_inputs.shape[2:]))[:2]].append(row)
        if self.context is not None:
            lacking = (batch_inputs[:, -1, 0, 0] == PAD_VALUE) | (batch_inputs.shape[1] == 3)
            for sample, lacks_context in zip(batch_data_samples, lacking.tolist(), strict=True):
                sample.set_metainfo({"lacks_context": lacks_context})
        for (height, width), rows in rows_by_shape.items():
            samples = [batch_data_samples[row] for row in rows]
            self._predict_alike(batch_inputs[rows, :, :height, :width], samples, rescale)
        return batch_data_samples

    def _predict_alike(self, inputs: Tensor, samples: SampleList, rescale: bool) -> None:
        """As an export would, so that validation's AP and threshold hold for `detect`."""
        head = self.bbox_head
        if type(head) in DECODERS and self.test_cfg["nms"].get("type", "nms") == "nms":
            detections = select_detections(
                *decode(head, self(inputs)), samples, self.test_cfg, rescale
            )
            self.add_pred_to_datasample(samples, detections)
        else:
            super().predict(inputs, samples, rescale)

    def own_loss(self, batch_inputs: Tensor, batch_data_samples: BoxBatch | SampleList) -> dict:
        """The detection losses, from boxes in either form."""
        if isinstance(self.bbox_head, SharedHead):
            return super().own_loss(batch_inputs, batch_data_samples)
        if isinstance(batch_data_samples, BoxBatch):
            batch_data_samples = batch_data_samples.to_samples(batch_inputs)
        with self.bbox_head.register_forward_hook(_in_fp32):
            return super().own_loss(batch_inputs, batch_data_samples)


def _in_fp32(head: nn.Module, inputs: Any, outputs: Any) -> Any:
    """mmdet's heads make their targets in the predictions' type, and VFNet's fails in bf16."""
    return apply_to(outputs, torch.is_tensor, Tensor.float)
