"""Finds the groups by following channels through one forward pass.

Any operation that is not known to keep channels apart fixes the channels that it touches,
so an unfamiliar network is pruned less, never wrongly.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from mmdet.models import SingleRoIExtractor
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from mmrtad.models.layers.channel_layers import ChannelLayerNorm, ChannelMeanMax
from mmrtad.models.layers.widths import is_depthwise
from mmrtad.pruning import operations
from mmrtad.pruning.groups import OUTPUT, Channels, Graph, Group, Layer

_WEIGHTED = (nn.Conv2d, nn.Linear)
_LAYERS = (*_WEIGHTED, _BatchNorm, nn.GroupNorm, ChannelLayerNorm, ChannelMeanMax)
_FLATTENED = 1  # in place of an axis, which counts from the end: each channel is a run of features
_UNKNOWN = "a tensor that cannot be cut"


def trace(network: nn.Module, example: Tensor, run: Callable | None = None) -> Graph:
    """The graph of `network(example)`, or of `run(example)`, for one (1, C, H, W) image."""
    tracer = _Tracer(network)
    modes = {module: module.training for module in network.modules()}
    handles = []
    for module in modes:
        # timm's BatchNorm holds its activation, which has no parameters.
        is_leaf = not any(list(child.parameters()) for child in module.children())
        if (is_leaf and isinstance(module, _LAYERS)) or type(module) is SingleRoIExtractor:
            handles.append(module.register_forward_pre_hook(tracer.enter_layer))
            handles.append(module.register_forward_hook(tracer.leave_layer))
    try:
        network.eval()
        with torch.no_grad(), tracer:
            outputs = (run or network)(example)
    finally:
        for handle in handles:
            handle.remove()
        for module, mode in modes.items():
            module.training = mode
    return tracer.finish(outputs)


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


class _Tracer(TorchFunctionMode):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.names = {module: name for name, module in network.named_modules()}
        self.graph = Graph()
        self.layers: dict[nn.Module, Layer] = {}
        self.merged: dict[Group, Group] = {}
        # Each tensor's channels and their axis. Holding the tensor keeps its id unique.
        self.known: dict[int, tuple[Tensor, Channels, int]] = {}
        self.current: Any = None  # the layer that is running
        self.reweighted: set[nn.Module] = set()  # these compute their weights, as ConvWS does
        self.borrowed: set[Tensor] = set()  # parameters that are used outside their layer
        self.other_macs = 0

    def root(self, group: Group) -> Group:
        while group in self.merged:
            group = self.merged[group]
        return group

    def fix(self, channels: Channels, cause: str) -> None:
        for group in map(self.root, channels):
            group.fixed_by = group.fixed_by or cause

    def couple(self, a: Channels, b: Channels) -> None:
        if [group.width for group in a] != [group.width for group in b]:
            self.fix(a + b, "a sum of unlike concatenations")
            return
        for first, second in zip(map(self.root, a), map(self.root, b), strict=True):
            if first is not second:
                self.merged[second] = first
                first.fixed_by = first.fixed_by or second.fixed_by
                first.unit = math.lcm(first.unit, second.unit)

    def channels(self, tensor: Tensor, axis: int) -> Channels:
        """The groups along `axis`; fixed ones if that is not where the tensor's channels are."""
        _, channels, own_axis = self.known.get(id(tensor), (tensor, (), 0))
        if own_axis == axis:
            return channels
        self.fix(channels, "a layer along another axis")
        return (Group(tensor.shape[axis], "", _UNKNOWN),)

    def note(self, tensor: Tensor, channels: Channels, axis: int) -> None:
        self.known[id(tensor)] = (tensor, channels, axis)

    def fix_tensors(self, value: Any, cause: str) -> None:
        for tensor in tensors_in(value):
            if id(tensor) in self.known:
                self.fix(self.known[id(tensor)][1], cause)

    def enter_layer(self, module: nn.Module, args: tuple) -> None:
        self.current = module

    def leave_layer(self, module: nn.Module, args: tuple, output: Tensor) -> None:
        is_linear = isinstance(module, nn.Linear)
        axis = -1 if is_linear else 1 - output.ndim
        for source in tensors_in(args[0]):  # an RoI extractor has one for each level
            _, _, own_axis = self.known.get(id(source), (source, (), 0))
            inputs = self.channels(
                source, own_axis if is_linear and own_axis == _FLATTENED else axis
            )
            layer = self.layers.get(module) or self.add_layer(module, inputs, output.shape[axis])
            self.couple(layer.inputs, inputs)  # a shared layer ties its callers together
        layer.positions += output.numel() // output.shape[axis]
        self.note(output, layer.outputs, axis)
        self.current = None

    def add_layer(self, module: nn.Module, inputs: Channels, width: int) -> Layer:
        layer = self.layers[module] = Layer(module, inputs, inputs)
        if isinstance(module, ChannelMeanMax):
            layer.outputs = (Group(width, "", _UNKNOWN),)
        elif isinstance(module, nn.Linear):
            layer.outputs = (Group(width, self.names[module]),)
            layer.spread = module.in_features // sum(group.width for group in inputs)
        elif isinstance(module, nn.Conv2d) and not is_depthwise(module):
            layer.outputs = (Group(width, self.names[module]),)
            if module.groups > 1:
                self.fix(inputs + layer.outputs, "a grouped conv")
        elif isinstance(module, nn.GroupNorm):
            # Removing whole groups of a norm leaves the others' statistics as they were.
            unit = width // module.num_groups
            if not module.affine or any(group.width % unit for group in inputs):
                self.fix(inputs, "a GroupNorm")
            for group in map(self.root, inputs):
                group.unit = math.lcm(group.unit, unit)
        return layer

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.__name__.strip("_")
        if self.current is not None:
            if name in ("conv2d", "linear") and isinstance(self.current, _WEIGHTED):
                weight = args[1] if len(args) > 1 else kwargs["weight"]
                if weight is not self.current.weight:
                    self.reweighted.add(self.current)
            return func(*args, **kwargs)
        result, macs = operations.run_counting(name, lambda: func(*args, **kwargs))
        self.other_macs += macs
        if name == "setitem" or next(tensors_in(result), None) is not None:
            operands = list(tensors_in((args, kwargs)))
            self.borrowed.update(t for t in operands if isinstance(t, nn.Parameter))
            if not (isinstance(result, Tensor) and self.follow(name, args, kwargs, result)):
                self.fix_tensors(operands, f"`{name}`")
        return result

    def follow(self, name: str, args: tuple, kwargs: dict, result: Tensor) -> bool:
        """Give the result its channels, or return False for an operation that is not known."""
        operands = list(tensors_in((args, kwargs)))
        if not operands:
            return False
        first, ndim = operands[0], result.ndim
        if isinstance(first, nn.Parameter) and first.ndim == 1 and name in ("getitem", "view"):
            if result.shape[-3:] != (len(first), 1, 1):
                return False
            self.note(result, self.graph.scales.setdefault(first, (Group(len(first), ""),)), -3)
            return True
        axis = next((self.known[id(t)][2] for t in operands if id(t) in self.known), None)
        if axis is None or axis == _FLATTENED or ndim < 2:
            return False
        if name == "flatten" and (first.ndim, axis, ndim, len(result)) == (4, -3, 2, len(first)):
            self.note(result, self.channels(first, axis), _FLATTENED)
        elif name == "permute":
            order = args[1] if len(args) == 2 else args[1:] or kwargs["dims"]
            moved = [i % ndim for i in order].index(axis % ndim) - ndim
            self.note(result, self.channels(first, axis), moved)
        elif name == "cat":
            if (args[1] if len(args) > 1 else kwargs.get("dim", 0)) % ndim != axis % ndim:
                return False
            self.note(result, tuple(g for t in operands for g in self.channels(t, axis)), axis)
        elif name in operations.CHANNELWISE and (name not in operations.SPATIAL or axis == -3):
            return self.follow_channelwise(name, operands, kwargs, result, axis)
        else:
            return False
        return True

    def follow_channelwise(
        self, name: str, operands: list[Tensor], kwargs: dict, result: Tensor, axis: int
    ) -> bool:
        full = [t for t in operands if t.ndim >= -axis and t.shape[axis] == result.shape[axis]]
        if not full:
            return False
        broadcast = [t for t in operands if not any(t is other for other in full)]
        self.fix_tensors(broadcast, "broadcasting")
        channels = self.channels(full[0], axis)
        for other in full[1:]:
            self.couple(channels, self.channels(other, axis))
        self.note(result, channels, axis)
        if macs := operations.resampling_macs(name, kwargs, operands[0], result):
            self.graph.terms.append((macs, channels, None))
        return True

    def finish(self, outputs: Any) -> Graph:
        self.fix_tensors(outputs, OUTPUT)
        graph = self.graph
        graph.layers = list(self.layers.values())
        owners = Counter(p for layer in graph.layers for p in layer.module.parameters())
        for layer in graph.layers:
            is_lent = any(p in self.borrowed or owners[p] > 1 for p in layer.module.parameters())
            if is_lent or layer.module in self.reweighted:
                self.fix(layer.inputs + layer.outputs, "a shared or computed weight")
        graph.unreached = [
            name
            for module, name in self.names.items()
            if isinstance(module, _WEIGHTED)
            and not (module in self.layers or module.weight in self.borrowed)
        ]

        def settled(channels: Channels) -> Channels:
            return tuple(map(self.root, channels))

        graph.scales = {scale: settled(channels) for scale, channels in graph.scales.items()}
        graph.terms = [(count, settled(a), None) for count, a, _ in graph.terms]
        graph.terms.append((self.other_macs, (Group(1, "", _UNKNOWN),), None))
        for layer in reversed(graph.layers):
            layer.inputs, layer.outputs = settled(layer.inputs), settled(layer.outputs)
            graph.terms.append(operations.layer_macs(layer))
            if layer.mixes_channels:
                for group in layer.outputs:
                    group.name = self.names[layer.module]
        return graph
