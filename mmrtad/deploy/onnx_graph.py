"""The network as an ONNX graph of standard ops, for any batch and any shape."""

import warnings
from io import BytesIO
from typing import Any

import onnx
import torch

from mmrtad.structures.metadata import INPUT, METADATA_KEY, OUTPUTS, ModelMetadata

_OPSET = 17  # the first with LayerNormalization


def to_onnx(network: Any, metadata: ModelMetadata) -> bytes:
    """The bytes of an ONNX file that holds a `PixelNetwork`, or its like, and its metadata."""
    axes = {name: {0: "batch", 1: "priors"} for name in OUTPUTS}
    axes[INPUT] = {0: "batch", 1: "height", 2: "width"}
    # The tracing exporter takes seconds where the default one takes a minute, and older torch
    # has no other.
    choice: dict = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    graph = BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the export's own check covers what they warn of
        torch.onnx.export(
            network,
            (torch.zeros(2, 128, 160, network.channels, dtype=torch.uint8),),
            graph,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=list(OUTPUTS),
            dynamic_axes=axes,
            opset_version=_OPSET,
            **choice,
        )
    model = onnx.load_from_string(graph.getvalue())
    onnx.helper.set_model_props(model, {METADATA_KEY: metadata.to_json()})
    return model.SerializeToString()
