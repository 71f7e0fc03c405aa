"""Choosing the channels to remove."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mmrtad.pruning.groups import Cost, Graph, Group

Masks = dict[Group, Tensor]
"""For each prunable group, (width,) booleans on the CPU: true for a live channel."""

OVERSHOOT = 0.01  # the fraction of the budget by which the result may fall below the ratio


def full_masks(graph: Graph) -> Masks:
    """Masks in which every channel is live."""
    return {group: torch.ones(group.width, dtype=torch.bool) for group in graph.groups}


def live_widths(masks: Masks) -> dict[Group, int]:
    """The number of live channels in each group."""
    return {group: int(mask.sum()) for group, mask in masks.items()}


def smallest_fraction(graph: Graph, budget: Cost) -> float:
    """The fraction of the budget that is left when every group is at its narrowest."""
    return budget({group: group.step for group in graph.groups}) / budget()


def remove_channels(
    masks: Masks,
    scores: Mapping[Group, Tensor],
    price: Cost,
    budget: Cost,
    fraction: float,
    final_fraction: float,
) -> None:
    """Switch off the blocks that score least for their price, until `fraction` is left.

    A block that would overshoot `final_fraction` is passed over while a smaller one exists.
    """
    full, widths = budget(), live_widths(masks)
    while (spent := budget(widths)) > fraction * full:
        blocks, ranks = {}, {}
        for group, width in widths.items():
            if width <= group.step:
                continue
            count = width % group.step or group.step
            live_scores = scores[group].masked_fill(~masks[group], torch.inf)
            by_unit = live_scores.view(-1, group.unit).sum(dim=1)
            weakest = by_unit.topk(count // group.unit, largest=False)
            left = spent - budget.saved(widths, group, count)
            overshoot = max(0, (final_fraction - OVERSHOOT) * full - left)
            merit = float(weakest.values.sum()) / price.saved(widths, group, count)
            blocks[group], ranks[group] = weakest.indices, (overshoot, merit)
        group = min(ranks, key=ranks.__getitem__)
        masks[group].view(-1, group.unit)[blocks[group]] = False
        widths[group] -= len(blocks[group]) * group.unit
