"""Data-parallel training for models whose widths are known only once weights are loaded."""

from typing import Any

from mmengine.model import MMDistributedDataParallel
from mmengine.optim import OptimWrapper
from mmengine.registry import MODEL_WRAPPERS
from torch import nn


@MODEL_WRAPPERS.register_module()
class DeferredDataParallel(nn.Module):
    """Becomes torch's DDP at the first training step, on a GPU or a CPU.

    The Runner wraps a model before it loads a checkpoint, and DDP cannot change shape.
    """

    def __init__(self, module: nn.Module, **ddp_options: Any) -> None:
        super().__init__()
        self.module: Any = module
        self._ddp_options = {"broadcast_buffers": False} | ddp_options
        self._ddp: list[MMDistributedDataParallel] = []  # a list hides it from the state dict

    def train_step(self, data: dict, optim_wrapper: OptimWrapper) -> dict:
        if not self._ddp:
            self._ddp.append(MMDistributedDataParallel(module=self.module, **self._ddp_options))
        return self._ddp[0].train_step(data, optim_wrapper)

    def val_step(self, data: dict) -> list:
        """Predict a validation batch, on this rank alone."""
        return self.module.val_step(data)

    def test_step(self, data: dict) -> list:
        """Predict a test batch, on this rank alone."""
        return self.module.test_step(data)
