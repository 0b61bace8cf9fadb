"""A case: the numbers and settings of one call, free of any framework."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

LAYOUTS = ("contiguous", "classes-last", "sliced", "every-other")


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    logits: np.ndarray
    """Values that `dtype` holds exactly."""
    target: np.ndarray
    dtype: str = "float32"
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Only those that the case depends on, so that code which fixes the others can run it."""
    upstream: float | np.ndarray = 1.0
    layout: str = "contiguous"
    severity: str = "ordinary"
    is_unusual: bool = False
    """The input has a form that other people's code may refuse."""
    is_strict: bool = False
    """The case tests a rule that binds only implementations registered as strict."""
    refusal: tuple[str, ...] = ()
    """For bad input: the words that its error must contain."""
    earlier: "Case | None" = None
    """A call to make first, on the same callable and in the same tensors."""

    @property
    def may_be_refused(self) -> bool:
        return self.is_unusual or self.dtype != "float32" or self.layout != "contiguous"

    def but(self, **changes: Any) -> "Case":
        return replace(self, **changes)

    def with_settings(self, **settings: Any) -> "Case":
        return replace(self, settings={**self.settings, **settings})


def shape_text(shape: tuple[int, ...] | list[int]) -> str:
    return "x".join(map(str, shape))
