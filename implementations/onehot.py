"""PyTorch focal loss that picks the target through a dense one-hot mask: the readable baseline."""

import torch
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
    classes = torch.arange(log_probs.shape[1], device=labels.device)
    mask = (labels.unsqueeze(-1) == classes).movedim(-1, 1)
    # Selecting, not multiplying: 0 * -inf would be NaN.
    return torch.where(mask, log_probs, 0).sum(1)
