"""What each conv costs in time, measured in OpenVINO on this machine's CPU."""

import math
from functools import cache
from typing import Any

import numpy as np
from torch import nn

from mmrtad.compat.runtimes import import_openvino, openvino_core
from mmrtad.pruning.groups import Cost, Graph, Term

LayerTimes = list[tuple[float, float]]
"""For each conv of a graph, its seconds as they are, and with half its channels on each side."""

_RUNS = 7


def time_layers(graph: Graph) -> LayerTimes:
    """Time each of the graph's convs alone, at its widths and at half of them."""
    core = openvino_core()
    seconds = cache(lambda *conv: _conv_seconds(core, *conv))
    times = []
    for layer in graph.convs:
        conv: Any = layer.module
        if isinstance(conv, nn.Linear):
            conv = nn.Conv2d(conv.in_features, conv.out_features, 1, device="meta")
        side = round(math.sqrt(layer.positions)) * conv.stride[0]  # all of a shared conv's calls
        form = (conv.kernel_size, conv.stride, conv.dilation, layer.mixes_channels, side)
        widths = [conv.in_channels, conv.out_channels]
        halved = [math.ceil(width / 2) for width in widths]
        times.append((seconds(*widths, *form), seconds(*halved, *form)))
    return times


def _conv_seconds(
    core: Any,
    inputs: int,
    outputs: int,
    kernel: tuple[int, int],
    stride: tuple[int, int],
    dilation: tuple[int, int],
    is_dense: bool,
    side: int,
) -> float:
    """The kernel's own time, without the changes of layout around a conv that stands alone."""
    openvino = import_openvino()
    ops, padding = openvino.opset13, [d * (k // 2) for d, k in zip(dilation, kernel, strict=True)]
    x = np.ones((1, inputs, side, side), np.float32)
    source = ops.parameter(x.shape, np.float32)
    weight = np.ones((outputs, inputs, *kernel) if is_dense else (inputs, 1, 1, *kernel), "f4")
    convolve = ops.convolution if is_dense else ops.group_convolution
    model = openvino.Model([convolve(source, weight, stride, padding, padding, dilation)], [source])
    # One thread's time is the steadiest on a busy machine, and is what a folder job pays.
    settings = {"PERF_COUNT": True, "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    totals = [0.0]
    for run in range(1, _RUNS + 1):
        request.infer(x, share_inputs=True, share_outputs=True)
        counters = (c for c in request.profiling_info if "Convolution" in c.node_type)
        totals.append(run * sum(c.real_time.total_seconds() for c in counters))  # it gives means
    return max(float(np.median(np.diff(totals))), 1e-6)


def latency_cost(graph: Graph, times: LayerTimes) -> Cost:
    """The convs' seconds as a function of their widths.

    Arithmetic follows the product of a conv's widths, and memory traffic their sum.

    Halving both leaves a quarter of the one and half of the other, which tells them apart.
    """
    terms: list[Term] = []
    for layer, (full, halved) in zip(graph.convs, times, strict=True):
        inputs, outputs = (sum(g.width for g in side) for side in (layer.inputs, layer.outputs))
        arithmetic = min(max(0, 2 * full - 4 * halved), full) if layer.mixes_channels else 0
        traffic = (full - arithmetic) / 2
        terms.append((arithmetic / (inputs * outputs), layer.outputs, layer.inputs))
        terms += [(traffic / inputs, layer.inputs, None), (traffic / outputs, layer.outputs, None)]
    return Cost(terms)
