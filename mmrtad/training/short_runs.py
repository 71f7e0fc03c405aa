"""Easing the paper's recipe for a short run, which it would starve."""

import math
from typing import Any

import numpy as np
from mmengine import Config

from mmrtad.datasets.batch_augment import PAPER_AUGMENTATION

_SHORT_STEPS = 1_500
_PAPER_STEPS = 87_500  # 300 epochs of 7,000 images, in batches of 24


def recipe_strength(steps: int) -> float:
    """0 for a short run and 1 for one as long as the paper's, by the logarithm of its steps."""
    return min(1.0, max(0.0, math.log(steps / _SHORT_STEPS, _PAPER_STEPS / _SHORT_STEPS)))


def ease_recipe(cfg: Config, steps: int) -> None:
    """Move the augmentation, the stage switch and the learning rate towards `fit_cfg.short_run`.

    Augmentation that the config sets stays. Warm-up and averaging are fractions of any run.
    """
    short, strength = cfg.fit_cfg.short_run, recipe_strength(steps)

    def blend(gentle: Any, paper: Any) -> Any:
        value = np.round(np.add(gentle, strength * np.subtract(paper, gentle)), 4).tolist()
        return tuple(value) if isinstance(value, list) else value

    for key, paper in PAPER_AUGMENTATION.items():
        if key in short:
            cfg.model.data_preprocessor.setdefault(key, blend(short[key], paper))
    if "final_share" in short and (switch := cfg.default_hooks.get("switch")):
        switch.final_share = blend(short.final_share, switch.final_share)
    cfg.optim_wrapper.optimizer.lr *= blend(short.get("lr_mult", 1.0), 1.0)
