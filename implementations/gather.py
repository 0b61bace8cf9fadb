"""PyTorch softmax losses that pick the target by index."""

from torch import Tensor

from implementations import torch_composed
from implementations.arguments import Alpha, checked_settings, cross_entropy_settings
from implementations.modules import FocalSettings
from implementations.torch_module import LossModule


def focal_loss(
    logits: Tensor,
    target: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """Softmax focal loss, with the arguments of `lossbench.focal_loss`."""
    settings = checked_settings(gamma, reduction, ignore_index)
    return torch_composed.softmax_loss(logits, target, alpha, settings)


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    weight: Alpha = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Cross-entropy, with the arguments of `lossbench.cross_entropy`."""
    settings = cross_entropy_settings(reduction, ignore_index, label_smoothing)
    return torch_composed.softmax_loss(logits, target, weight, settings)


class FocalLoss(FocalSettings, LossModule):
    function = staticmethod(focal_loss)
