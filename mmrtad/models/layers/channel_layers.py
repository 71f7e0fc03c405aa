"""Layers that take statistics across channels.

For these, zeroing a channel is not removing it. While a pruning mask stands in for a cut,
`live` holds the indices of the channels that still count.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ChannelLayerNorm(nn.LayerNorm):
    """LayerNorm over the channels of an (N, C, H, W) map."""

    live: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        if self.live is None:
            return super().forward(x).permute(0, 3, 1, 2)
        weight, bias = self.weight[self.live], self.bias[self.live]
        normed = F.layer_norm(x.index_select(3, self.live), weight.shape, weight, bias, self.eps)
        return normed.new_zeros(x.shape).index_copy(3, self.live, normed).permute(0, 3, 1, 2)


class ChannelMeanMax(nn.Module):
    """(N, C, H, W) to (N, 2, H, W): the mean and the maximum over channels."""

    live: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_tracing():  # other runtimes would really transpose
            return torch.cat([x.mean(dim=1, keepdim=True), x.amax(dim=1, keepdim=True)], dim=1)
        x = x.permute(0, 2, 3, 1)
        if self.live is not None:
            x = x.index_select(3, self.live)
        return torch.stack([x.mean(dim=3), x.max(dim=3).values], dim=3).permute(0, 3, 1, 2)
