"""Giving a built network other channel counts. Pruned widths are just tensor shapes."""

from collections.abc import Mapping
from typing import Any

from mmdet.models import SingleRoIExtractor
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmrtad.errors import InputError, list_first

UNPRUNED = "unpruned_widths"  # the buffer that marks the weights of a pruned stock detector


def is_depthwise(conv: nn.Conv2d) -> bool:
    """Whether the conv filters each channel alone, into one channel."""
    return 1 < conv.groups == conv.in_channels == conv.out_channels


def adopt_widths(network: nn.Module, saved: Mapping[str, Tensor]) -> None:
    """Narrow each layer to its saved width, or refuse weights that are not this network's."""
    own = network.state_dict()
    own.pop(UNPRUNED, None)
    unused = saved.keys() - own - {UNPRUNED}
    for kind, keys in (("lack", own.keys() - saved), ("have no use for", unused)):
        if keys:
            raise InputError(f"The weights do not fit: they {kind} {list_first(sorted(keys))}.")
    narrower = {}
    for key, tensor in own.items():
        shape = saved[key].shape
        if shape == tensor.shape:
            continue
        corner = tensor[tuple(slice(side) for side in shape[: min(2, tensor.ndim)])]
        if corner.shape != shape:
            raise InputError(
                f"The weights do not fit: {key} is {list(shape)} in the file"
                f" and {list(tensor.shape)} in the config."
            )
        narrower[key] = corner.clone()
    replace_tensors(network, narrower)


def replace_tensors(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Swap in tensors of other widths, by state-dict key.

    Layers and Parameters stay the same objects, so shared convs stay shared and an
    optimiser that has not yet stepped stays valid.
    """
    layers = set()
    for key, tensor in tensors.items():
        path, _, name = key.rpartition(".")
        layer = network.get_submodule(path)
        held = getattr(layer, name)
        held.data, held.grad = tensor.to(held), None
        layers.add(layer)
    for layer in layers:
        _update_attributes(layer)
    for layer in network.modules():
        if isinstance(layer, SingleRoIExtractor):
            layer.register_forward_pre_hook(_follow_input_width)


def _follow_input_width(extractor: Any, args: tuple) -> None:
    """An RoI extractor has no tensor whose shape would tell its width."""
    levels = args[0]
    extractor.out_channels = levels[0].shape[1]


def _update_attributes(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d):
        if is_depthwise(layer):
            layer.groups = len(layer.weight)
        layer.out_channels = len(layer.weight)
        layer.in_channels = layer.weight.shape[1] * layer.groups
    elif isinstance(layer, _BatchNorm) and layer.running_mean is not None:
        layer.num_features = len(layer.running_mean)
    elif isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = layer.weight.shape
    elif isinstance(layer, nn.GroupNorm):  # pruning removes whole groups
        unit, layer.num_channels = layer.num_channels // layer.num_groups, len(layer.weight)
        layer.num_groups = layer.num_channels // unit
    elif isinstance(layer, nn.LayerNorm):
        layer.normalized_shape = tuple(layer.weight.shape)


def conv_widths(state: Mapping[str, Tensor]) -> dict[str, int]:
    """The output channels of each conv in a state dict."""
    return {key.removesuffix(".weight"): len(t) for key, t in state.items() if t.ndim == 4}
