"""Fused losses for training code, and the harness that checks and times any loss.

Each name is imported on first use, so a training job never loads the harness.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.api import check, compare
    from harness.asserting import assert_agrees
    from implementations.balance import class_weights
    from implementations.fused import (
        CrossEntropyLoss,
        FocalLoss,
        SigmoidFocalLoss,
        cross_entropy,
        focal_loss,
        sigmoid_focal_loss,
    )
    from implementations.registry import register

__all__ = [
    "CrossEntropyLoss",
    "FocalLoss",
    "SigmoidFocalLoss",
    "assert_agrees",
    "check",
    "class_weights",
    "compare",
    "cross_entropy",
    "focal_loss",
    "register",
    "sigmoid_focal_loss",
]

_HOMES = {
    "assert_agrees": "harness.asserting",
    "check": "harness.api",
    "class_weights": "implementations.balance",
    "compare": "harness.api",
    "register": "implementations.registry",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'lossbench' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES.get(name, "implementations.fused")), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
