"""The model file: all that it takes to rebuild a trained detector, as plain data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from threading import get_ident
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine import DefaultScope
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from mmrtad.errors import InputError
from mmrtad.models.detector import PrunableDetector
from mmrtad.models.layers.widths import conv_widths
from mmrtad.structures.letterbox import PAD_VALUE
from mmrtad.utils.files import write_atomically

FORMAT_VERSION = 2  # 2 is for models with context; all others are written as 1

# A registry resolves any dotted name to a Python object, and some of mmdet's classes
# evaluate their arguments. So a file may name only these.
_ALLOWED_TYPES = frozenset(
    [
        "PrunableDetector",
        "BatchAugmenter",
        "DetDataPreprocessor",
        "ContextFusion",
        "LSKNet",
        "TimmBackbone",
        "LeanPAN",
        "BottleneckPAN",
        "CSPNeXt",
        "CSPDarknet",
        "ScalableDarknet",
        "ResNet",
        "InterleavedMobileViT",
        "MobileViTPooling",
        "DynamicHead",
        "FPN",
        "SkippingFPN",
        "YOLOV3Neck",
        "SkippingYOLOV3Neck",
        "CSPNeXtPAFPN",
        "YOLOXPAFPN",
        "SharedHead",
        "RTMDetSepBNHead",
        "YOLOXHead",
        "YOLOV3Head",
        "TOODHead",
        "VFNetHead",
        "RetinaHead",
        "MaxIoUAssigner",
        "PseudoSampler",
        "DeltaXYWHBBoxCoder",
        "FocalLoss",
        "BatchedSoftLabelAssigner",
        "DynamicSoftLabelAssigner",
        "SimOTAAssigner",
        "GridAssigner",
        "ATSSAssigner",
        "TaskAlignedAssigner",
        "AnchorGenerator",
        "YOLOAnchorGenerator",
        "MlvlPointGenerator",
        "DistancePointBBoxCoder",
        "DenseQualityFocalLoss",
        "DenseGIoULoss",
        "QualityFocalLoss",
        "GIoULoss",
        "IoULoss",
        "CrossEntropyLoss",
        "L1Loss",
        "MSELoss",
        "FocalIoULoss",
        "BN",
        "SyncBN",
        "GN",
        "SiLU",
        "Swish",
        "ReLU",
        "LeakyReLU",
        "GELU",
        "nms",
    ]
)
_RUN_ONLY_KEYS = ("init_cfg", "pretrained", "_scope_", "large_kernels")
_UNSAVED_KEYS = (*_RUN_ONLY_KEYS, "batch_augments")
_PARTS = ("architecture", "preprocessing", "meta", "state_dict")
_MAX_NESTING = 16
_MAX_NUMBER = 100_000
_MAX_PARAMETERS = 500_000_000


def save_tensors(path: Path, content: dict) -> None:
    """`torch.save`, atomically."""
    buffer = BytesIO()  # torch would report a full disk as an obscure zip error
    torch.save(content, buffer)
    write_atomically(path, buffer.getbuffer())


def write_model_file(path: Path, *parts: Any, **metadata: Any) -> None:
    """Write a model file, from the arguments of `model_content`."""
    save_tensors(path, model_content(*parts, **metadata))


def model_content(
    architecture: Mapping,
    state: Mapping[str, Tensor],
    classes: Sequence[str],
    size: int | None,
    threshold: float,
    **metadata: object,
) -> dict:
    """A network's config and weights, with what is needed to use it, as plain data.

    Args:
        metadata: Further fields of `ModelMetadata`, in their stored form.
    """
    plain = _plain(architecture) | {"type": "PrunableDetector"}
    plain["bbox_head"]["num_classes"] = len(classes)
    if not plain.get("context"):
        plain.pop("context", None)
    preprocessor = plain.get("data_preprocessor") or {}
    return {
        "format": "mmrtad",
        "format_version": FORMAT_VERSION if plain.get("context") else 1,
        "architecture": plain,
        "widths": conv_widths(state),
        "preprocessing": {
            "size": size,
            "pad_value": PAD_VALUE,
            "channel_order": "RGB" if preprocessor.get("bgr_to_rgb") else "BGR",
            "mean": preprocessor.get("mean") or [0.0] * 3,
            "std": preprocessor.get("std") or [1.0] * 3,
        },
        "threshold": threshold,
        **metadata,
        "meta": {"dataset_meta": {"classes": tuple(classes)}},
        "state_dict": {key: t.detach().cpu().contiguous() for key, t in state.items()},
    }


def _plain(value: Any) -> Any:
    """Built-in containers only, without the keys that serve training or one kind of device."""
    if isinstance(value, Mapping):
        return {k: _plain(v) for k, v in value.items() if k not in _UNSAVED_KEYS}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_plain, value))
    return value


def read_model_file(path: str | Path) -> dict:
    """The file's content. Nothing in it is run (with torch 2.6 or later)."""
    with open(path, "rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file can fail anywhere in the unpickler
            raise InputError(f"{path} is damaged, or is not a model file of plain data.") from error
    if not isinstance(content, dict) or content.get("format") != "mmrtad":
        raise InputError(f"{path} is not an mmrtad model file; use the model.pth that fit writes.")
    if content.get("format_version") not in (1, FORMAT_VERSION):
        raise InputError(f"{path} was written by a newer mmrtad; upgrade to open it.")
    if not all(isinstance(content.get(part), dict) for part in _PARTS):
        raise InputError(f"{path} is damaged: it lacks one of {', '.join(_PARTS)}.")
    return content


def trusted_architecture(path: str | Path, content: dict) -> dict:
    """The file's architecture, if building it runs only components that are known to be safe."""
    _check(content["architecture"], path, depth=0)
    return content["architecture"]


def stands_alone(model: Mapping) -> bool:
    """Whether the model file of a config's network will open without that config."""
    try:
        _check(_plain(model) | {"type": "PrunableDetector"}, "", depth=0)
    except InputError:
        return False
    return True


def _check(value: Any, path: str | Path, depth: int) -> None:
    if depth > _MAX_NESTING or (isinstance(value, int) and value > _MAX_NUMBER):
        raise InputError(f"{path} describes a network beyond the limits of depth or width.")
    if isinstance(value, dict):
        refused = [key for key in _RUN_ONLY_KEYS if key in value]
        if "type" in value and str(value["type"]) not in _ALLOWED_TYPES:
            refused.append(value["type"])
        if refused:
            raise InputError(
                f"{path} uses {refused[0]!r}, which a model file alone may not;"
                " give its config to `mmrtad test`, or to `fit --model`."
            )
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _check(item, path, depth + 1)


def build_detector(
    architecture: Mapping, state: Mapping[str, Tensor] | None = None
) -> PrunableDetector:
    """Build a detector in eval mode, with these weights if there are any."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        detector = MODELS.build(dict(architecture))
        if state is not None:
            detector.load_state_dict(state)
    return detector.eval()


def load_detector(path: str | Path) -> tuple[PrunableDetector, dict]:
    """A model file's detector, and the file's content."""
    content = read_model_file(path)
    architecture, state = trusted_architecture(path, content), content["state_dict"]
    try:
        with _within_limits(path, tensors=len(state)):
            return build_detector(architecture, state), content
    except (InputError, ImportError):
        raise
    except Exception as error:  # a component can fail in any way on arguments that make no sense
        raise InputError(f"{path} is damaged: its network cannot be built.") from error


@contextmanager
def _within_limits(path: str | Path, tensors: int) -> Iterator[None]:
    """Stop building as soon as the network outgrows the file, before its memory is touched."""
    sizes, thread = [], get_ident()

    def count(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        if parameter is not None and get_ident() == thread:
            sizes.append(parameter.numel())
            # Heads are built more than once, to learn which tensors depend on the classes.
            if len(sizes) > 5 * tensors + 1000 or sum(sizes) > _MAX_PARAMETERS:
                raise InputError(f"{path} describes a network beyond the limits of depth or width.")

    with register_module_parameter_registration_hook(count):
        yield
