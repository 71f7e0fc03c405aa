"""Making a network behave as if channels were gone, and really cutting them."""

from typing import Any

import torch
from torch import Tensor, nn

from mmrtad.models.layers.channel_layers import ChannelLayerNorm, ChannelMeanMax
from mmrtad.models.layers.widths import replace_tensors
from mmrtad.pruning.groups import Channels, Graph
from mmrtad.pruning.selection import Masks

_ACROSS_CHANNELS = (ChannelLayerNorm, ChannelMeanMax)


def _live(channels: Channels, masks: Masks) -> Tensor:
    return torch.cat([masks.get(g, torch.ones(g.width, dtype=torch.bool)) for g in channels])


class Masking:
    """Hides dead channels from every layer that would mix them into live ones.

    Zeroing a conv's weights for an input is masking that input, at no cost per pixel.
    """

    def __init__(self, graph: Graph, masks: Masks, device: torch.device) -> None:
        self._weights: list[tuple[Tensor, Tensor]] = []
        for layer in graph.layers:
            live = _live(layer.inputs, masks)
            if isinstance(layer.module, _ACROSS_CHANNELS):
                layer.module.live = None if live.all() else live.nonzero()[:, 0].to(device)
            elif layer.mixes_channels and not live.all():
                weight: Any = layer.module.weight
                columns = live.repeat_interleave(layer.spread).to(device)
                self._weights.append((weight, columns.view(-1, *[1] * (weight.ndim - 2))))
        self.renew()

    @torch.no_grad()
    def renew(self) -> None:
        """Zero the masked weights again, as each optimiser step moves them too."""
        for weight, live in self._weights:
            weight.mul_(live)


def cut(network: nn.Module, graph: Graph, masks: Masks) -> None:
    """Remove the dead channels from every tensor. The graph is stale afterwards."""
    names = {module: name for name, module in network.named_modules()}
    tensors = {
        name: parameter.detach()[_live(graph.scales[parameter], masks)]
        for name, parameter in network.named_parameters()
        if parameter in graph.scales
    }
    for layer in graph.layers:
        if isinstance(layer.module, _ACROSS_CHANNELS):
            layer.module.live = None
        for name, tensor in layer.module.state_dict().items():
            if tensor.ndim:
                tensor = tensor[_live(layer.outputs, masks)]
                if layer.mixes_channels and name == "weight":
                    tensor = tensor[:, _live(layer.inputs, masks).repeat_interleave(layer.spread)]
                tensors[f"{names[layer.module]}.{name}"] = tensor
    replace_tensors(network, tensors)
