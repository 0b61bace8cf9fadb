"""The sigmoid focal loss in float64 from its definition, with the gradient derived by hand."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.losses import bounds
from harness.losses.base import Chunk, Expected
from harness.precision import ROUNDING, Precision

_LARGEST_OFFSET = 256


class _Terms(NamedTuple):
    losses: np.ndarray
    loss_tolerances: np.ndarray
    slopes: np.ndarray
    slope_tolerances: np.ndarray


@np.errstate(all="ignore")
def _terms(x: np.ndarray, t: np.ndarray, gamma: float, alpha: float | None, unit: float) -> _Terms:
    x, t = x.astype(np.float64), t.astype(np.float64)
    tail = np.log1p(np.exp(-np.abs(x)))
    minus_log_p, minus_log_q = np.maximum(-x, 0) + tail, np.maximum(x, 0) + tail
    p, q = np.exp(-minus_log_p), np.exp(-minus_log_q)
    surprise = np.where(t > 0, t * minus_log_p, 0) + np.where(t < 1, (1 - t) * minus_log_q, 0)
    miss, pull = t * q + (1 - t) * p, (1 - t) * p - t * q
    turn = (1 - 2 * t) * p * q  # the slope of `miss`
    weight = 1.0 if alpha is None else alpha * t + (1 - alpha) * (1 - t)
    factor = miss**gamma
    bend = np.where((miss == 0) | (turn == 0), 0, gamma * factor * surprise * (turn / miss))

    # The same formulas at both ends of what an honest p and log(p) may be.
    step = bounds.ROUNDINGS * unit
    finite_surprise = np.where(np.isinf(surprise), 0, surprise)
    drift = step * (1 + finite_surprise) + 2 * unit * np.minimum(np.abs(x), _LARGEST_OFFSET)
    least_miss, most_miss = np.maximum(miss - step, 0), np.minimum(miss + step, 1)
    factor_spread = most_miss**gamma - least_miss**gamma
    most_lower = np.maximum(np.maximum(least_miss, unit) ** (gamma - 1), most_miss ** (gamma - 1))
    most_bend = gamma * most_lower * (finite_surprise + drift) * (np.abs(turn) + step)
    losses, slopes = factor * surprise, factor * pull + bend
    loss_tolerances = factor_spread * finite_surprise + most_miss**gamma * drift + step * losses
    slope_tolerances = factor_spread * np.abs(pull) + most_miss**gamma * step
    slope_tolerances += most_bend - np.abs(bend) + step * np.abs(bend)
    return _Terms(*(weight * each for each in (losses, loss_tolerances, slopes, slope_tolerances)))


def expected(
    logits: np.ndarray,
    target: np.ndarray,
    upstream: float | np.ndarray,
    precision: Precision,
    *,
    gamma: float,
    alpha: float | None,
    reduction: str,
) -> Expected:
    view = (len(logits), 1, logits.size // max(len(logits), 1))
    xs, ts = logits.reshape(view), target.reshape(view)
    divisor = max(logits.size, 1) if reduction == "mean" else 1

    def terms(index: tuple[slice, ...]) -> _Terms:
        return _terms(xs[index], ts[index], gamma, alpha, ROUNDING[precision.loss])

    losses, tolerances = np.zeros(view), np.zeros(view)
    for index in bounds.position_chunks(view):
        losses[index], tolerances[index], *_ = terms(index)
    tolerances += bounds.underflow(precision)
    if reduction == "none":
        value, tolerance = losses.reshape(logits.shape), tolerances.reshape(logits.shape)
    else:
        value, tolerance = bounds.reduced(losses, tolerances, divisor, precision)
    scales = np.reshape(upstream, view) if np.ndim(upstream) else np.broadcast_to(upstream, view)

    def chunks() -> Iterator[Chunk]:
        for index in bounds.position_chunks(view):
            found, scale = terms(index), scales[index] / divisor
            gradient = scale * found.slopes
            allowed = np.abs(scale) * found.slope_tolerances + bounds.underflow(precision, scale)
            yield Chunk(index, gradient, bounds.stored(gradient, allowed, precision))

    return Expected(value, tolerance, view, chunks)
