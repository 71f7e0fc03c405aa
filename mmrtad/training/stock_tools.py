"""mmdet's analysis tools, after loading the plugin. They import compiled ops before any config."""

import runpy
import sys
from argparse import REMAINDER, ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import mmdet
from mmdet.registry import DATASETS, MODELS
from mmengine import Config
from mmengine.runner import load_checkpoint
from torch import nn

from mmrtad.errors import InputError
from mmrtad.training.configs import label_datasets, load_config, use_stock_augmentation

_FOLDER = Path(mmdet.__file__).parent / ".mim" / "tools" / "analysis_tools"
_TOOLS = ("analyze_results", "browse_dataset", "confusion_matrix", "get_flops")


@MODELS.register_module()
def detector_with_weights(model: dict, checkpoint: str) -> nn.Module:
    """A detector at a checkpoint's widths, for a tool that would load none."""
    detector = MODELS.build(model)
    load_checkpoint(detector, checkpoint, map_location="cpu")
    return detector


def main(argv: Sequence[str] | None = None) -> None:
    """Run a tool on a config, with the tool's own arguments after it."""
    parser = ArgumentParser(prog="mim run mmrtad analyze", description=__doc__)
    parser.add_argument("tool", choices=_TOOLS)
    parser.add_argument("--checkpoint", help="for get_flops: count at its pruned widths")
    parser.add_argument("config", help="a file, or the name of a shipped one")
    parser.add_argument("arguments", nargs=REMAINDER, help="the tool's own")
    given = parser.parse_args(argv)
    try:
        cfg = _config_for(given.tool, given.config, given.checkpoint)
    except InputError as error:
        parser.exit(2, f"mmrtad: {error}\n")
    script = str(_FOLDER / f"{given.tool}.py")
    with TemporaryDirectory() as folder:
        cfg.dump(path := str(Path(folder, Path(cfg.filename).name)))
        with patch.object(sys, "argv", [script, path, *given.arguments]):
            runpy.run_path(script, run_name="__main__")


def _config_for(tool: str, name: str, checkpoint: str | None) -> Config:
    if checkpoint is not None and (tool != "get_flops" or not Path(checkpoint).is_file()):
        raise InputError(f"--checkpoint takes a file, and only for get_flops, not {checkpoint}.")
    cfg = load_config(name)
    if tool == "browse_dataset":
        use_stock_augmentation(cfg, because=tool)
    elif checkpoint is not None:
        cfg.model = {"type": "detector_with_weights", "model": cfg.model, "checkpoint": checkpoint}
    elif tool == "get_flops" and cfg.model.get("bbox_head", {}).get("num_classes", 0) is None:
        (dataset, *_) = label_datasets(cfg.val_dataloader)
        cfg.model.bbox_head.num_classes = len(DATASETS.build(dataset).metainfo["classes"])
    return cfg
