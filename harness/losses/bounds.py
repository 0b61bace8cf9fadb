"""Pieces of the float64 references and their error bounds; docs/agreement.md derives them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from harness.losses.base import Chunk
from harness.precision import ROUNDING, UNDERFLOW, Precision

ROUNDINGS = 8
"""The "few roundings" that any step of an honest computation may make."""
CHUNK_ELEMENTS = 2**16

_LARGEST_OFFSET = 256
_MOST_SUM_ROUNDINGS = 1024


class Softmax(NamedTuple):
    """Statistics of each position, shaped `(N, 1, S)` for logits seen as `(N, C, S)`."""

    top: np.ndarray
    log_total: np.ndarray
    """Of the sum of `exp(logit - top)`."""
    miss: np.ndarray
    """`1 - p`, summed from the other classes so that it keeps its digits."""
    surprise: np.ndarray
    """`-log(p)`."""
    slack: np.ndarray
    """How far an honest `log(p)` may be off, apart from roundings of its own size."""


def position_chunks(view: tuple[int, ...]) -> Iterator[tuple[slice, slice, slice]]:
    """Indices that cover an `(N, C, S)` array in pieces with whole positions."""
    batch, classes, spatial = view
    across = max(1, min(spatial, max(CHUNK_ELEMENTS // classes, 16)))
    down = max(1, CHUNK_ELEMENTS // (classes * across))
    for row in range(0, batch, down):
        for column in range(0, spatial, across):
            yield slice(row, row + down), slice(None), slice(column, column + across)


def softmax(logits: np.ndarray, labels: np.ndarray, precision: Precision) -> Softmax:
    stats = Softmax(*np.zeros((len(Softmax._fields), *labels.shape)))
    unit, sum_unit = ROUNDING[precision.loss], precision.sum_rounding
    for index in position_chunks(logits.shape):
        shifted = logits[index].astype(np.float64)
        top = shifted.max(1, keepdims=True)
        shifted -= top
        below_top = -np.take_along_axis(shifted, labels[index], 1)
        powers = np.exp(shifted, out=shifted)
        own = np.exp(-below_top)
        np.put_along_axis(powers, labels[index], 0, 1)
        rest = powers.sum(1, keepdims=True)
        total = rest + own
        absorbed = (powers * (powers < sum_unit * total)).sum(1, keepdims=True) / total

        stats.top[index], stats.log_total[index] = top, np.log1p(rest + (own - 1))
        stats.miss[index] = rest / total
        stats.surprise[index] = below_top + stats.log_total[index]
        stats.slack[index] = (
            unit * (ROUNDINGS + np.minimum(np.abs(top), _LARGEST_OFFSET))
            + sum_unit * math.sqrt(logits.shape[1])
            + np.minimum(absorbed, _MOST_SUM_ROUNDINGS * sum_unit)
        )
    return stats


def kept_labels(
    target: np.ndarray, view: tuple[int, ...], ignore_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Labels shaped `(N, 1, S)`, with 0 where they are ignored, and where they are not."""
    labels = target.astype(np.int64).reshape(view[0], 1, view[2])
    kept = labels != ignore_index
    return np.where(kept, labels, 0), kept


def probability_drift(stats: Softmax, precision: Precision) -> np.ndarray:
    """How far any of a position's honest probabilities may be off."""
    step = ROUNDINGS * ROUNDING[precision.loss]
    return np.exp(-stats.log_total) * (stats.slack + step * stats.log_total) + step


def kept_chunk(
    index: Any, gradient: np.ndarray, tolerance: np.ndarray, kept: np.ndarray, precision: Precision
) -> Chunk:
    """Part of a gradient with its positions' tolerance, and exact zeros where they are ignored."""
    if not kept[index].all():
        gradient = np.where(kept[index], gradient, 0)
    allowed = np.where(kept[index], tolerance[index], 0)
    return Chunk(index, gradient, stored(gradient, allowed, precision))


def summation_error(count: int, precision: Precision) -> float:
    """Relative, for a sum of that many numbers of one sign."""
    return min(2 * math.sqrt(count), _MOST_SUM_ROUNDINGS) * precision.sum_rounding


def reduced(
    losses: np.ndarray, tolerances: np.ndarray, divisor: float, precision: Precision
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the losses over `divisor`, with its tolerance."""
    relative = ROUNDINGS * ROUNDING[precision.loss] + summation_error(losses.size, precision)
    tolerance = (tolerances.sum() + relative * np.abs(losses).sum()) / divisor
    return np.array(losses.sum() / divisor), np.array(tolerance + UNDERFLOW[precision.loss])


def underflow(precision: Precision, *factors: np.ndarray | float) -> np.ndarray | float:
    """What is lost if a product underflows before these factors reach it, or after."""
    lost: np.ndarray | float = ROUNDINGS * UNDERFLOW[precision.loss]
    for factor in factors:
        lost = lost * (1 + np.abs(factor))
    return lost


def stored(gradient: np.ndarray, tolerance: np.ndarray, precision: Precision) -> np.ndarray:
    """A gradient's tolerance once it is rounded, in either direction, to its dtype."""
    rounding = 2 * ROUNDING[precision.gradient]
    return rounding * np.abs(gradient) + (tolerance + UNDERFLOW[precision.gradient])
