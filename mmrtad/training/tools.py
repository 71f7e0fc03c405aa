"""`mmrtad train` and `mmrtad test`: what mmdet's tools do, after loading the plugin."""

import os
from pathlib import Path

from mmdet.engine.hooks.utils import trigger_visualization_hook
from mmdet.evaluation import DumpDetResults
from mmengine import Config, ConfigDict, DictAction
from mmengine.hooks import PrepareTTAHook

from mmrtad.compat.downloads import fetch
from mmrtad.compat.runner import rename_config
from mmrtad.errors import InputError
from mmrtad.models.stock_weights import read_checkpoint
from mmrtad.training.configs import load_config, set_data
from mmrtad.training.published import follow_checkpoint, is_readable
from mmrtad.training.runner import build_runner, start
from mmrtad.training.tool_options import TestOptions, ToolOptions, TrainOptions
from mmrtad.utils.files import check_output, contains

_PACKED_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
_TTA_MODEL = {
    "type": "DetTTAModel",
    "tta_cfg": {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100},
}


def _configure(args: ToolOptions) -> Config:
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    device = start("cpu" if args.gpus == 0 else args.device, args.launcher)
    overrides = {}
    for option in args.cfg_options:
        key, equals, value = option.partition("=")
        if not equals:
            raise InputError(f"--cfg-options takes KEY=VALUE, not {option!r}.")
        overrides[key] = DictAction._parse_iterable(value)
    cfg = load_config(args.config, overrides)
    if args.data:
        set_data(cfg, args.data, args)
    cfg.work_dir = args.work_dir or cfg.get("work_dir") or f"work_dirs/{Path(cfg.filename).stem}"
    _spare_users_files(cfg)
    if getattr(args, "amp", False):
        if device.type == "cuda":
            cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
            cfg.optim_wrapper.pop("precision", None)
        else:
            cfg.optim_wrapper.update(type="AutocastOptimWrapper", precision="bf16")
    return cfg


def _spare_users_files(cfg: Config) -> None:
    """The Runner saves its config in the work folder, under the name of the file that it read."""
    saved = Path(cfg.work_dir, Path(cfg.filename).name)
    if saved.exists() and saved.samefile(cfg.filename):
        saved = saved.with_stem(f"{saved.stem}_as_run")
        rename_config(cfg, saved.name)
    check_output(saved, is_own=contains(b"launcher"))


def _checked(checkpoint: str) -> str:
    """A checkpoint's local path, once it is known to load."""
    if not is_readable(checkpoint):
        return checkpoint
    read_checkpoint(checkpoint)
    return str(fetch(checkpoint))


def _flipping(pipeline: list) -> list:
    """A test pipeline that gives each image twice: mirrored, and as it is."""
    loading, *rest, packing = (step for step in pipeline if step["type"] != "LoadAnnotations")
    keys = (*packing.get("meta_keys", _PACKED_KEYS), "flip", "flip_direction")
    flips = [{"type": "RandomFlip", "prob": chance} for chance in (0.0, 1.0)]
    steps = [flips, *([step] for step in rest), [{**packing, "meta_keys": keys}]]
    if not loading["type"].startswith("Load"):
        steps.insert(1, [loading])
        loading = {"type": "LoadImageFromFile"}
    return [loading, {"type": "TestTimeAug", "transforms": steps}]


def train(args: TrainOptions) -> None:
    """Train from a config."""
    cfg = _configure(args)
    if args.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    follow_checkpoint(cfg, cfg.get("load_from"))
    if args.resume == "auto":
        # With nothing to resume, a fine-tuning run must still start from its `load_from`.
        if (pointer := Path(cfg.work_dir, "last_checkpoint")).exists():
            # Ours is found by its name, also if the folder has moved or the locale cannot spell it.
            is_ours = pointer.read_bytes().endswith(b"last.pth")
            cfg.resume, cfg.load_from = (
                True,
                str(pointer.with_name("last.pth")) if is_ours else None,
            )
    elif args.resume is not None:
        cfg.resume, cfg.load_from = True, args.resume
    if cfg.get("load_from"):
        cfg.load_from = _checked(cfg.load_from)
    build_runner(cfg).train()


def test(args: TestOptions) -> dict:
    """Score a checkpoint from a config, and return the metrics."""
    if args.out is not None:
        check_output(Path(args.out), (".pkl", ".pickle"), contains(b"pred_instances"))
    cfg = _configure(args)
    cfg.resume, cfg.load_from = False, _checked(args.checkpoint)
    follow_checkpoint(cfg, cfg.load_from)
    if args.tta:
        dataset = cfg.test_dataloader.dataset
        while "dataset" in dataset:
            dataset = dataset.dataset
        dataset.pipeline = cfg.get("tta_pipeline") or _flipping(dataset.pipeline)
    if args.show or args.show_dir:
        cfg = trigger_visualization_hook(cfg, args)
    runner = build_runner(cfg)
    if args.tta:
        runner.register_hook(
            PrepareTTAHook(cfg.get("tta_model") or ConfigDict(_TTA_MODEL)), "LOWEST"
        )
    if args.out is not None:
        runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=args.out))
    return runner.test()
