"""A run that 0.2.0 began. Its record has no configs, so they are rebuilt from those it saved."""

from dataclasses import replace
from fnmatch import fnmatchcase

from mmengine import Config

from mmrtad.training.plan import Plan, plan_phases, total_batch
from mmrtad.training.recipe import complete_fit_cfg
from mmrtad.training.resuming import with_schedule_of
from mmrtad.training.run_folder import describe_difference, different_run
from mmrtad.training.stored_configs import flatten, read_saved_config, to_plain

_GIVEN = ("init", "teacher", "pretrain_epochs", "pruning_steps", "speedup", "seed")  # if set
_PRUNING = {"normalise": "memory", "interval": 10, "max_cut": 0.02}  # its defaults
_NETWORK = ("backbone", "neck", "bbox_head")
# What tells one model from another, and does not follow a release's defaults.
_MARKS = ("backbone.*", "neck.*type", "bbox_head.type")


def is_of_0_2(record: dict) -> bool:
    """Whether 0.2.0's `fit` wrote this record."""
    return "model or optimiser" in record


def upgrade_record(earlier: dict, recipe: Config, plan: Plan) -> dict:
    """0.2.0's record with the configs of all its phases, as a record has them now."""
    out = plan.options.out
    options = replace(with_schedule_of(earlier, plan.options), context="off")
    begun = [name for name in ("pretrain", "train") if (out / name / "config.py").exists()]
    if begun:
        saved = Config(read_saved_config(out / begun[-1] / "config.py"))
        _refuse_other_model(saved.model, plan)
        saved.auto_scale_lr.base_batch_size = total_batch(options, plan.labels)  # lr is scaled
        if begun[-1] == "train":
            recipe = _recipe_from_training(saved, earlier)
        else:
            recipe.model.update({part: saved.model.get(part) for part in _NETWORK})
            recipe.optim_wrapper, recipe.auto_scale_lr = saved.optim_wrapper, saved.auto_scale_lr
        recipe.fit_cfg.kmeans_anchors = False  # it has them
    recipe.fit_cfg.update(short_run=None, max_ap_loss=None, finetuning_lr=1.0)
    if not earlier["pruning_steps"]:  # outside a sweep, it always fine-tuned with a teacher
        recipe.fit_cfg.distillation = recipe.fit_cfg.distillation or {"features": 1.0}
    phases = plan_phases(recipe, options, plan.labels, plan.device).phases
    record = earlier | {
        "context": "off",
        "phases": {name: to_plain(cfg) for name, cfg in phases.items()},
    }
    del record["model or optimiser"]
    return record | {"release": "0.2.0", "given": [name for name in _GIVEN if earlier[name]]}


def _recipe_from_training(cfg: Config, earlier: dict) -> Config:
    """The training phase's config, less what `fit` had added to the recipe."""
    if earlier["teacher"]:
        cfg.custom_hooks = [hook for hook in cfg.custom_hooks if hook.type != "DistillationHook"]
    if earlier["pretrain_epochs"]:
        cfg.load_from = None
    cfg.pruning = {**_PRUNING, **cfg.get("pruning", {})}
    complete_fit_cfg(cfg)
    return cfg


def _refuse_other_model(saved: dict, plan: Plan) -> None:
    old, new = (dict(flatten(to_plain(model))) for model in (saved, plan.phases["train"].model))
    marks = [name for name in old if any(fnmatchcase(name, mark) for mark in _MARKS)]
    for name in (*marks, "data_preprocessor.corrupt_prob"):
        if old.get(name) != new.get(name) and "init_cfg" not in name:
            difference = describe_difference(name, old.get(name), new.get(name))
            raise different_run(plan.options.out, f"other model: {difference}")
