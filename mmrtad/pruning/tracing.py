"""Finds the groups by following channels through one forward pass.

Any operation that is not known to keep channels apart fixes the channels that it touches,
so an unfamiliar network is pruned less, never wrongly.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from mmrtad.models.layers.channel_layers import ChannelLayerNorm, ChannelMeanMax
from mmrtad.models.layers.widths import is_depthwise
from mmrtad.pruning.groups import Channels, Graph, Group, Layer, Term

_LAYERS = (nn.Conv2d, _BatchNorm, ChannelLayerNorm, ChannelMeanMax)
_NORM_MACS = {_BatchNorm: 2, nn.LayerNorm: 5}  # for each output, as `mmengine.analysis` has it
_CHANNELWISE = frozenset(
    [
        "relu",
        "relu6",
        "leaky_relu",
        "gelu",
        "silu",
        "mish",
        "sigmoid",
        "hardsigmoid",
        "hardswish",
        "hardtanh",
        "tanh",
        "exp",
        "clamp",
        "add",
        "radd",
        "iadd",
        "sub",
        "rsub",
        "isub",
        "mul",
        "rmul",
        "imul",
        "div",
        "truediv",
        "dropout",
        "max_pool2d",
        "avg_pool2d",
        "adaptive_avg_pool2d",
        "interpolate",
        "pad",
        "contiguous",
        "clone",
        "to",
        "float",
    ]
)


def trace(network: nn.Module, example: Tensor) -> Graph:
    """The graph of `network(example)`, for one (1, C, H, W) image."""
    tracer = _Tracer(network)
    modes = {module: module.training for module in network.modules()}
    handles = []
    for module in modes:
        if isinstance(module, _LAYERS):
            handles.append(module.register_forward_pre_hook(tracer.enter_layer))
            handles.append(module.register_forward_hook(tracer.leave_layer))
    try:
        with torch.no_grad(), tracer:
            outputs = network.eval()(example)
    finally:
        for handle in handles:
            handle.remove()
        for module, mode in modes.items():
            module.training = mode
    return tracer.finish(outputs)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


class _Tracer(TorchFunctionMode):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.names = {module: name for name, module in network.named_modules()}
        self.graph = Graph()
        self.layers: dict[nn.Module, Layer] = {}
        self.merged: dict[Group, Group] = {}
        # Each tensor's channels and their axis. Holding the tensor keeps its id unique.
        self.known: dict[int, tuple[Tensor, Channels, int]] = {}
        self.in_layer = False

    def root(self, group: Group) -> Group:
        while group in self.merged:
            group = self.merged[group]
        return group

    def fix(self, channels: Channels) -> None:
        for group in channels:
            self.root(group).fixed = True

    def couple(self, a: Channels, b: Channels) -> None:
        if [group.width for group in a] != [group.width for group in b]:
            self.fix(a + b)
            return
        for first, second in zip(map(self.root, a), map(self.root, b), strict=True):
            if first is not second:
                self.merged[second] = first
                first.fixed |= second.fixed

    def channels(self, tensor: Tensor, axis: int = -3) -> Channels:
        """The groups along `axis`; fixed ones if that is not where the tensor's channels are."""
        _, channels, own_axis = self.known.get(id(tensor), (tensor, (), 0))
        if own_axis == axis:
            return channels
        self.fix(channels)
        return (Group(tensor.shape[axis], "", fixed=True),)

    def note(self, tensor: Tensor, channels: Channels, axis: int = -3) -> None:
        self.known[id(tensor)] = (tensor, channels, axis)

    def fix_tensors(self, value: Any) -> None:
        for tensor in _tensors(value):
            if id(tensor) in self.known:
                self.fix(self.known[id(tensor)][1])

    def enter_layer(self, module: nn.Module, args: tuple) -> None:
        self.in_layer = True

    def leave_layer(self, module: nn.Module, args: tuple, output: Tensor) -> None:
        inputs = self.channels(args[0], 1 - args[0].ndim)
        layer = self.layers.get(module) or self.add_layer(module, inputs, output.shape[1])
        self.couple(layer.inputs, inputs)  # a shared layer ties its callers together
        layer.positions += output.shape[2:].numel()
        self.note(output, layer.outputs, 1 - output.ndim)
        self.in_layer = False

    def add_layer(self, module: nn.Module, inputs: Channels, width: int) -> Layer:
        outputs = inputs
        if isinstance(module, ChannelMeanMax):
            outputs = (Group(width, self.names[module], fixed=True),)
        elif isinstance(module, nn.Conv2d) and not is_depthwise(module):
            outputs = (Group(width, self.names[module]),)
            if module.groups > 1:
                self.fix(inputs + outputs)
        return self.layers.setdefault(module, Layer(module, inputs, outputs))

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self.in_layer and next(_tensors(result), None) is not None:
            name = func.__name__.strip("_")
            if not (isinstance(result, Tensor) and self.follow(name, args, kwargs or {}, result)):
                self.fix_tensors((args, kwargs))
        elif func.__name__ == "__setitem__":
            self.fix_tensors(args)
        return result

    def follow(self, name: str, args: tuple, kwargs: dict, result: Tensor) -> bool:
        """Give the result its channels, or return False for an operation that is not known."""
        operands = list(_tensors((args, kwargs)))
        if not operands:
            return False
        first = operands[0]
        if isinstance(first, nn.Parameter) and first.ndim == 1 and name in ("getitem", "view"):
            if result.shape[-3:] != (len(first), 1, 1):
                return False
            self.note(result, self.graph.scales.setdefault(first, (Group(len(first), ""),)))
            return True
        axis = next((self.known[id(t)][2] for t in operands if id(t) in self.known), None)
        if axis is None or result.ndim != 4:
            return False
        if name == "permute":
            order = args[1] if len(args) == 2 else args[1:] or kwargs["dims"]
            self.note(
                result, self.channels(first, axis), [i % 4 for i in order].index(axis % 4) - 4
            )
            return True
        if name == "cat" and (args[1] if len(args) > 1 else kwargs.get("dim", 0)) % 4 == axis % 4:
            self.note(result, tuple(g for t in operands for g in self.channels(t, axis)), axis)
            return True
        is_spatial = name.endswith("pool2d") or name in ("interpolate", "pad")
        if name not in _CHANNELWISE or (is_spatial and axis != -3):
            return False
        full = [t for t in operands if t.ndim >= -axis and t.shape[axis] == result.shape[axis]]
        if not full:
            return False
        self.fix_tensors([t for t in operands if not any(t is other for other in full)])
        channels = self.channels(full[0], axis)
        for other in full[1:]:
            self.couple(channels, self.channels(other, axis))
        self.note(result, channels, axis)
        if name in ("interpolate", "adaptive_avg_pool2d"):
            counted = result if name == "interpolate" else first
            self.graph.terms.append((counted.shape[2:].numel(), channels, None))
        return True

    def finish(self, outputs: Any) -> Graph:
        self.fix_tensors(outputs)
        graph = self.graph

        def settled(channels: Channels) -> Channels:
            return tuple(map(self.root, channels))

        graph.scales = {scale: settled(channels) for scale, channels in graph.scales.items()}
        graph.terms = [(count, settled(a), None) for count, a, _ in graph.terms]
        graph.layers = list(self.layers.values())
        for layer in reversed(graph.layers):
            layer.inputs, layer.outputs = settled(layer.inputs), settled(layer.outputs)
            graph.terms.append(_macs_term(layer))
            for group in layer.outputs if layer.mixes_channels else ():
                group.name = self.names[layer.module]
        return graph


def _macs_term(layer: Layer) -> Term:
    module = layer.module
    if layer.mixes_channels:
        assert isinstance(module, nn.Conv2d)
        return layer.positions * module.weight.shape[2:].numel(), layer.outputs, layer.inputs
    if isinstance(module, nn.Conv2d):
        per_output = module.weight.shape[1:].numel()
    else:
        per_output = next((n for kind, n in _NORM_MACS.items() if isinstance(module, kind)), 0)
    return layer.positions * per_output, layer.outputs, None
