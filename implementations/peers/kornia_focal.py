"""kornia's focal loss, with our alpha and our mean."""

import kornia.losses
from torch import Tensor

from implementations.arguments import Alpha
from implementations.peers.forms import as_labels, reduced, widened
from implementations.torch_arguments import class_weights


def focal_loss(
    logits: Tensor,
    target: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    labels = as_labels(logits, target)
    is_single = isinstance(alpha, float)
    losses = kornia.losses.focal_loss(
        widened(logits),
        labels,
        alpha=1 - alpha if isinstance(alpha, float) else None,
        gamma=gamma,
        reduction="none" if reduction == "none" else "sum",  # its sum has a faster path
        weight=None if alpha is None or is_single else class_weights(alpha, logits),
        ignore_index=ignore_index,
    )
    if reduction == "none":
        return losses.sum(1)
    return losses if reduction == "sum" else reduced(losses, labels != ignore_index, reduction)
