"""What a model file would hold, from a config and any checkpoint of it."""

from pathlib import Path

from mmdet.models import SingleStageDetector
from mmdet.registry import MODELS
from mmengine import Config

from mmrtad.engine.checkpoints import input_size
from mmrtad.errors import InputError
from mmrtad.evaluation.operating_point import FALLBACK_THRESHOLD
from mmrtad.models.model_file import build_detector, model_content
from mmrtad.models.stock_weights import is_stock, match_weights, read_checkpoint, saved_classes
from mmrtad.training.configs import load_config
from mmrtad.training.published import follow_checkpoint

_SCORES = ("threshold", "empty_threshold", "validation_animals", "known_splits", "trained_on_empty")


def content_from_config(config: str, path: Path) -> dict:
    """A single-stage detector's content. Only our own checkpoints have thresholds to give."""
    cfg, checkpoint = load_config(config), read_checkpoint(str(path))
    kind = cfg.get("model", {}).get("type")
    kind = MODELS.get(kind) if isinstance(kind, str) else kind
    if not (isinstance(kind, type) and issubclass(kind, SingleStageDetector)):
        raise InputError(f"{cfg.filename} does not describe a single-stage detector.")
    follow_checkpoint(cfg, str(path))
    classes = saved_classes(checkpoint) or _stated_classes(cfg)
    if not classes:
        raise InputError(f"{path} names no classes; give them in the test data set's metainfo.")
    stored = checkpoint | checkpoint.get("scores", {})
    scores = {"threshold": FALLBACK_THRESHOLD} | {k: stored[k] for k in _SCORES if k in stored}
    size = checkpoint.get("preprocessing", {}).get("size") or input_size(cfg)
    content = model_content(cfg.model, {}, classes, size, **scores)
    state = checkpoint.get("state_dict")
    if is_stock(checkpoint):
        match = match_weights(build_detector(content["architecture"]), checkpoint, str(path))
        match.check_whole()
        state = match.state
    return content | {"state_dict": state}


def _stated_classes(cfg: Config) -> list[str] | None:
    dataset = (cfg.get("test_dataloader") or {}).get("dataset", {})
    return (dataset.get("metainfo") or {}).get("classes")
