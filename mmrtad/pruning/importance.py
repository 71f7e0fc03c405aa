"""Group Fisher scores (RTAD, section 2.4)."""

from functools import partial

import torch
from mmengine.dist import all_reduce
from torch import Tensor, nn

from mmrtad.pruning.groups import Channels, Graph, Group, spans


def mask_gradient(activation: Tensor, gradient: Tensor) -> Tensor:
    """(N, C) in fp32: each sample's loss gradient with respect to a mask on these channels."""
    return (activation * gradient).sum(dim=(2, 3), dtype=torch.float32)


class FisherScores:
    """Sums each channel's score, by watching the inputs of dense convs during training."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.totals = {group: torch.zeros(group.width, device=device) for group in graph.groups}
        self._gradients: dict[Group, Tensor] = {}  # (N, C) for the step under way
        self._handles = [
            layer.module.register_forward_pre_hook(partial(self._watch, layer.inputs))
            for layer in graph.layers
            if layer.mixes_channels and any(group in self.totals for group in layer.inputs)
        ]

    def _watch(self, channels: Channels, module: nn.Module, args: tuple) -> tuple | None:
        if not torch.is_grad_enabled():
            return None
        activation = args[0].detach()
        # A tensor of its own gets this conv's share of the gradient alone, frozen stage or not.
        own = args[0].view_as(activation) if args[0].requires_grad else activation.detach()
        own.requires_grad_().register_hook(partial(self._add, channels, [activation]))
        return (own, *args[1:])

    def _add(self, channels: Channels, held: list[Tensor], gradient: Tensor) -> None:
        per_sample = mask_gradient(held.pop(), gradient)  # popped, to free it as backward goes
        for group, span in spans(channels):
            if group in self.totals:
                self._gradients[group] = self._gradients.get(group, 0) + per_sample[:, span]

    def finish_step(self, loss_scale: float = 1.0) -> None:
        """Add the step's squared gradients to the totals.

        Only now have all of a group's consumers and calls been summed.
        """
        for group, gradient in self._gradients.items():
            squares = (gradient / loss_scale).square().sum(dim=0)
            self.totals[group] += squares.nan_to_num(0, 0)  # an fp16 step may overflow
        self._gradients.clear()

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
