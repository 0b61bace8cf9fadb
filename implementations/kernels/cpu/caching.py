"""Keeps compiled kernels in the user's cache, under a digest of everything that they came from.

Numba's own key is one file's path and date. It would miss an edit to a helper in another file,
and compile again for each checkout or reinstall of the same code.
"""

import hashlib
import os
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

from implementations.kernels.cpu.simd import CPU_FEATURES

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES + f"{numba.__version__}{CPU_FEATURES}".encode()).hexdigest()[:16]


class _Locator(caching._CacheLocator):
    def __init__(self, py_file: str) -> None:
        self._py_file = py_file

    def get_cache_path(self) -> str:
        home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
        return str(Path(numba.config.CACHE_DIR or home, "lossbench", "kernels", _DIGEST))

    def get_source_stamp(self) -> str:
        return _DIGEST

    def get_disambiguator(self) -> str:
        return ""

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> "_Locator | None":
        if not py_func.__qualname__.endswith(_DIGEST):
            return None
        locator = cls(py_file)
        try:
            locator.ensure_cache_path()
        except OSError:  # Numba's own places come next
            return None
        return locator


caching.CacheImpl._locator_classes.insert(0, _Locator)


def compile_cached(decorator: Any, signature: Any, function: Any, name: str, **options: Any) -> Any:
    # One file for each variant: two processes that add to one index at once can mix theirs up.
    function.__qualname__ = function.__name__ = f"{name}_{_DIGEST}"
    options.update(error_model="numpy", _nrt=False)
    try:
        return decorator(signature, cache=True, **options)(function)
    except (RuntimeError, OSError):  # no folder takes the cache, as in a read-only container
        return decorator(signature, **options)(function)
