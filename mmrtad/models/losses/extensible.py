"""How hooks add to a detector's loss, or replace it, without colliding."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from mmrtad.errors import InputError

Loss = Callable[[Tensor, Any], dict[str, Tensor]]
"""From a batch's inputs and ground truth to named losses."""


class ExtensibleLoss:
    """A mixin for detectors, whose `loss` is their own with any extra ones, or one replacement."""

    replacement_loss: Loss | None = None
    extra_losses: tuple[Loss, ...] = ()
    _loss_owner = ""

    def own_loss(self, batch_inputs: Tensor, batch_data_samples: Any) -> dict[str, Tensor]:
        """The detection losses alone."""
        return super().loss(batch_inputs, batch_data_samples)  # type: ignore[misc]

    def add_loss(self, loss: Loss, owner: str) -> None:
        """Call `loss` after the detector's own. Losses of one name are summed."""
        self._claim(owner, is_free=self.replacement_loss is None)
        self.extra_losses += (loss,)

    def replace_loss(self, loss: Loss, owner: str) -> None:
        """Call `loss` alone. Extra losses are refused, as they read the detector's own pass."""
        self._claim(owner, is_free=not self._loss_owner)
        self.replacement_loss = loss

    def _claim(self, owner: str, is_free: bool) -> None:
        if not is_free:
            raise InputError(f"{self._loss_owner} and {owner} cannot both set one run's loss.")
        self._loss_owner = owner

    def loss(self, batch_inputs: Tensor, batch_data_samples: Any) -> dict[str, Tensor]:
        """All the losses that a training step minimises."""
        losses = (self.replacement_loss or self.own_loss)(batch_inputs, batch_data_samples)
        for extra in self.extra_losses:
            for name, value in extra(batch_inputs, batch_data_samples).items():
                losses[name] = losses[name] + value if name in losses else value
        return losses


def with_extensible_loss(detector: nn.Module) -> Any:
    """The detector itself. One of mmdet's own classes gains the mixin."""
    if not isinstance(detector, ExtensibleLoss):
        stock = type(detector)
        detector.__class__ = type(stock.__name__, (ExtensibleLoss, stock), {})
    return detector
