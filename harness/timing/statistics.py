"""Ratios of paired times, with their confidence intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

LEAST_PAIRS = 6
"""Fewer cannot give a 95% interval without assuming a distribution."""
_WIDEST_REACH = 20.0  # keeps an interval from few samples finite


class Ratio(NamedTuple):
    value: float
    low: float
    high: float


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    """The median of the pairs' ratios, with the sign test's 95% interval.

    A disturbance that hits both halves of a pair cancels, and one that hits one half is an outlier
    that a median ignores.
    """
    ratios = np.sort(np.divide(numerators, denominators))
    count = len(ratios)
    tails = special.bdtr(np.arange(count), count, 0.5)
    dropped = max(int(np.count_nonzero(tails <= 0.025)) - 1, 0)
    return Ratio(float(np.median(ratios)), float(ratios[dropped]), float(ratios[-1 - dropped]))


def geometric_mean(ratios: Sequence[Ratio]) -> Ratio:
    """Of independent ratios, whose errors add in quadrature."""
    logs = np.log(np.array(ratios))
    centre = logs[:, 0].mean()
    below, above = (np.linalg.norm(logs[:, side] - logs[:, 0]) / len(logs) for side in (1, 2))
    return Ratio(math.exp(centre), math.exp(centre - below), math.exp(centre + above))


def mean_ratio(log_ratios: Sequence[float], risk: float) -> Ratio:
    """The geometric mean of independent ratios, with a t interval that misses with this risk."""
    count, centre = len(log_ratios), float(np.mean(log_ratios))
    error = float(np.std(log_ratios, ddof=1)) / math.sqrt(count)
    reach = min(float(special.stdtrit(count - 1, 1 - risk / 2)) * error, _WIDEST_REACH)
    return Ratio(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))
