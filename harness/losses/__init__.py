"""The losses that the harness can judge."""

from functools import cache
from importlib import import_module
from typing import Any

from harness.errors import UsageError
from harness.losses.base import Loss

_DEFINITIONS = {
    "focal": "harness.losses.focal.definition",
    "sigmoid-focal": "harness.losses.sigmoid_focal.definition",
    "cross-entropy": "harness.losses.cross_entropy.definition",
}
NAMES = tuple(_DEFINITIONS)
DEFAULT = NAMES[0]


@cache
def named(name: Any) -> Loss:
    """The loss with this name, or the one that a user's `Reference` defines."""
    if not isinstance(name, str):
        return import_module("harness.losses.by_reference").ByReference(name)
    if name not in _DEFINITIONS:
        raise UsageError(f"unknown loss {name!r}; choose from {', '.join(NAMES)}")
    return import_module(_DEFINITIONS[name]).LOSS
