"""Reads a user's `logits` and `target`. No reader here runs code from the file."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness.cases import shape_text
from harness.errors import UsageError
from harness.precision import ELEMENT_BYTES

_MOST_LISTED = 12


class Data(NamedTuple):
    logits: np.ndarray
    target: np.ndarray
    dtype: str


def read_data(path: Path, most_bytes: int) -> Data:
    reader = _READERS.get(path.suffix.lower())
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    if reader is None:
        raise UsageError(f"{path} must be a .npz, .safetensors or .pt file with logits and target")
    try:
        if (size := _unpacked_size(path)) > most_bytes:
            raise UsageError(
                f"{path} unpacks to {size / 2**30:.3g} GiB, more than the memory that is free"
            )
        held = reader(path)
    except UsageError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        reason = str(error).strip().split("\n")[0][:200] or type(error).__name__
        if "weights_only" in str(error) or "pickle" in str(error):
            reason = "it is damaged, or holds Python objects, which could run code when loaded"
        raise UsageError(f"cannot read {path} as {path.suffix}: {reason}") from error

    entries = held if isinstance(held, Mapping) else {}
    found = [
        [v for k, v in entries.items() if str(k).lower() == key] for key in ("logits", "target")
    ]
    if not all(len(values) == 1 and hasattr(values[0], "shape") for values in found):
        raise UsageError(
            f"{path} must hold arrays named 'logits' and 'target', but it holds {_describe(held)}"
        )
    (logits,), (target,) = found
    dtype = _dtype_name(logits)
    if dtype not in ELEMENT_BYTES or len(logits.shape) < 2 or 0 in logits.shape:
        raise UsageError(
            f"{path}: logits must be floats of shape (N, C, ...) and not empty, "
            f"but it holds {_describe(held)}"
        )
    return Data(_as_array(logits), _as_array(target), dtype)


def _unpacked_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(entry.file_size for entry in archive.infolist())


def _read_npz(path: Path) -> Any:
    held = np.load(path, allow_pickle=False)
    return held if isinstance(held, np.ndarray) else dict(held)


def _read_safetensors(path: Path) -> Any:
    from safetensors.torch import load_file  # NumPy has no bfloat16

    return load_file(path)


def _read_torch(path: Path) -> Any:
    import torch

    return torch.load(path, map_location="cpu", weights_only=True)


_READERS: dict[str, Callable[[Path], Any]] = {
    ".npz": _read_npz,
    ".safetensors": _read_safetensors,
    ".pt": _read_torch,
    ".pth": _read_torch,
}


def _dtype_name(array: Any) -> str:
    return getattr(array.dtype, "name", str(array.dtype).removeprefix("torch."))


def _as_array(array: Any) -> np.ndarray:
    if not isinstance(array, np.ndarray):
        array = array.detach().to_dense()
        array = (array.float() if _dtype_name(array) == "bfloat16" else array).numpy()
    return np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")


def _describe(held: Any) -> str:
    if hasattr(held, "shape"):
        return f"{_dtype_name(held)} {shape_text(tuple(held.shape)) or 'scalar'}"
    if not isinstance(held, Mapping):
        return f"a {type(held).__name__}"
    listed = [f"{key!r} ({_describe(value)})" for key, value in list(held.items())[:_MOST_LISTED]]
    more = [f"{len(held) - _MOST_LISTED} more"] if len(held) > _MOST_LISTED else []
    return ", ".join(listed + more) or "nothing"
