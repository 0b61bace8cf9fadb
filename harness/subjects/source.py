"""A source: which code to judge and what the user said about it, as plain data for a runner."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

INPUT_KINDS = ("logits", "probs", "log-probs")


@dataclass(frozen=True)
class Overrides:
    """What a user knows better than the probes."""

    arguments: Mapping[str, Any] = field(default_factory=dict)
    input: str | None = None
    framework: str | None = None
    convention: tuple[str, ...] | None = None
    allowed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    name: str
    """As the user typed it."""
    location: Any
    """`file.py`, `file.py:Name`, `module:Name`, or the callable itself."""
    overrides: Overrides = field(default_factory=Overrides)
    registration: Mapping[str, Any] = field(default_factory=dict)
    """The registry's entry, if it has one, with an `obstacles` text for each device."""

    def is_(self, quality: str) -> bool:
        return bool(self.registration.get(quality))

    def obstacle(self, device: str, dtype: str | None = None) -> str | None:
        if not self.registration:
            return None
        if dtype is not None and dtype not in self.registration["dtypes"]:
            return f"takes no {dtype}"
        return self.registration["obstacles"][device]


def split_location(location: str) -> tuple[str, str | None]:
    """The file or module, and the name in it."""
    if location.endswith(".py") or ":" not in location:
        return location, None
    where, _, name = location.rpartition(":")
    return where, name or None
