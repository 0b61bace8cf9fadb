"""The focal loss from stock PyTorch ops, given a way to pick the target's log-probability."""

from collections.abc import Callable

import torch
from torch import Tensor

from implementations import torch_arguments
from implementations.arguments import Alpha, Settings


def focal_loss(
    pick: Callable[[Tensor, Tensor], Tensor],
    logits: Tensor,
    target: Tensor,
    alpha: Alpha,
    settings: Settings,
) -> Tensor:
    labels = torch_arguments.checked_labels(logits, target)
    weights = None if alpha is None else torch_arguments.class_weights(alpha, logits)
    torch_arguments.check_values(labels, weights, logits.shape[1], settings.ignore_index)

    kept = labels != settings.ignore_index
    if not (torch_arguments.is_readable(kept) and kept.all()):
        # Padding may hold NaN or infinity, which a zero upstream gradient would not cancel.
        logits = torch.where(kept.unsqueeze(1), logits, 0)
    log_probs = logits.log_softmax(1, dtype=torch_arguments.LOSS_DTYPES[logits.dtype])
    log_p = pick(log_probs, labels * kept)
    # 0**gamma has an infinite slope for gamma below 1. The floor changes no value: it acts only
    # where p rounds to 1, and it stays 1 for gamma 0.
    miss = (1 - log_p.exp()).clamp_min(torch.finfo(log_p.dtype).tiny)
    losses = torch.where(kept, miss**settings.gamma * -log_p, 0)
    return weigh_and_reduce(losses, labels, weights, settings)


def weigh_and_reduce(
    losses: Tensor, labels: Tensor, weights: Tensor | None, settings: Settings
) -> Tensor:
    """Finishes unweighted per-position losses, which are 0 where the label is ignored."""
    kept = labels != settings.ignore_index
    if weights is not None:
        losses = losses * weights[labels * kept]
    if settings.reduction == "none":
        return losses
    if settings.reduction == "sum":
        return losses.sum()
    return losses.sum() / kept.sum().clamp_min(1)
