"""The losses from stock PyTorch ops."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from implementations import arguments, torch_arguments
from implementations.arguments import Alpha, Settings, SigmoidSettings

Note = Callable[[str, Tensor], Tensor]
"""Sees each step by name, and hands it back."""


def forget(name: str, step: Tensor) -> Tensor:
    return step


def pick_by_index(log_probs: Tensor, labels: Tensor, note: Note) -> Tensor:
    return log_probs.gather(1, labels.unsqueeze(1)).squeeze(1)


def softmax_loss(
    logits: Tensor,
    target: Tensor,
    alpha: Alpha,
    settings: Settings,
    pick: Callable[[Tensor, Tensor, Note], Tensor] = pick_by_index,
    note: Note = forget,
) -> Tensor:
    """Focal loss or cross-entropy. `pick` selects the target's log-probability."""
    labels, weights = torch_arguments.checked_labels(logits, target), None
    if alpha is not None:
        weights = torch_arguments.class_weights(alpha, logits, settings.weights_name)
    torch_arguments.check_values(labels, weights, logits.shape[1], settings)

    kept = labels != settings.ignore_index
    if not (torch_arguments.is_readable(kept) and kept.all()):
        # Padding may hold NaN or infinity, which a zero upstream gradient would not cancel.
        logits = torch.where(kept.unsqueeze(1), logits, 0)
    dtype = torch_arguments.LOSS_DTYPES[logits.dtype]
    log_probs = note("log-softmax", logits.log_softmax(1, dtype=dtype))
    log_p = note("log p", pick(log_probs, labels * kept, note))
    losses = -log_p
    if not settings.is_cross_entropy:
        losses = note("factor", _power(1 - note("p", log_p.exp()), settings.gamma)) * losses
    spread = None
    if settings.smoothing:
        weighted = (
            log_probs if weights is None else (log_probs.movedim(1, -1) * weights).movedim(-1, 1)
        )
        spread = torch.where(kept, -weighted.mean(1), 0)
    return weigh_and_reduce(torch.where(kept, losses, 0), labels, weights, settings, spread, note)


def weigh_and_reduce(
    losses: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    settings: Settings,
    spread: Tensor | None = None,
    note: Note = forget,
) -> Tensor:
    """Finishes unweighted per-position losses, which are 0 where the label is ignored.

    `spread` is each position's loss against a uniform target, for label smoothing.
    """
    shares = kept = labels != settings.ignore_index
    if weights is not None:
        weight = note("alpha", weights[labels * kept])
        losses = losses * weight
        shares = weight * kept if settings.is_cross_entropy else kept
    if spread is not None:
        losses = (1 - settings.smoothing) * losses + settings.smoothing * spread
    losses = note("losses", losses)
    if settings.reduction == "none":
        return losses
    if settings.reduction == "sum":
        return losses.sum()
    divisor = shares.sum()
    if shares is kept:
        return losses.sum() / divisor.clamp_min(1)
    return losses.sum() / torch.where(divisor == 0, torch.inf, divisor)


def sigmoid_loss(
    logits: Tensor, target: Tensor, alpha: Tensor | None, settings: SigmoidSettings
) -> Tensor:
    """A tensor `alpha` takes the place of the weights in `settings`."""
    dtype = torch_arguments.LOSS_DTYPES[logits.dtype]
    logits, target = logits.to(dtype), target.to(dtype)
    torch_arguments.check_dense_values(target)
    other = 1 - target
    # The limits keep 0 * inf out of a logit that is infinite on the right side.
    log_p = functional.logsigmoid(torch.where((target == 0) & logits.isneginf(), 0, logits))
    log_q = functional.logsigmoid(torch.where((other == 0) & logits.isposinf(), 0, -logits))
    miss = target * torch.sigmoid(-logits) + other * torch.sigmoid(logits)
    losses = _power(miss, settings.gamma) * -(target * log_p + other * log_q)
    if alpha is not None:
        losses = losses * (alpha * target + (1 - alpha) * other)
    elif settings[2:] != (1.0, 1.0):
        losses = losses * (settings.positive_weight * target + settings.negative_weight * other)
    if settings.reduction == "none":
        return losses
    return losses.sum() / (max(losses.numel(), 1) if settings.reduction == "mean" else 1)


def split_sigmoid_alpha(alpha: Alpha) -> tuple[float | None, Tensor | None]:
    """Alpha as a number, or as a tensor if it takes a gradient or cannot be read."""
    if not isinstance(alpha, Tensor):
        return alpha, None
    if alpha.numel() != 1:
        raise ValueError(f"alpha must be one number, got shape {tuple(alpha.shape)}")
    if not torch_arguments.is_readable(alpha):
        torch._assert_async((alpha >= 0) & (alpha <= 1), "alpha must be from 0 to 1")
        return None, alpha.reshape(())
    return alpha.item(), alpha.reshape(()) if alpha.requires_grad else None


def any_loss(
    logits: Tensor, target: Tensor, weights: Tensor | None, settings: arguments.AnySettings
) -> Tensor:
    if isinstance(settings, SigmoidSettings):
        return sigmoid_loss(logits, target, weights, settings)
    return softmax_loss(logits, target, weights, settings)


def _power(miss: Tensor, gamma: float) -> Tensor:
    # 0**gamma has an infinite slope for gamma below 1. The floor changes no value: it acts only
    # where the loss that it multiplies is 0, and it stays 1 for gamma 0.
    return miss.clamp_min(torch.finfo(miss.dtype).tiny) ** gamma
