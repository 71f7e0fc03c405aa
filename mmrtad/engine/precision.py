"""The optimiser wrapper of the tuned path."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPERS
from mmengine.optim import OptimWrapper
from torch import nn

from mmrtad.compat.devices import has_fused_adamw, has_native_bf16
from mmrtad.engine import param_groups  # noqa: F401  registers the constructor
from mmrtad.errors import InputError


@OPTIM_WRAPPERS.register_module()
class AutocastOptimWrapper(OptimWrapper):
    """Runs the forward pass in bf16 where that is fast, CPUs included, and fuses AdamW.

    Args:
        precision: `auto` is bf16 where the device does it natively and fp32 elsewhere.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, precision: str = "auto", **options: Any
    ) -> None:
        if precision not in ("auto", "bf16", "fp32"):
            raise InputError(f"precision must be auto, bf16 or fp32, not {precision!r}.")
        self.device = optimizer.param_groups[0]["params"][0].device
        self.uses_bf16 = (
            has_native_bf16(self.device) if precision == "auto" else precision == "bf16"
        )
        optimizer.param_groups = _merged(optimizer.param_groups)
        if isinstance(optimizer, torch.optim.AdamW) and has_fused_adamw(self.device):
            for group in optimizer.param_groups:
                if group["fused"] is None and not group["foreach"]:
                    group["fused"] = True
        super().__init__(optimizer, **options)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        """Enter autocast for the forward pass, if the run is in bf16."""
        with super().optim_context(model):
            if self.uses_bf16:
                with torch.autocast(self.device.type, torch.bfloat16):
                    yield
            else:
                yield


def _merged(groups: list[dict]) -> list[dict]:
    """`paramwise_cfg` makes a group of each tensor, and so a kernel launch for each."""
    merged: dict[str, dict] = {}
    for group in groups:
        settings = repr(sorted((key, value) for key, value in group.items() if key != "params"))
        merged.setdefault(settings, {**group, "params": []})["params"] += group["params"]
    return list(merged.values())
