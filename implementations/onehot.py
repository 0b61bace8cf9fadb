"""PyTorch focal loss that picks the target through a dense one-hot mask: the readable baseline."""

import torch
from torch import Tensor

from implementations import torch_composed
from implementations.arguments import Alpha, checked_settings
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
    return torch_composed.softmax_loss(logits, target, alpha, settings, pick)


class FocalLoss(FocalSettings, LossModule):
    function = staticmethod(focal_loss)


def pick(log_probs: Tensor, labels: Tensor, note: torch_composed.Note) -> Tensor:
    classes = torch.arange(log_probs.shape[1], device=labels.device)
    mask = note("mask", (labels.unsqueeze(-1) == classes).movedim(-1, 1))
    # Selecting, not multiplying: 0 * -inf would be NaN.
    return torch.where(mask, log_probs, 0).sum(1)
