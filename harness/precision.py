"""What each dtype can hold. NumPy has no bfloat16, so 16-bit values travel as float32."""

from typing import NamedTuple

import numpy as np

HALF_DTYPES = ("float16", "bfloat16")
ELEMENT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
ROUNDING = {"float16": 2.0**-11, "bfloat16": 2.0**-8, "float32": 2.0**-24, "float64": 2.0**-53}
"""The largest relative error of one rounding."""
UNDERFLOW = {
    "float16": 2.0**-24,
    "bfloat16": 2.0**-126,
    "float32": 2.0**-126,
    "float64": 2.0**-1022,
}
"""What may be lost near zero. Hardware may flush subnormal numbers, except those of float16."""


class Precision(NamedTuple):
    """The dtype that a loss is computed in, and that of its gradient."""

    loss: str
    gradient: str

    @property
    def sum_rounding(self) -> float:
        """Frameworks add 16-bit numbers up in float32."""
        return min(ROUNDING[self.loss], ROUNDING["float32"])


def loss_dtype(dtype: str) -> str:
    """The dtype of the loss for logits of this dtype."""
    return "float32" if dtype in HALF_DTYPES else dtype


def coarsest(*dtypes: str) -> str:
    return max(dtypes, key=ROUNDING.__getitem__)


def rounded(values: object, dtype: str) -> np.ndarray:
    """The nearest values that the dtype holds."""
    with np.errstate(over="ignore"):
        array = np.asarray(values, dtype=loss_dtype(dtype), order="C")
        if dtype == "float16":
            return array.astype(np.float16).astype(np.float32)
    if dtype == "bfloat16":
        bits = array.view(np.uint32)
        nearest = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
        return np.where(np.isnan(array), array, nearest)
    return array
