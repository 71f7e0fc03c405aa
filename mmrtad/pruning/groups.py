"""Which channels must be removed together, and what each costs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from torch import nn

ALIGNMENT = 8  # other widths run slower than the unpruned model
OUTPUT = "the output"


@dataclass(eq=False)
class Group:
    """A run of channels that is the same in every layer that it passes through."""

    width: int
    name: str  # the first layer that produces it
    fixed_by: str = ""  # what keeps it from being cut, if anything does
    unit: int = 1  # this many neighbours go or stay together: one group of a GroupNorm

    @property
    def step(self) -> int:
        """The number of which a pruned width is a multiple."""
        return math.lcm(ALIGNMENT, self.unit)


Channels = tuple[Group, ...]
"""A tensor's channel axis: one group, or several after a concatenation."""

Widths = Mapping[Group, int]

Term = tuple[float, Channels, Channels | None]
"""(factor, a, b): the factor x the width of a x that of b, if there is one."""


class Cost:
    """MACs, memory or time, as a function of the groups' widths."""

    def __init__(self, terms: list[Term]) -> None:
        self._terms = terms
        self._terms_with: dict[Group, list[Term]] = defaultdict(list)
        for term in terms:
            _, a, b = term
            for group in dict.fromkeys(a + (b or ())):
                self._terms_with[group].append(term)

    def __call__(self, widths: Widths | None = None) -> float:
        return _sum_terms(self._terms, widths or {})

    def saved(self, widths: Widths, group: Group, count: int) -> float:
        """The cost that taking `count` more channels from `group` saves."""
        terms, narrower = self._terms_with[group], {**widths, group: widths[group] - count}
        return _sum_terms(terms, widths) - _sum_terms(terms, narrower)


@dataclass(eq=False)
class Layer:
    """A layer's place in the graph, over all its calls in one forward pass of one image."""

    module: nn.Module
    inputs: Channels
    outputs: Channels
    positions: int = 0  # output height x width, summed over calls and RoIs
    spread: int = 1  # the input features for each channel, where a map has been flattened

    @property
    def mixes_channels(self) -> bool:
        """Whether this is a dense conv or linear layer: every input feeds every output."""
        if isinstance(self.module, nn.Linear):
            return True
        return isinstance(self.module, nn.Conv2d) and self.module.groups == 1


@dataclass
class Graph:
    """A network's layers, the groups that join them, and what they cost."""

    layers: list[Layer] = field(default_factory=list)
    # Bare per-channel parameters, such as layer scales.
    scales: dict[nn.Parameter, Channels] = field(default_factory=dict)
    terms: list[Term] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)  # layers with weights that never ran

    @property
    def groups(self) -> list[Group]:
        """The prunable groups, in the order of the forward pass."""
        produced = dict.fromkeys(group for layer in self.layers for group in layer.outputs)
        return [group for group in produced if not group.fixed_by and group.width > group.step]

    @property
    def convs(self) -> list[Layer]:
        """The convs, and the linear layers, which are 1 x 1 convs in all but name."""
        return [layer for layer in self.layers if isinstance(layer.module, nn.Conv2d | nn.Linear)]

    @cached_property
    def macs(self) -> Cost:
        """The multiply-accumulates, as `mmengine.analysis` counts them."""
        return Cost(self.terms)

    @cached_property
    def memory(self) -> Cost:
        """The number of the convs' activations."""
        return Cost([(conv.positions, conv.outputs, None) for conv in self.convs])


def _sum_terms(terms: list[Term], widths: Widths) -> float:
    def total(channels: Channels | None) -> int:
        return 1 if channels is None else sum(widths.get(g, g.width) for g in channels)

    return sum(factor * total(a) * total(b) for factor, a, b in terms)


def spans(channels: Channels) -> Iterator[tuple[Group, slice]]:
    """Yield each group with its place along the channel axis."""
    start = 0
    for group in channels:
        yield group, slice(start, start + group.width)
        start += group.width
