"""The focal loss's rules on arguments, shared by every framework.

Plain Python only, so that `torch.compile` can trace it.
"""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

REDUCTIONS = ("none", "sum", "mean")

Alpha = float | Sequence[float] | Any
"""`None`, one number, or one number per class as a sequence, an array or a tensor."""

_INT64_LIMIT = 2**63
# (1 - p)**gamma is 0 or 1 long before this, and float32 could not hold a larger exponent.
_LARGEST_GAMMA = 1e30


class Settings(NamedTuple):
    """The checked settings of one call, apart from alpha."""

    gamma: float
    reduction: str
    ignore_index: int


def checked_settings(gamma: float, reduction: str, ignore_index: int) -> Settings:
    if type(gamma) is not float:
        if not _is_number(gamma):
            raise TypeError(f"gamma must be a number, got {gamma!r}")
        gamma = float(gamma)
    if not 0 <= gamma < math.inf:
        raise ValueError(f"gamma must be finite and at least 0, got {gamma}")
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', got {reduction!r}")
    if type(ignore_index) is not int:
        if not (_is_number(ignore_index) and isinstance(ignore_index, Integral)):
            raise TypeError(f"ignore_index must be an integer, got {ignore_index!r}")
        ignore_index = int(ignore_index)
    if not -_INT64_LIMIT <= ignore_index < _INT64_LIMIT:
        raise ValueError(f"ignore_index must fit in 64 bits, got {ignore_index}")
    return Settings(min(gamma, _LARGEST_GAMMA), reduction, ignore_index)


def position_shape(logits_shape: Sequence[int], target_shape: Sequence[int]) -> tuple[int, ...]:
    """The logits' shape without its class axis, once the target is known to fit it."""
    logits_shape, target_shape = tuple(logits_shape), tuple(target_shape)
    if len(logits_shape) < 2 or logits_shape[1] == 0:
        raise ValueError(
            f"logits must have shape (N, C) or (N, C, d1, ...) with C >= 1, got {logits_shape}"
        )
    positions = logits_shape[:1] + logits_shape[2:]
    if target_shape != positions and target_shape != (positions[0], 1, *positions[1:]):
        raise ValueError(
            f"target must have shape {positions} for logits of shape {logits_shape}, "
            f"got {target_shape}; classes are on axis 1 and labels are class indices"
        )
    return positions


def checked_alpha(alpha: Alpha) -> float | tuple[float, ...]:
    """One number or per-class numbers, from any form that lives on the host."""
    if hasattr(alpha, "tolist"):
        alpha = alpha.tolist()
    if _is_number(alpha):
        if not 0 < alpha < 1:
            raise ValueError(
                f"a single alpha must be strictly between 0 and 1, got {alpha}; "
                "pass None for no weights, or a list with one weight per class"
            )
        return float(alpha)
    if not isinstance(alpha, Sequence) or isinstance(alpha, str | bytes):
        raise TypeError(f"alpha must be None, a number or one number per class, got {alpha!r}")
    try:
        weights = tuple([float(weight) for weight in alpha])
    except (TypeError, ValueError):
        raise TypeError(f"alpha must be a flat list of numbers, got {alpha!r:.80}") from None
    check_weights(weights)
    return weights


def weights_per_class(alpha: Alpha, classes: int) -> tuple[float, ...]:
    resolved = checked_alpha(alpha)
    if isinstance(resolved, tuple):
        check_alpha_shape((len(resolved),), classes)
        return resolved
    return (resolved,) + (1 - resolved,) * (classes - 1)


def check_alpha_shape(shape: Sequence[int], classes: int) -> None:
    if tuple(shape) != (classes,):
        found = f"length {shape[0]}" if len(shape) == 1 else f"shape {tuple(shape)}"
        raise ValueError(f"alpha must have one weight for each of {classes} classes, got {found}")


def check_weights(weights: Iterable[float]) -> None:
    for index, weight in enumerate(weights):
        if not 0 <= weight < math.inf:
            raise ValueError(f"alpha must be finite and at least 0, got {weight} for class {index}")


def label_error(label: int, classes: int, ignore_index: int) -> ValueError:
    hint = f"; if it marks positions to skip, pass ignore_index={label}"
    return ValueError(
        f"target holds the label {label}, which is outside 0..{classes - 1} and is not "
        f"ignore_index ({ignore_index}){hint if label == 255 or label < 0 else ''}"
    )


def logits_dtype_error(dtype: object) -> TypeError:
    return TypeError(f"logits must be float16, bfloat16, float32 or float64, got {dtype}")


def target_dtype_error(dtype: object) -> TypeError:
    return TypeError(f"target must hold class indices of an integer dtype, got {dtype}")


def tensor_error(name: str, value: object, framework: str) -> TypeError:
    return TypeError(f"{name} must be a {framework} tensor, got {type(value).__name__}")


def device_error(name: str, device: object, logits_device: object) -> ValueError:
    return ValueError(f"{name} is on the device {device}, but logits is on {logits_device}")


def describe(settings: Settings, alpha: float | Sequence[float] | None) -> str:
    """A module's settings for its `repr`, with alpha resolved to weights."""
    if alpha is None:
        weights = "None"
    elif isinstance(alpha, float):
        weights = f"[{alpha:g} for class 0, {1 - alpha:g} for the others]"
    else:
        shown = [f"{weight:g}" for weight in alpha]
        if len(shown) > 32:
            shown[8:-8] = [f"... {len(shown) - 16} more ..."]
        weights = f"[{', '.join(shown)}]"
    return (
        f"gamma={settings.gamma}, alpha={weights}, reduction={settings.reduction!r}, "
        f"ignore_index={settings.ignore_index}"
    )


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
