"""The focal loss in float64 from its definition, with the gradient derived by hand."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.losses import bounds
from harness.losses.base import Chunk, Convention, Expected
from harness.precision import ROUNDING, Precision


def class_weights(alpha: Any, classes: int, convention: Convention) -> np.ndarray:
    if alpha is None:
        return np.ones(classes)
    if np.ndim(alpha):
        return np.array(alpha, dtype=np.float64)
    if "uniform-alpha" in convention:
        return np.full(classes, float(alpha))
    first, others = (1 - alpha, alpha) if "flipped-alpha" in convention else (alpha, 1 - alpha)
    return np.array([first] + [others] * (classes - 1))


@np.errstate(all="ignore")
def expected(
    logits: np.ndarray,
    target: np.ndarray,
    upstream: float | np.ndarray,
    precision: Precision,
    convention: Convention,
    *,
    gamma: float,
    alpha: Any,
    reduction: str,
    ignore_index: int,
) -> Expected:
    batch, classes, *spatial = logits.shape
    view = (batch, classes, math.prod(spatial))
    logits = logits.reshape(view)
    labels, kept = bounds.kept_labels(target, view, ignore_index)
    weight = np.where(kept, class_weights(alpha, classes, convention)[labels], 0)

    stats = bounds.softmax(logits, labels, precision)
    miss, surprise, p = stats.miss, stats.surprise, np.exp(-stats.surprise)
    factor, slope = _terms(miss, p, surprise, gamma)

    # The same formulas at both ends of what an honest p and log(p) may be.
    unit = ROUNDING[precision.loss]
    drift = stats.slack + bounds.ROUNDINGS * unit * np.where(p > 0, surprise, 0)
    p_drift = p * np.expm1(drift) + unit
    least_miss, most_miss = np.maximum(miss - p_drift, 0), np.minimum(miss + p_drift, 1)
    least_surprise, most_surprise = np.maximum(surprise - drift, 0), surprise + drift
    least_factor, most_factor = least_miss**gamma, most_miss**gamma
    # Between 0 and one rounding there is no computed `1 - p`, which bounds its negative powers.
    powers = np.maximum(least_miss, unit) ** (gamma - 1), most_miss ** (gamma - 1)
    least_slope = least_factor + np.where(
        (p > 0) & (least_miss > 0),
        gamma * np.minimum(*powers) * np.maximum(p - p_drift, 0) * least_surprise,
        0,
    )
    most_slope = most_factor + np.where(
        p > 0, gamma * np.maximum(*powers) * (p + p_drift) * most_surprise, 0
    )

    losses = np.where(kept, weight * factor * surprise, 0)
    spread = np.maximum(
        most_factor * most_surprise - factor * surprise,
        factor * surprise - least_factor * least_surprise,
    )
    tolerances = weight * spread + bounds.ROUNDINGS * unit * losses
    tolerances = np.where(kept, tolerances + bounds.underflow(precision, weight), 0)
    if reduction == "none":
        divisor = 1.0
        value, tolerance = losses.reshape(batch, *spatial), tolerances.reshape(batch, *spatial)
    else:
        divisor = _divisor(kept, weight, classes, convention) if reduction == "mean" else 1.0
        value, tolerance = bounds.reduced(losses, tolerances, divisor, precision)

    scale = np.broadcast_to(upstream, (batch, *spatial)).reshape(labels.shape) / divisor
    row_slope = scale * weight * slope
    slope_spread = np.maximum(most_slope - slope, slope - least_slope)
    row_tolerance = np.abs(scale * weight) * (
        slope_spread * miss + most_slope * bounds.probability_drift(stats, precision)
    ) + bounds.underflow(precision, scale, weight)

    @np.errstate(all="ignore")
    def chunk(index: Any) -> Chunk:
        gradient = np.exp(logits[index] - stats.top[index] - stats.log_total[index])
        np.put_along_axis(gradient, labels[index], -miss[index], 1)
        gradient *= row_slope[index]
        return bounds.kept_chunk(index, gradient, row_tolerance, kept, precision)

    def chunks() -> Iterator[Chunk]:
        return map(chunk, bounds.position_chunks(view))

    return Expected(value, tolerance, view, chunks)


def _terms(
    miss: np.ndarray, p: np.ndarray, surprise: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """`(1 - p)**gamma`, and the slope of the unweighted loss against `-log(p)`."""
    factor = miss**gamma
    ratio = np.where(miss == 0, 1, np.where(p == 0, 0, p * surprise / miss))
    return factor, factor * (1 + gamma * ratio)


def _divisor(kept: np.ndarray, weight: np.ndarray, classes: int, convention: Convention) -> float:
    if "mean-by-weight" in convention:
        return float(weight.sum()) or 1.0
    return float(max(kept.sum(), 1) * (classes if "mean-over-classes" in convention else 1))
