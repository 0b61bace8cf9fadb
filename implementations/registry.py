"""Which implementations exist. Entries are plain data, so listing them imports no framework."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

ENTRY_POINT_GROUP = "lossbench.implementations"
DEVICES = ("cpu", "cuda")
DTYPES = ("float32", "bfloat16", "float16", "float64")
FRAMEWORKS = ("torch", "paddle")

_EXTRAS = {"paddle": "paddle", "kornia": "peers", "monai": "peers", "fvcore": "peers"}


@dataclass(frozen=True)
class Implementation:
    name: str
    function: str
    """`module:attribute` of a function with the loss's own signature."""
    loss: str = "focal"
    framework: str = "torch"
    devices: Sequence[str] = DEVICES
    dtypes: Sequence[str] = DTYPES
    requires: Sequence[str] = ()
    """Modules that it needs besides its framework."""
    gpu_requires: Sequence[str] = ()
    peer: bool = False
    """Something that users could take instead: run with `--peers`, and its faults do not count."""
    rival: bool = False
    """Not a peer, but counted with them when a cell's best peer is chosen."""
    strict: bool = False
    """Held to our rules on accepted forms, result dtype and errors, as well as the numbers."""
    compiles_per_shape: bool = False
    """Too slow to start for the fixed cases, so it is checked on each timed input alone."""
    overwrites_logits: bool = False
    """By design. They are restored outside the timed span, and the report says so."""

    def __post_init__(self) -> None:
        if not (isinstance(self.function, str) and ":" in self.function):
            raise ValueError(f"function must be 'module:attribute', got {self.function!r}")
        for field, given, known in (
            ("framework", [self.framework], FRAMEWORKS),
            ("devices", self.devices, DEVICES),
            ("dtypes", self.dtypes, DTYPES),
        ):
            if not set(given) <= set(known):
                raise ValueError(f"{field} must be from {known}, got {getattr(self, field)!r}")

    def obstacle(self, device: str) -> str | None:
        """Why it cannot run on such a device with what is installed here."""
        if device not in self.devices:
            return f"runs on {' and '.join(self.devices)} only"
        for_device = self.gpu_requires if device == "cuda" else ()
        for module in (self.framework, *self.requires, *for_device):
            if find_spec(module) is None:
                extra = f": install lossbench[{_EXTRAS[module]}]" if module in _EXTRAS else ""
                return f"needs {module}{extra}"
        return None


_registered: dict[tuple[str, str], Implementation] = {}


def register(name: str, function: str, **details: Any) -> None:
    """Adds an implementation. `details` are the other fields of `Implementation`."""
    entry = Implementation(name, function, **details)
    _load_catalogues()
    if (taken := _registered.setdefault((entry.loss, name), entry)) is not entry:
        raise ValueError(f"{name!r} is already a {entry.loss} implementation: {taken.function}")


def implementations(loss: str | None = None) -> list[Implementation]:
    _load_catalogues()
    return [entry for entry in _registered.values() if loss in (None, entry.loss)]


@cache
def _catalogues() -> list[Callable[[], Any]]:
    plugins = [point.load for point in entry_points(group=ENTRY_POINT_GROUP)]
    return [lambda: import_module("implementations.catalogue"), *plugins]


def _load_catalogues() -> None:
    """Imports the modules that call `register`, each once, although that call comes back here."""
    pending = _catalogues()
    loaders, pending[:] = pending[:], []
    for load in loaders:
        load()
