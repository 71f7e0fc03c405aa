"""Choosing the channels to remove."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mmrtad.pruning.groups import ALIGNMENT, Graph, Group

Masks = dict[Group, Tensor]
"""For each prunable group, (width,) booleans on the CPU: true for a live channel."""

OVERSHOOT = 0.01  # the share of all MACs by which the result may fall below the ratio
NORMALISATIONS = ("memory", "macs")


def full_masks(graph: Graph) -> Masks:
    return {group: torch.ones(group.width, dtype=torch.bool) for group in graph.groups}


def live_widths(masks: Masks) -> dict[Group, int]:
    return {group: int(mask.sum()) for group, mask in masks.items()}


def smallest_share(graph: Graph) -> float:
    return graph.macs(dict.fromkeys(graph.groups, ALIGNMENT)) / graph.macs()


def remove_channels(
    graph: Graph,
    masks: Masks,
    scores: Mapping[Group, Tensor],
    share: float,
    final_share: float,
    normalise: str,
) -> None:
    """Switch off the least important blocks of channels until `share` of the MACs is left.

    A block that would overshoot `final_share` is passed over while a smaller one exists.
    """
    full, widths = graph.macs(), live_widths(masks)
    memory = {group: graph.memory(group) for group in masks}
    while (macs := graph.macs(widths)) > share * full:
        options = []
        for group, width in widths.items():
            if width <= ALIGNMENT:
                continue
            count = width % ALIGNMENT or ALIGNMENT
            weakest = scores[group].masked_fill(~masks[group], torch.inf).topk(count, largest=False)
            left = macs - graph.macs_saved(widths, group, count)
            saving = count * memory[group] if normalise == "memory" else macs - left
            overshoot = max(0, (final_share - OVERSHOOT) * full - left)
            options.append(
                (overshoot, float(weakest.values.sum()) / saving, group, weakest.indices)
            )
        _, _, group, channels = min(options, key=lambda option: option[:2])
        masks[group][channels] = False
        widths[group] -= len(channels)
