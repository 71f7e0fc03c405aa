"""Group Fisher scores (RTAD, section 2.4)."""

from functools import partial
from typing import NamedTuple

import torch
from mmdet.models import SingleRoIExtractor
from mmengine.dist import all_reduce
from torch import Tensor, nn

from mmrtad.pruning.groups import Graph, Group, Layer, spans


class _Rois(NamedTuple):
    images: Tensor  # (R,) the index of each RoI's image
    image_count: int


def mask_gradient(activation: Tensor, gradient: Tensor, layer: Layer) -> Tensor:
    """(N, C) in fp32: each sample's loss gradient with respect to a mask on a layer's inputs."""
    product = activation * gradient
    if isinstance(layer.module, nn.Conv2d):
        return product.sum(dim=(2, 3), dtype=torch.float32)
    channels, positions = product.shape[-1] // layer.spread, product.shape[1:-1].numel()
    by_channel = product.reshape(len(product), positions, channels, layer.spread)
    return by_channel.sum(dim=(1, 3), dtype=torch.float32)


class FisherScores:
    """Sums each channel's score, by watching the inputs of dense layers during training."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.totals = {group: torch.zeros(group.width, device=device) for group in graph.groups}
        # (N, C) for the step under way. Rows that are not images, such as windows, stay apart.
        self._gradients: dict[tuple[Group, int], Tensor] = {}
        self._rois: _Rois | None = None
        self._handles = []
        for layer in graph.layers:
            if isinstance(layer.module, SingleRoIExtractor):
                self._handles.append(layer.module.register_forward_pre_hook(self._note_rois))
            elif layer.mixes_channels and any(group in self.totals for group in layer.inputs):
                watch = partial(self._watch, layer)
                self._handles.append(layer.module.register_forward_pre_hook(watch))

    def _note_rois(self, module: nn.Module, args: tuple) -> None:
        levels, rois = args[:2]
        if torch.is_grad_enabled():
            self._rois = _Rois(images=rois[:, 0].long(), image_count=len(levels[0]))

    def _watch(self, layer: Layer, module: nn.Module, args: tuple) -> tuple | None:
        if not torch.is_grad_enabled():
            return None
        activation = args[0].detach()
        # A tensor of its own gets this layer's part of the gradient alone, frozen stage or not.
        own = args[0].view_as(activation) if args[0].requires_grad else activation.detach()
        own.requires_grad_().register_hook(partial(self._add, layer, self._rois, [activation]))
        return (own, *args[1:])

    def _add(self, layer: Layer, rois: _Rois | None, held: list[Tensor], gradient: Tensor) -> None:
        rows = mask_gradient(held.pop(), gradient, layer)  # popped, to free it as backward goes
        if rois is not None and len(rois.images) == len(rows):
            rows = rows.new_zeros(rois.image_count, rows.shape[1]).index_add(0, rois.images, rows)
        for group, span in spans(layer.inputs):
            if group in self.totals:
                key = group, len(rows)
                self._gradients[key] = self._gradients.get(key, 0) + rows[:, span]

    def finish_step(self, loss_scale: float = 1.0) -> None:
        """Add the step's squared gradients to the totals.

        Only now have all of a group's consumers, calls and RoIs been summed.
        """
        for (group, _), gradient in self._gradients.items():
            squares = (gradient / loss_scale).square().sum(dim=0)
            self.totals[group] += squares.nan_to_num(0, 0)  # an fp16 step may overflow
        self._gradients.clear()
        self._rois = None

    def over_ranks(self) -> dict[Group, Tensor]:
        """The totals of all ranks, on the CPU."""
        flat = torch.cat(list(self.totals.values()))
        all_reduce(flat)
        parts = flat.cpu().split([group.width for group in self.totals])
        return dict(zip(self.totals, parts, strict=True))

    def reset(self) -> None:
        """Zero the totals."""
        for total in self.totals.values():
            total.zero_()

    def detach(self) -> None:
        """Stop watching the network."""
        for handle in self._handles:
            handle.remove()
