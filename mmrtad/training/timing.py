"""Timing networks against each other, and how far to prune for a speed-up."""

import math
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

from mmrtad.deploy.network import FoldedNetwork
from mmrtad.deploy.onnx_graph import to_onnx
from mmrtad.errors import InputError
from mmrtad.inference.backends.openvino import OpenVinoBackend
from mmrtad.pruning.groups import ALIGNMENT
from mmrtad.pruning.hook import trace_detector
from mmrtad.pruning.latency import latency_cost, time_layers
from mmrtad.pruning.selection import live_widths, smallest_fraction
from mmrtad.pruning.surgery import cut
from mmrtad.structures.metadata import ModelMetadata

_ROUNDS = 15
_ANY_PREPROCESSING = {"channel_order": "RGB", "mean": 1.0, "std": 1.0}


def time_in_turn(calls: Sequence[Callable[[], object]], rounds: int = _ROUNDS) -> list[float]:
    """Each call's median seconds. Taking turns spreads the machine's load over all alike."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, seconds, strict=True):
            call()  # back into the processor's caches
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [median(own) for own in seconds]


def measured_speedup(before: Any, after: Any, size: int) -> float:
    """How many times as fast `after` is as `before`, exported, on a square image in OpenVINO."""
    calls = []
    for detector in (before, after):
        graph = to_onnx(FoldedNetwork(detector, _ANY_PREPROCESSING), ModelMetadata((), size, 0, 0))
        square = np.zeros((size, size, detector.input_channels), np.uint8)
        calls.append(partial(OpenVinoBackend(graph), square, True))
    slow, fast = time_in_turn(calls)
    return slow / fast


def fraction_for_speedup(detector: Any, size: int, speedup: float) -> float:
    """The fraction of the convs' time to keep, for the network to be `speedup` times as fast.

    Not all of a network's time is in its convs, so a copy at half width is timed too.
    """
    halved = deepcopy(detector)
    graph = trace_detector(halved, size)
    cost = latency_cost(graph, time_layers(graph))
    masks = {
        group: torch.arange(group.width) < math.ceil(group.width / 2 / ALIGNMENT) * ALIGNMENT
        for group in graph.groups
    }
    fraction_saved, floor = 1 - cost(live_widths(masks)) / cost(), smallest_fraction(graph, cost)
    cut(halved, graph, masks)
    time_saved = 1 - 1 / measured_speedup(detector, halved, size)
    if time_saved <= 0 or (fraction := 1 - (1 - 1 / speedup) * fraction_saved / time_saved) < floor:
        raise InputError(f"Pruning cannot make this model {speedup:g} times as fast at {size} px.")
    return round(fraction, 3)
