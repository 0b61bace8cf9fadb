"""PyTorch focal loss that picks the target by index."""

from torch import Tensor

from implementations import torch_composed
from implementations.arguments import Alpha, checked_settings
from implementations.torch_module import FocalLossModule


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
    return torch_composed.focal_loss(_pick, logits, target, alpha, settings)


class FocalLoss(FocalLossModule):
    function = staticmethod(focal_loss)


def _pick(log_probs: Tensor, labels: Tensor) -> Tensor:
    return log_probs.gather(1, labels.unsqueeze(1)).squeeze(1)
