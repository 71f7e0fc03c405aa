"""int8, as standard QuantizeLinear and DequantizeLinear pairs that both runtimes read."""

import logging
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx

from mmrtad.compat.runtimes import import_onnxruntime
from mmrtad.structures.metadata import INPUT, OUTPUTS


def quantise(graph: bytes, examples: Iterable[np.ndarray]) -> bytes:
    """Turn an ONNX graph into int8.

    `examples` are (H, W, 3) inputs, which show how large each activation gets.
    """
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_static

    model = onnx.load_from_string(graph)
    feeds = ({INPUT: pixels[None]} for pixels in examples)
    logging.disable(logging.WARNING)  # its advice is for graphs that are not already folded
    try:
        with TemporaryDirectory() as folder:
            path = Path(folder, "int8.onnx")
            quantize_static(
                model,
                path,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=["Conv", "Relu"],
                nodes_to_exclude=_predictors(model.graph),
                per_channel=True,
                reduce_range=True,  # 8-bit weights overflow on processors without VNNI
                activation_type=QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True},
            )
            return path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def _predictors(graph: onnx.GraphProto) -> list[str]:
    """The last convs before the outputs, for which 256 levels are too few."""
    producers = {name: node for node in graph.node for name in node.output}
    pending, seen, names = list(OUTPUTS), set(), []
    while pending:
        node = producers.get(pending.pop())
        if node is not None and node.name not in seen:
            seen.add(node.name)
            if node.op_type == "Conv":
                names.append(node.name)
            elif node.op_type != "Shape":
                pending += node.input
    return names
