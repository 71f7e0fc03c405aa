"""Muon: momentum whose singular values are evened out, so that every direction is learnt."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from mmdet.registry import OPTIMIZERS
from torch import Tensor

# Keller Jordan's quintic Newton-Schulz iteration, which brings singular values near 1.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_RMS = 0.2  # of a typical AdamW update, so that one learning rate serves both


def orthogonalise(matrices: Tensor) -> Tensor:
    """(N, R, C) matrices with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = _COEFFICIENTS
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon for the weights of dense convs and linear layers, and AdamW for all else.

    torch's own Muon takes no convs. A group with `muon=False`, such as the predictors', is all
    AdamW's. The momentum is `betas[0]`.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient."""
        loss = closure() if closure else None
        held: list[tuple[Tensor, Tensor]] = []
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"] if group.get("muon", True) else ():
                if weight.grad is not None and weight.ndim in (2, 4) and weight.shape[1] > 1:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._update(weights, group)
                held += [(weight, weight.grad) for weight in weights]
        for weight, _ in held:
            weight.grad = None  # so that AdamW passes over it
        super().step()
        for weight, gradient in held:
            weight.grad = gradient
        return loss

    @torch.no_grad()
    def _update(self, weights: list[Any], group: dict) -> None:
        """One step for weights of one shape. In a CUDA graph, the rate is a tensor."""
        lr, beta = group["lr"], group["betas"][0]
        for weight in weights:
            if not self.state[weight]:  # AdamW loads no state that lacks a step
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients = [weight.grad for weight in weights]
        torch._foreach_mul_(momenta, beta)
        torch._foreach_add_(momenta, gradients)
        directions = torch.stack(torch._foreach_add(gradients, momenta, alpha=beta))
        updates = orthogonalise(directions.flatten(2))
        updates *= lr * _ADAM_RMS * max(updates.shape[1:]) ** 0.5
        torch._foreach_mul_(weights, 1 - lr * group["weight_decay"])
        torch._foreach_sub_(weights, updates.reshape(directions.shape).unbind())
