"""The losses' rules on arguments, shared by every framework.

Plain Python only, so that `torch.compile` can trace it.
"""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

REDUCTIONS = ("none", "sum", "mean")

Alpha = Any
"""`None`, one number, or one number per class as a sequence, an array or a tensor."""

_INT64_LIMIT = 2**63
# (1 - p)**gamma is 0 or 1 long before this, and float32 could not hold a larger exponent.
_LARGEST_GAMMA = 1e30


class Settings(NamedTuple):
    """The checked settings of a softmax loss, apart from its class weights."""

    gamma: float
    reduction: str
    ignore_index: int
    smoothing: float = 0.0
    is_cross_entropy: bool = False
    """Then the mean divides by the kept weights, which are called `weight` and not `alpha`."""

    @property
    def weights_name(self) -> str:
        return "weight" if self.is_cross_entropy else "alpha"


class SigmoidSettings(NamedTuple):
    gamma: float
    reduction: str
    positive_weight: float
    negative_weight: float


AnySettings = Settings | SigmoidSettings


def checked_settings(gamma: float, reduction: str, ignore_index: int) -> Settings:
    if type(ignore_index) is not int:
        if not (_is_number(ignore_index) and isinstance(ignore_index, Integral)):
            raise TypeError(f"ignore_index must be an integer, got {ignore_index!r}")
        ignore_index = int(ignore_index)
    if not -_INT64_LIMIT <= ignore_index < _INT64_LIMIT:
        raise ValueError(f"ignore_index must fit in 64 bits, got {ignore_index}")
    return Settings(_checked_gamma(gamma), _checked_reduction(reduction), ignore_index)


def cross_entropy_settings(reduction: str, ignore_index: int, label_smoothing: float) -> Settings:
    smoothing = _checked_share("label_smoothing", label_smoothing, "")
    return Settings(*checked_settings(0.0, reduction, ignore_index)[:3], smoothing, True)


def sigmoid_settings(gamma: float, alpha: float | None, reduction: str) -> SigmoidSettings:
    positive = negative = 1.0
    if alpha is not None:
        positive = _checked_share("alpha", alpha, "; pass None for no weights")
        negative = 1 - positive
    return SigmoidSettings(_checked_gamma(gamma), _checked_reduction(reduction), positive, negative)


def _checked_gamma(gamma: float) -> float:
    if type(gamma) is not float:
        if not _is_number(gamma):
            raise TypeError(f"gamma must be a number, got {gamma!r}")
        gamma = float(gamma)
    if not 0 <= gamma < math.inf:
        raise ValueError(f"gamma must be finite and at least 0, got {gamma}")
    return gamma if gamma < _LARGEST_GAMMA else _LARGEST_GAMMA


def _checked_reduction(reduction: str) -> str:
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', got {reduction!r}")
    return reduction


def _checked_share(name: str, value: float, hint: str) -> float:
    if type(value) is not float and not _is_number(value):
        raise TypeError(f"{name} must be one number, got {value!r:.80}")
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {value}{hint}")
    return float(value)


def check_same_shape(logits_shape: Sequence[int], target_shape: Sequence[int]) -> None:
    if tuple(logits_shape) != tuple(target_shape):
        raise ValueError(
            f"target must have the logits' shape {tuple(logits_shape)}, got {tuple(target_shape)}"
        )


def target_range_error(value: float) -> ValueError:
    return ValueError(f"target must lie from 0 to 1, got {value}")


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


def checked_alpha(alpha: Alpha, name: str = "alpha") -> float | tuple[float, ...]:
    """One number or per-class numbers, from any form that lives on the host."""
    if not isinstance(alpha, float | list | tuple) and hasattr(alpha, "tolist"):
        alpha = alpha.tolist()
    if _is_number(alpha) and name == "alpha":
        if not 0 < alpha < 1:
            raise ValueError(
                f"a single alpha must be strictly between 0 and 1, got {alpha}; "
                "pass None for no weights, or a list with one weight per class"
            )
        return float(alpha)
    if not isinstance(alpha, Sequence) or isinstance(alpha, str | bytes):
        raise TypeError(f"{name} must be None or hold one number per class, got {alpha!r}")
    try:
        weights = tuple([float(weight) for weight in alpha])
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a flat list of numbers, got {alpha!r:.80}") from None
    check_weights(weights, name)
    return weights


def weights_per_class(alpha: Alpha, classes: int, name: str) -> tuple[float, ...]:
    resolved = checked_alpha(alpha, name)
    if isinstance(resolved, tuple):
        check_alpha_shape((len(resolved),), classes, name)
        return resolved
    return (resolved,) + (1 - resolved,) * (classes - 1)


def check_alpha_shape(shape: Sequence[int], classes: int, name: str) -> None:
    if tuple(shape) != (classes,):
        found = f"length {shape[0]}" if len(shape) == 1 else f"shape {tuple(shape)}"
        raise ValueError(f"{name} must have one weight for each of {classes} classes, got {found}")


def check_weights(weights: Iterable[float], name: str) -> None:
    for index, weight in enumerate(weights):
        if not 0 <= weight < math.inf:
            raise ValueError(
                f"{name} must be finite and at least 0, got {weight} for class {index}"
            )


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


def describe_weights(weights: float | Sequence[float] | None) -> str:
    """Class weights for a module's `repr`, with a single alpha resolved."""
    if weights is None:
        return "None"
    if isinstance(weights, float):
        return f"[{weights:g} for class 0, {1 - weights:g} for the others]"
    shown = [f"{weight:g}" for weight in weights]
    if len(shown) > 32:
        shown[8:-8] = [f"... {len(shown) - 16} more ..."]
    return f"[{', '.join(shown)}]"


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
