"""Choosing the channels to remove."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mmrtad.pruning.groups import ALIGNMENT, Cost, Graph, Group

Masks = dict[Group, Tensor]
"""For each prunable group, (width,) booleans on the CPU: true for a live channel."""

OVERSHOOT = 0.01  # the fraction of the budget by which the result may fall below the ratio


def full_masks(graph: Graph) -> Masks:
    return {group: torch.ones(group.width, dtype=torch.bool) for group in graph.groups}


def live_widths(masks: Masks) -> dict[Group, int]:
    return {group: int(mask.sum()) for group, mask in masks.items()}


def smallest_fraction(graph: Graph, budget: Cost) -> float:
    return budget(dict.fromkeys(graph.groups, ALIGNMENT)) / budget()


def remove_channels(
    masks: Masks,
    scores: Mapping[Group, Tensor],
    price: Cost,
    budget: Cost,
    fraction: float,
    final_share: float,
) -> None:
    """Switch off the blocks that score least for their price, until `share` of the budget is left.

    A block that would overshoot `final_share` is passed over while a smaller one exists.
    """
    full, widths = budget(), live_widths(masks)
    while (spent := budget(widths)) > fraction * full:
        options = []
        for group, width in widths.items():
            if width <= ALIGNMENT:
                continue
            count = width % ALIGNMENT or ALIGNMENT
            weakest = scores[group].masked_fill(~masks[group], torch.inf).topk(count, largest=False)
            left = spent - budget.saved(widths, group, count)
            overshoot = max(0, (final_share - OVERSHOOT) * full - left)
            merit = float(weakest.values.sum()) / price.saved(widths, group, count)
            options.append((overshoot, merit, group, weakest.indices))
        _, _, group, channels = min(options, key=lambda option: option[:2])
        masks[group][channels] = False
        widths[group] -= len(channels)
