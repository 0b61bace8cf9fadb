"""Paddle focal loss from stock ops, on logits or on probabilities."""

from collections.abc import Callable

import paddle
from paddle import Tensor

from implementations import paddle_arguments
from implementations.arguments import Alpha, Settings, checked_settings
from implementations.paddle_layer import FocalLossLayer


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
    return _focal_loss(_log_p_from_logits, logits, target, alpha, settings)


def focal_loss_from_probs(
    probs: Tensor,
    target: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """`focal_loss` for a model that ends in a softmax over axis 1.

    Nothing is clipped, so a target probability that has underflowed to 0 gives an infinite loss.
    Prefer logits where the model can give them.
    """
    settings = checked_settings(gamma, reduction, ignore_index)
    return _focal_loss(_log_p_from_probs, probs, target, alpha, settings)


class FocalLoss(FocalLossLayer):
    function = staticmethod(focal_loss)


def _pick(values: Tensor, labels: Tensor) -> Tensor:
    return paddle.take_along_axis(values, labels.unsqueeze(1), 1, broadcast=False).squeeze(1)


def _log_p_from_logits(logits: Tensor, labels: Tensor) -> Tensor:
    # Paddle's log_softmax and cross_entropy cap a logit at 64 below the row's largest.
    shifted = logits - logits.detach().max(axis=1, keepdim=True)
    return _pick(shifted, labels) - shifted.exp().sum(axis=1).log()


def _log_p_from_probs(probs: Tensor, labels: Tensor) -> Tensor:
    values = probs.detach()
    if (values < 0).any() or (values > 1).any():
        raise ValueError(
            f"probs must lie between 0 and 1, got {values.min().item():g} to "
            f"{values.max().item():g}; for logits, call focal_loss"
        )
    # NaN anywhere in a row must reach its loss, as it does from logits.
    return _pick(probs, labels).log() + 0 * values.sum(axis=1)


def _focal_loss(
    log_p_of: Callable[[Tensor, Tensor], Tensor],
    scores: Tensor,
    target: Tensor,
    alpha: Alpha,
    settings: Settings,
) -> Tensor:
    labels = paddle_arguments.checked_labels(scores, target)
    weights = None if alpha is None else paddle_arguments.class_weights(alpha, scores)
    scores = scores.astype(paddle_arguments.LOSS_DTYPES[scores.dtype])
    if labels.size == 0:  # several ops refuse empty tensors
        return scores.sum(axis=1) if settings.reduction == "none" else scores.sum()
    paddle_arguments.check_labels(labels, scores.shape[1], settings.ignore_index)

    kept = labels != settings.ignore_index
    if not kept.all():
        # Padding may hold NaN or infinity, which a zero upstream gradient would not cancel.
        scores = paddle.where(kept.unsqueeze(1), scores, paddle.ones([], scores.dtype))
        labels = labels * kept.astype("int64")
    log_p = log_p_of(scores, labels)
    # 0**gamma has an infinite slope for gamma below 1. The floor changes no value: it acts only
    # where p rounds to 1, and it stays 1 for gamma 0.
    miss = (1 - log_p.exp()).clip(min=paddle.finfo(log_p.dtype).tiny)
    # A tensor, because Paddle rounds a plain exponent to float32.
    losses = miss ** paddle.full([], settings.gamma, miss.dtype) * -log_p * kept.astype(miss.dtype)
    if weights is not None:
        losses = losses * weights[labels]
    if settings.reduction == "none":
        return losses
    if settings.reduction == "sum":
        return losses.sum()
    return losses.sum() / kept.sum().clip(min=1).astype(losses.dtype)
