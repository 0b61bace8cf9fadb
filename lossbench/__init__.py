"""Fused losses for training code, and the harness that checks and times any loss.

Each name is imported on first use, so a training job never loads the harness.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.api import check, compare
    from harness.asserting import assert_agrees
    from implementations.fused import FocalLoss, focal_loss
    from implementations.registry import register

__all__ = ["FocalLoss", "assert_agrees", "check", "compare", "focal_loss", "register"]

_HOMES = {
    "assert_agrees": "harness.asserting",
    "check": "harness.api",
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
