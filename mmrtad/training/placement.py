"""Makes a planned phase runnable here: adds the paths, and fits its loaders to this machine.

All that is set here may change between attempts at one run.
"""

import math
import os
from copy import deepcopy

from mmengine import Config

from mmrtad.compat.downloads import local_path
from mmrtad.compat.runner import LOADERS, rename_config, spawns_workers
from mmrtad.training.configs import label_datasets, set_data
from mmrtad.training.plan import Plan, total_batch
from mmrtad.training.run_data import is_split_as_read
from mmrtad.training.run_folder import SPLIT_FILE
from mmrtad.utils.ranks import cores

_MAX_WORKERS = 8


def runnable_config(plan: Plan, phase: str) -> Config:
    """A phase's full config, as the Runner takes and saves it."""
    cfg = Config(deepcopy(plan.phases[phase].to_dict()))
    rename_config(cfg, "config.py")
    cfg.experiment_name = phase
    cfg.default_hooks.progress = {"type": "ProgressBarHook", "title": phase}
    _set_paths(cfg, plan, phase)
    _set_loaders(cfg, plan)
    # Adam's best rate grows about as the square root of the batch.
    batch = total_batch(plan.options, plan.labels)
    cfg.optim_wrapper.optimizer.lr *= math.sqrt(batch / cfg.auto_scale_lr.base_batch_size)
    return cfg


def _set_paths(cfg: Config, plan: Plan, phase: str) -> None:
    options, out, names = plan.options, plan.options.out.absolute(), list(plan.phases)
    cfg.work_dir = str(out / phase)
    if phase != names[0]:
        cfg.load_from = str(out / names[names.index(phase) - 1] / "model.pth")
    elif options.init is not None:
        cfg.load_from = str(options.init.absolute())
    elif options.checkpoint is not None:
        cfg.load_from = str(options.checkpoint.absolute())
    elif cfg.get("load_from"):
        cfg.load_from = local_path(cfg.load_from)
    set_data(cfg, options.data, options)
    for dataset in label_datasets(*map(cfg.get, LOADERS)):
        dataset.pop("split_file", None)
        if not is_split_as_read(plan.labels):
            dataset["split_file"] = str(out / SPLIT_FILE)
    if options.weights and "init_cfg" in cfg.model.backbone:
        cfg.model.backbone.init_cfg.checkpoint = _absolute_if_local(options.weights)
    if isinstance(stated := cfg.model.backbone.get("init_cfg"), dict) and stated.get("checkpoint"):
        stated["checkpoint"] = local_path(stated["checkpoint"])
    if phase == "pretrain" and options.unlabelled is not None:
        cfg.train_dataloader.dataset.unlabelled = os.path.abspath(options.unlabelled)
    for hook in cfg.get("custom_hooks") or ():
        if hook.type == "DinoPretrainingHook" and options.dino_weights:
            hook.weights = _absolute_if_local(options.dino_weights)
        elif hook.type == "DistillationHook" and (options.teacher or hook.teacher is None):
            hook.teacher = os.path.abspath(options.teacher or out / "train" / "model.pth")


def _absolute_if_local(source: str) -> str:
    return os.path.abspath(source) if os.path.exists(source) else source


def _set_loaders(cfg: Config, plan: Plan) -> None:
    for name in filter(cfg.get, LOADERS):
        loader, on_gpu = cfg[name], plan.device.type == "cuda"
        loader.batch_size = plan.options.batch
        if on_gpu:
            loader.pin_memory = True
        # On a CPU the network needs every core. A spawned worker imports the whole stack anew.
        if not on_gpu or (spawns_workers(cfg) and name != "train_dataloader"):
            loader.update(num_workers=0, persistent_workers=False)
        elif loader.get("num_workers"):
            loader.num_workers = min(_MAX_WORKERS, cores())
            if name != "train_dataloader":  # forking beside a GPU is slow
                loader.persistent_workers = True
