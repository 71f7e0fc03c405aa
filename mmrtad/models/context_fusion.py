"""Feeding context to any backbone."""

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrtad.structures.letterbox import PAD_VALUE
from mmrtad.structures.metadata import CONTEXT_CHANNELS, CONTEXT_SCALE

# What each context channel adds to the normalised red, green and blue. Stored models rely on it.
_PAINT = ((0.0, 1.5, -0.2), (3.0, 0.0, 0.0), (0.0, 4.5, -0.6))


@MODELS.register_module()
class ContextFusion(nn.Module):
    """Paints what changed between neighbouring frames onto a dimmed copy of the image.

    So the backbone still takes three channels, and a pretrained one sees the outline of what
    moved from the first step. An image without neighbours passes unchanged.

    Args:
        image_weight: How much of the image's own contrast is kept where there is context.
    """

    weight: Tensor

    def __init__(self, image_weight: float = 0.7) -> None:
        super().__init__()
        # In no state dict, so that any model's weights can start a run with or without context.
        self.register_buffer("weight", torch.tensor(_PAINT), persistent=False)
        self.dimming = 1 - image_weight

    def forward(self, inputs: Tensor) -> Tensor:
        """(N, 6, H, W), a normalised image and then raw context, to (N, 3, H, W)."""
        if not torch.jit.is_tracing() and inputs.shape[1] == 3:  # from mmdet's own pipelines
            return inputs
        image, context = inputs.split([3, CONTEXT_CHANNELS], dim=1)
        context = (context - PAD_VALUE) / CONTEXT_SCALE
        paint = F.conv2d(context, self.weight[..., None, None])
        return image * (1 - self.dimming * context[:, -1:]) + paint
