"""Class weights for imbalanced data."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

SCHEMES = ("inverse", "effective", "linear")


def class_weights(
    counts: Sequence[float] | Mapping[Any, float] | Any,
    scheme: str = "inverse",
    *,
    beta: float = 0.999,
    cutoff: float = 1.0,
) -> list[float]:
    """One weight per class, for `alpha` or `weight`, in the order of `counts`.

    With n a class's count, N the total and C the number of classes:

    - `"inverse"`: `N / (C * n)`.
    - `"effective"`: `(1 - beta) / (1 - beta**n)`, scaled to sum to C (Cui et al. 2019).
    - `"linear"`: `1 - (n / N) / cutoff`. A weight below zero is refused.

    `counts` is a sequence, array or tensor, or a mapping from classes to counts, which is taken
    in sorted order. A class without examples is named in a warning. It gets the weight 0, except
    from the linear scheme, whose formula gives it 1.
    """
    names, values = _checked_counts(counts)
    present, total = values > 0, values.sum()
    weights = np.zeros(len(values))
    if scheme == "inverse":
        weights[present] = total / (len(values) * values[present])
    elif scheme == "effective":
        if not 0 <= beta < 1:
            raise ValueError(f"beta must be at least 0 and below 1, got {beta}")
        weights[present] = -1 / np.expm1(values[present] * math.log(beta)) if beta else 1
        weights *= len(values) / weights.sum()
    elif scheme == "linear":
        weights = _linear(names, values / total, cutoff)
    else:
        raise ValueError(f"scheme must be one of {', '.join(SCHEMES)}, got {scheme!r}")
    if not present.all():
        empty = [repr(names[index]) for index in np.flatnonzero(~present)[:20]]
        more = f" and {(~present).sum() - 20} more" if (~present).sum() > 20 else ""
        warnings.warn(f"no examples of class {', '.join(empty)}{more}", stacklevel=2)
    return weights.tolist()


def _linear(names: Sequence[Any], shares: np.ndarray, cutoff: float) -> np.ndarray:
    if not 0 < cutoff < math.inf:
        raise ValueError(f"cutoff must be above 0, got {cutoff}")
    weights, largest = 1 - shares / cutoff, int(shares.argmax())
    if weights[largest] < 0:
        rounded = (float(f"{shares[largest] * (1 + step * 5e-7):.6g}") for step in range(20))
        least = next(number for number in rounded if number >= shares[largest])
        raise ValueError(
            f"cutoff {cutoff:g} gives class {names[largest]!r} the negative weight "
            f"{weights[largest]:.6g}; the smallest cutoff that works is {least:g}"
        )
    return weights


def _checked_counts(counts: Any) -> tuple[Sequence[Any], np.ndarray]:
    names: Sequence[Any] = sorted(counts) if isinstance(counts, Mapping) else ()
    if names:
        if all(isinstance(name, int | np.integer) and name >= 0 for name in names):
            names = range(names[-1] + 1)  # labels index the weights, so a gap is an empty class
        counts = [counts.get(name, 0) for name in names]
    try:
        values = np.array(counts.tolist() if hasattr(counts, "tolist") else counts, np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"counts must be one number per class, got {counts!r:.80}") from None
    if values.ndim != 1 or not values.size:
        raise ValueError(f"counts must be one number per class, got shape {values.shape}")
    names = names or range(len(values))
    for index in np.flatnonzero(~((values >= 0) & np.isfinite(values))).tolist():
        raise ValueError(
            f"counts must be finite and at least 0, got {values[index]} for class {names[index]!r}"
        )
    if not values.any():
        raise ValueError("counts holds no examples: every count is 0")
    return names, values
