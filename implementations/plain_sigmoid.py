"""PyTorch sigmoid focal loss from stock ops."""

from torch import Tensor

from implementations import torch_arguments, torch_composed
from implementations.arguments import Alpha, sigmoid_settings


def sigmoid_focal_loss(
    logits: Tensor,
    target: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = None,
    reduction: str = "mean",
) -> Tensor:
    """Sigmoid focal loss, with the arguments of `lossbench.sigmoid_focal_loss`."""
    number, tensor = torch_composed.split_sigmoid_alpha(alpha)
    settings = sigmoid_settings(gamma, number, reduction)
    target = torch_arguments.checked_dense_target(logits, target)
    return torch_composed.sigmoid_loss(logits, target, tensor, settings)
