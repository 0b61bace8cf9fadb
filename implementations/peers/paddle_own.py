"""Paddle's own ops as peers, adapted with as little work as possible to the same losses."""

import paddle
from paddle import Tensor
from paddle.nn import functional

from implementations.arguments import Alpha
from implementations.paddle_arguments import LOSS_DTYPES


def cross_entropy(
    logits: Tensor, target: Tensor, *, weight: Alpha = None, **settings: object
) -> Tensor:
    logits = logits.astype(LOSS_DTYPES[logits.dtype])
    rows = logits.moveaxis(1, -1) if logits.ndim > 2 else logits
    weights = None if weight is None else paddle.to_tensor(weight, logits.dtype)
    return functional.cross_entropy(rows, target, weights, **settings)


def sigmoid_focal_loss(
    logits: Tensor, target: Tensor, *, gamma: float, alpha: float | None, reduction: str
) -> Tensor:
    logits, target = (tensor.astype(LOSS_DTYPES[logits.dtype]) for tensor in (logits, target))
    # It always weighs, so no alpha is twice an alpha of one half.
    weight = 0.5 if alpha is None else alpha
    loss = functional.sigmoid_focal_loss(logits, target, None, weight, gamma, reduction)
    return loss * 2 if alpha is None else loss
