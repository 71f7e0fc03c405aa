"""Feeding context to any backbone."""

import torch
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
        weight = torch.tensor([*_PAINT, (0.0, 0.0, image_weight - 1)]) / CONTEXT_SCALE
        # In no state dict, so that any model's weights can start a run with or without context.
        self.register_buffer("weight", weight, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        """(N, 6, H, W), a normalised image and then raw context, to (N, 3, H, W)."""
        if not torch.jit.is_tracing() and inputs.shape[1] == 3:  # from mmdet's own pipelines
            return inputs
        image, context = inputs.split([3, CONTEXT_CHANNELS], dim=1)
        # A matrix product: as a conv, so few channels take oneDNN four times as long.
        with torch.autocast(inputs.device.type, enabled=False):
            flat = torch.bmm(
                self.weight.expand(inputs.shape[0], -1, -1), (context - PAD_VALUE).flatten(2)
            )
        paint, dimming = flat.reshape(flat.shape[0], 4, *inputs.shape[2:]).split([3, 1], dim=1)
        return torch.addcmul(paint, image, dimming + 1)
