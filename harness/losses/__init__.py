"""The losses that the harness can judge."""

from functools import cache
from importlib import import_module

from harness.errors import UsageError
from harness.losses.base import Loss

_DEFINITIONS = {"focal": "harness.losses.focal.definition"}
NAMES = tuple(_DEFINITIONS)
DEFAULT = NAMES[0]


@cache
def named(name: str) -> Loss:
    if name not in _DEFINITIONS:
        raise UsageError(f"unknown loss {name!r}; choose from {', '.join(NAMES)}")
    return import_module(_DEFINITIONS[name]).LOSS
