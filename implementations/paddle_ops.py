"""Paddle losses from stock ops."""

import math

import paddle
from paddle import Tensor
from paddle.nn import functional

from implementations import paddle_arguments
from implementations.arguments import (
    Alpha,
    Settings,
    checked_settings,
    cross_entropy_settings,
    sigmoid_settings,
    target_range_error,
)
from implementations.modules import FocalSettings
from implementations.paddle_layer import LossLayer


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
    return softmax_loss(logits, target, alpha, settings)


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
    return softmax_loss(probs, target, alpha, settings, are_probs=True)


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
    return softmax_loss(logits, target, weight, settings)


def sigmoid_focal_loss(
    logits: Tensor,
    target: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = None,
    reduction: str = "mean",
) -> Tensor:
    """Sigmoid focal loss, with the arguments of `lossbench.sigmoid_focal_loss`."""
    settings = sigmoid_settings(
        gamma, alpha.item() if isinstance(alpha, Tensor) else alpha, reduction
    )
    dtype = paddle_arguments.LOSS_DTYPES.get(getattr(logits, "dtype", None))
    target = paddle_arguments.checked_dense_target(logits, target).astype(dtype)
    logits = logits.astype(dtype)
    if logits.size == 0:  # several ops refuse empty tensors
        return logits * 1 if reduction == "none" else logits.sum()
    if (outside := ~((target >= 0) & (target <= 1))).any():
        raise target_range_error(target.flatten()[outside.flatten()][0].item())

    other, zero = 1 - target, paddle.zeros([], dtype)
    # The limits keep 0 * inf out of a logit that is infinite on the right side.
    log_p = functional.log_sigmoid(
        paddle.where((target == 0) & (logits == -math.inf), zero, logits)
    )
    log_q = functional.log_sigmoid(paddle.where((other == 0) & (logits == math.inf), zero, -logits))
    miss = target * functional.sigmoid(-logits) + other * functional.sigmoid(logits)
    losses = _power(miss, settings.gamma) * -(target * log_p + other * log_q)
    if alpha is not None:
        positive = (
            alpha.astype(dtype) if isinstance(alpha, Tensor) else paddle.full([], alpha, dtype)
        )
        losses = losses * (positive * target + (1 - positive) * other)
    if reduction == "none":
        return losses
    return losses.sum() / paddle.full([], losses.size if reduction == "mean" else 1, dtype)


class FocalLoss(FocalSettings, LossLayer):
    function = staticmethod(focal_loss)


def _pick(values: Tensor, labels: Tensor) -> Tensor:
    return paddle.take_along_axis(values, labels.unsqueeze(1), 1, broadcast=False).squeeze(1)


def _power(miss: Tensor, gamma: float) -> Tensor:
    # 0**gamma has an infinite slope for gamma below 1. The floor changes no value: it acts only
    # where the loss that it multiplies is 0, and it stays 1 for gamma 0.
    floored = miss.clip(min=paddle.finfo(miss.dtype).tiny)
    return floored ** paddle.full([], gamma, miss.dtype)  # a plain number would become float32


def _shifted(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Logits below their largest, and the log of the sum of their exponentials.

    Paddle's log_softmax and cross_entropy would cap a logit at 64 below the largest.
    """
    shifted = logits - logits.detach().max(axis=1, keepdim=True)
    return shifted, shifted.exp().sum(axis=1).log()


def _log_p_from_probs(probs: Tensor, labels: Tensor) -> Tensor:
    values = probs.detach()
    if (values < 0).any() or (values > 1).any():
        raise ValueError(
            f"probs must lie between 0 and 1, got {values.min().item():g} to "
            f"{values.max().item():g}; for logits, call focal_loss"
        )
    # NaN anywhere in a row must reach its loss, as it does from logits.
    return _pick(probs, labels).log() + 0 * values.sum(axis=1)


def softmax_loss(
    scores: Tensor, target: Tensor, alpha: Alpha, settings: Settings, are_probs: bool = False
) -> Tensor:
    labels, weights = paddle_arguments.checked_labels(scores, target), None
    if alpha is not None:
        weights = paddle_arguments.class_weights(alpha, scores, settings.weights_name)
    dtype = paddle_arguments.LOSS_DTYPES[scores.dtype]
    scores = scores.astype(dtype)
    if labels.size == 0:  # several ops refuse empty tensors
        return scores.sum(axis=1) if settings.reduction == "none" else scores.sum()
    paddle_arguments.check_labels(labels, scores.shape[1], settings.ignore_index)

    is_kept = labels != settings.ignore_index
    if not is_kept.all():
        # Padding may hold NaN or infinity, which a zero upstream gradient would not cancel.
        scores = paddle.where(is_kept.unsqueeze(1), scores, paddle.ones([], dtype))
        labels = labels * is_kept.astype("int64")
    if are_probs:
        log_p = _log_p_from_probs(scores, labels)
    else:
        shifted, log_total = _shifted(scores)
        log_p = _pick(shifted, labels) - log_total
    kept = is_kept.astype(dtype)
    weight = kept if weights is None else kept * weights[labels]
    losses = -log_p * weight
    if not settings.is_cross_entropy:
        losses = _power(1 - log_p.exp(), settings.gamma) * losses
    if settings.smoothing:
        surprises = log_total.unsqueeze(1) - shifted
        if weights is not None:
            surprises = surprises * weights.reshape([-1, *[1] * (labels.ndim - 1)])
        smoothing, classes = (
            paddle.full([], n, dtype) for n in (settings.smoothing, scores.shape[1])
        )
        losses = (1 - smoothing) * losses + smoothing / classes * surprises.sum(axis=1) * kept
    if settings.reduction == "none":
        return losses
    if settings.reduction == "sum":
        return losses.sum()
    divisor = (weight if settings.is_cross_entropy else kept).sum()
    return losses.sum() / divisor if divisor else losses.sum() * 0
