"""The `FocalLoss` layer that each Paddle implementation specialises."""

from collections.abc import Callable

import paddle
from paddle import Tensor

from implementations import arguments
from implementations.arguments import Alpha


class FocalLossLayer(paddle.nn.Layer):
    """Holds the settings of `focal_loss`, and checks them when it is built.

    Weights are kept as numbers, so they go to the logits' device, are never rounded by a cast of
    the layer and stay out of `state_dict`. An alpha that takes a gradient is kept as it is given.
    """

    function: Callable[..., Tensor]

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
        is_learned = isinstance(alpha, Tensor) and not alpha.stop_gradient
        self.alpha = alpha if is_learned else resolved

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
        alpha = self.alpha.tolist() if isinstance(self.alpha, Tensor) else self.alpha
        return arguments.describe(settings, alpha)
