"""The `FocalLoss` module that each PyTorch implementation specialises."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from implementations import arguments
from implementations.arguments import Alpha


class FocalLossModule(torch.nn.Module):
    """Holds the settings of `focal_loss`, and checks them when it is built.

    Per-class weights follow the module's device, keep their precision under `.half()` and stay
    out of `state_dict`. An alpha that requires a gradient is kept as it is given.
    """

    function: Callable[..., Tensor]
    alpha: Tensor | float | None

    def __init__(
        self,
        gamma: float = 2.0,
        alpha: Alpha = None,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> None:
        super().__init__()
        self.gamma, self.reduction, self.ignore_index = arguments.checked_settings(
            gamma, reduction, ignore_index
        )
        resolved = None if alpha is None else arguments.checked_alpha(alpha)
        if isinstance(alpha, Tensor) and alpha.requires_grad:
            self.alpha = alpha
        elif isinstance(resolved, tuple):
            weights = _exact_weights(resolved, alpha.device if isinstance(alpha, Tensor) else None)
            self.register_buffer("alpha", weights, persistent=False)
        else:
            self.alpha = resolved
        self._initial_alpha = resolved

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return self.function(
            logits,
            target,
            gamma=self.gamma,
            alpha=self.alpha,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
        )

    def extra_repr(self) -> str:
        settings = arguments.Settings(self.gamma, self.reduction, self.ignore_index)
        return arguments.describe(settings, self._alpha_values())

    def _alpha_values(self) -> Alpha:
        if not isinstance(self.alpha, Tensor):
            return self.alpha
        return self._initial_alpha if self.alpha.is_meta else self.alpha.tolist()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Lets `.to()`, `.half()` and `.to_empty()` choose the weights' device and nothing else."""
        if self._buffers.get("alpha") is None:
            return super()._apply(fn, recurse)
        device = fn(torch.empty(0, device=self.get_buffer("alpha").device)).device
        self.alpha = _exact_weights(self._alpha_values(), device)
        return self


def _exact_weights(values: Alpha, device: torch.device | None) -> Tensor:
    has_float64 = device is None or device.type != "mps"
    return torch.tensor(values, dtype=torch.float64 if has_float64 else None, device=device)
