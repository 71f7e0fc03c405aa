"""Which channels must be removed together, and what each costs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from torch import nn

ALIGNMENT = 8  # other widths run slower than the unpruned model


@dataclass(eq=False)
class Group:
    """A run of channels that is the same in every layer that it passes through."""

    width: int
    name: str  # the first layer that produces it
    fixed: bool = False


Channels = tuple[Group, ...]
"""A tensor's channel axis: one group, or several after a concatenation."""

Widths = Mapping[Group, int]

Term = tuple[int, Channels, Channels | None]
"""Multiply-accumulates as (count, a, b): count x the width of a x that of b, if there is one."""


@dataclass(eq=False)
class Layer:
    """A layer's place in the graph, over all its calls in one forward pass of one picture."""

    module: nn.Module
    inputs: Channels
    outputs: Channels
    positions: int = 0  # output height x width, summed over calls

    @property
    def mixes_channels(self) -> bool:
        """Whether this is a dense conv, in which every input feeds every output."""
        return isinstance(self.module, nn.Conv2d) and self.module.groups == 1


@dataclass
class Graph:
    layers: list[Layer] = field(default_factory=list)
    # Bare per-channel parameters, such as layer scales.
    scales: dict[nn.Parameter, Channels] = field(default_factory=dict)
    terms: list[Term] = field(default_factory=list)

    @property
    def groups(self) -> list[Group]:
        """The prunable groups, in the order of the forward pass."""
        produced = dict.fromkeys(group for layer in self.layers for group in layer.outputs)
        return [group for group in produced if not group.fixed and group.width > ALIGNMENT]

    def macs(self, widths: Widths | None = None) -> int:
        """As `mmengine.analysis` counts them, were the groups cut to `widths`."""
        return _sum_terms(self.terms, widths or {})

    def macs_saved(self, widths: Widths, group: Group, count: int) -> int:
        """By taking `count` more channels from `group`."""
        terms = self._terms_with[group]
        return _sum_terms(terms, widths) - _sum_terms(
            terms, {**widths, group: widths[group] - count}
        )

    @cached_property
    def _terms_with(self) -> dict[Group, list[Term]]:
        return {g: [t for t in self.terms if g in t[1] + (t[2] or ())] for g in self.groups}

    def memory(self, group: Group) -> int:
        """The conv activations that one channel of the group takes up."""
        convs = (layer for layer in self.layers if isinstance(layer.module, nn.Conv2d))
        return sum(conv.positions * conv.outputs.count(group) for conv in convs)


def _sum_terms(terms: list[Term], widths: Widths) -> int:
    def total(channels: Channels | None) -> int:
        return 1 if channels is None else sum(widths.get(g, g.width) for g in channels)

    return sum(count * total(a) * total(b) for count, a, b in terms)


def spans(channels: Channels) -> Iterator[tuple[Group, slice]]:
    start = 0
    for group in channels:
        yield group, slice(start, start + group.width)
        start += group.width
