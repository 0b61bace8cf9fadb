"""Cross-entropy in float64 from its definition, with the gradient derived by hand."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.losses import bounds
from harness.losses.base import Chunk, Convention, Expected
from harness.precision import ROUNDING, Precision


@np.errstate(all="ignore")
def expected(
    logits: np.ndarray,
    target: np.ndarray,
    upstream: float | np.ndarray,
    precision: Precision,
    convention: Convention,
    *,
    weight: Any,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
) -> Expected:
    batch, classes, *spatial = logits.shape
    view = (batch, classes, math.prod(spatial))
    logits = logits.reshape(view)
    labels, kept = bounds.kept_labels(target, view, ignore_index)
    weights = np.ones(classes) if weight is None else np.array(weight, dtype=np.float64)
    stats, unit = bounds.softmax(logits, labels, precision), ROUNDING[precision.loss]

    # The target distribution, times the weights: `own` on the target and `uniform` on each class.
    own = (1 - label_smoothing) * weights[labels]
    uniform = (label_smoothing / classes * weights)[:, None]
    mass = own + uniform.sum()
    losses = own * stats.surprise
    for index in bounds.position_chunks(view) if label_smoothing else ():
        surprises = stats.top[index] - logits[index] + stats.log_total[index]
        losses[index] += (uniform * surprises).sum(1, keepdims=True)
    losses = np.where(kept, losses, 0)
    additions = 2 * math.sqrt(classes) * precision.sum_rounding if label_smoothing else 0
    relative = 2 * bounds.ROUNDINGS * unit + additions
    tolerances = mass * stats.slack + relative * losses + bounds.underflow(precision, mass)
    tolerances = np.where(kept, tolerances, 0)

    divisor = 1.0
    if reduction == "mean":
        shares = np.ones(classes) if "mean-by-count" in convention else weights
        divisor = float(shares[labels][kept].sum()) or math.inf
    if reduction == "none":
        value, tolerance = losses.reshape(batch, *spatial), tolerances.reshape(batch, *spatial)
    else:
        value, tolerance = bounds.reduced(losses, tolerances, divisor, precision)

    scale = np.broadcast_to(upstream, (batch, *spatial)).reshape(labels.shape) / divisor
    # The divisor is a sum of weights, and has a sum's error.
    drift = bounds.probability_drift(stats, precision) + relative
    drift += bounds.summation_error(kept.size, precision) * (weight is not None)
    row_tolerance = np.abs(scale) * mass * drift + bounds.underflow(precision, scale, mass)

    @np.errstate(all="ignore")
    def chunk(index: Any) -> Chunk:
        p = np.exp(logits[index] - stats.top[index] - stats.log_total[index])
        gradient = uniform.sum() * p - uniform
        np.put_along_axis(p, labels[index], -stats.miss[index], 1)
        gradient += own[index] * p
        return bounds.kept_chunk(index, gradient * scale[index], row_tolerance, kept, precision)

    def chunks() -> Iterator[Chunk]:
        return map(chunk, bounds.position_chunks(view))

    return Expected(value, tolerance, view, chunks)
