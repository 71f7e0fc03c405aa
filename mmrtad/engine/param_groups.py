"""`paramwise_cfg` in which one rule does not switch off the others."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mmdet.registry import OPTIM_WRAPPER_CONSTRUCTORS
from mmengine.model import is_model_wrapper
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from mmrtad.models.detector import PrunableDetector

_NORMS = (_NormBase, nn.GroupNorm, nn.LayerNorm)


# In mmdet's scope this name hides MMEngine's, so that a config need not ask for it.
@OPTIM_WRAPPER_CONSTRUCTORS.register_module("DefaultOptimWrapperConstructor")
class CombiningConstructor(DefaultOptimWrapperConstructor):
    """Lets a custom key set only what it names, for our detector or our optimiser wrapper.

    In MMEngine `backbone=dict(lr_mult=0.1)` also cancels `norm_decay_mult`, `bias_decay_mult`
    and every shorter key. A stock recipe keeps that rule, with which it was tuned.
    """

    def __call__(self, model: Any) -> OptimWrapper:
        detector = model.module if is_model_wrapper(model) else model
        is_our_wrapper = self.optim_wrapper_cfg.get("type") == "AutocastOptimWrapper"
        if not (is_our_wrapper or isinstance(detector, PrunableDetector)):
            return super().__call__(model)
        combined = {**self.paramwise_cfg, "custom_keys": self._keys_by_parameter(detector)}
        wrapper = self._build(model, combined if self.paramwise_cfg else {})
        build_uncombined = partial(self._build, model, self.paramwise_cfg)
        wrapper.load_state_dict = partial(_load_either, wrapper, build_uncombined)  # type: ignore[method-assign]
        return wrapper

    def _build(self, model: nn.Module, paramwise_cfg: dict) -> OptimWrapper:
        cfg = {**self.optim_wrapper_cfg, "optimizer": self.optimizer_cfg}
        return DefaultOptimWrapperConstructor(cfg, paramwise_cfg)(model)

    def _keys_by_parameter(self, detector: nn.Module) -> dict[str, dict]:
        """A custom key with all the settings of each parameter that any key matches."""
        given = self.paramwise_cfg.get("custom_keys", {})
        weakest_first = sorted(sorted(given, reverse=True), key=len)
        keys = {}
        for path, module in detector.named_modules(remove_duplicate=False):
            for name, parameter in module.named_parameters(recurse=False):
                matches = [given[key] for key in weakest_first if key in f"{path}.{name}"]
                if matches:
                    settings = {k: value for match in matches for k, value in match.items()}
                    keys[f"{path}.{name}"] = self._general_rules(module, name, parameter) | settings
        return keys

    def _general_rules(self, module: nn.Module, name: str, parameter: nn.Parameter) -> dict:
        """The multipliers that MMEngine gives a parameter that no custom key matches."""
        cfg, is_norm, rules = self.paramwise_cfg, isinstance(module, _NORMS), {}
        applies = {
            "norm_decay_mult": is_norm,
            "bias_decay_mult": name == "bias",
            "dwconv_decay_mult": isinstance(module, nn.Conv2d)
            and module.in_channels == module.groups,
            "flat_decay_mult": parameter.ndim == 1,
        }
        if decays := [cfg[rule] for rule in applies if applies[rule] and cfg.get(rule) is not None]:
            rules["decay_mult"] = decays[0]
        if name == "bias" and not is_norm and cfg.get("bias_lr_mult") is not None:
            rules["lr_mult"] = cfg["bias_lr_mult"]
        return rules


def _load_either(wrapper: Any, build_uncombined: Callable[[], OptimWrapper], state: dict) -> None:
    """A run that began under MMEngine's rule, as those of 0.2.0 did, goes on in its groups."""
    saved_sizes = [len(group["params"]) for group in state["param_groups"]]
    if saved_sizes != [len(group["params"]) for group in wrapper.optimizer.param_groups]:
        wrapper.optimizer.param_groups = build_uncombined().optimizer.param_groups
        wrapper.is_regrouped = True
    type(wrapper).load_state_dict(wrapper, state)
