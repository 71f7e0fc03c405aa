"""What the tracer knows about single operations: which keep channels apart, and their MACs."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.flop_counter import FlopCounterMode

from mmrtad.pruning.groups import Layer, Term

SPATIAL = {"max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "interpolate", "pad"}
_ACTIVATIONS = {"relu", "relu6", "leaky_relu", "gelu", "silu", "mish", "sigmoid", "tanh", "exp"}
_CLAMPS = {"hardsigmoid", "hardswish", "hardtanh", "clamp"}
_ARITHMETIC = {"add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "div"}
_COPIES = {"dropout", "contiguous", "clone", "to", "float"}
CHANNELWISE = SPATIAL | _ACTIVATIONS | _CLAMPS | _ARITHMETIC | _COPIES | {"truediv"}

_PRODUCTS = {"linear", "matmul", "bmm", "baddbmm", "einsum", "multi_head_attention_forward"}
# For each output, as `mmengine.analysis` has them.
_NORM_MACS = {_BatchNorm: 2, nn.LayerNorm: 5, nn.GroupNorm: 5}
_OTHER_MACS = {"batch_norm": 2, "layer_norm": 5, "group_norm": 5, "grid_sample": 4}


def run_counting(name: str, call: Callable[[], Any]) -> tuple[Any, int]:
    """The result and the MACs of an operation that is no part of a known layer."""
    if name in _PRODUCTS or name.startswith("conv"):
        with FlopCounterMode(display=False) as counter:
            result = call()
        return result, counter.get_total_flops() // 2
    result = call()
    return result, _OTHER_MACS[name] * result.numel() if name in _OTHER_MACS else 0


def resampling_macs(name: str, kwargs: dict, source: Tensor, result: Tensor) -> int:
    """The MACs of a channelwise operation, for each channel."""
    if name == "interpolate":
        per_output = 4 if kwargs.get("mode") == "bilinear" else 1
        return per_output * result.numel() // result.shape[1]
    return source.numel() // source.shape[1] if name == "adaptive_avg_pool2d" else 0


def layer_macs(layer: Layer) -> Term:
    """A layer's MACs, as a function of its widths."""
    module: Any = layer.module
    if layer.mixes_channels:
        taps = module.weight.shape[2:].numel() * layer.spread
        return layer.positions * taps, layer.outputs, layer.inputs
    if isinstance(module, nn.Conv2d):
        per_output = module.weight.shape[1:].numel()
    else:
        per_output = next((n for kind, n in _NORM_MACS.items() if isinstance(module, kind)), 0)
    return layer.positions * per_output, layer.outputs, None
