"""A cell: one loss, shape, dtype, device and set of settings. It is the unit of scheduling."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness import losses
from harness.cases import Case, shape_text
from harness.precision import ELEMENT_BYTES, rounded

# The reference keeps a few dozen float64 numbers for each position.
_REFERENCE_BYTES_PER_POSITION = 256


@dataclass(frozen=True, eq=False)
class Cell:
    loss: Any
    shape: tuple[int, ...]
    dtype: str = "float32"
    device: str = "cpu"
    settings: Mapping[str, Any] = field(default_factory=dict)
    upstream: float = 1.0
    ignored: float = 0.0
    layout: str = "contiguous"
    seed: int = 0
    data: tuple[np.ndarray, np.ndarray] | None = None
    """A user's logits and target, in place of random ones."""

    @property
    def name(self) -> str:
        return f"{'data' if self.data else 'cell'}-{shape_text(self.shape)}"

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def case(self) -> Case:
        loss = losses.named(self.loss)
        if self.data:
            logits, target = self.data
            target = rounded(target, self.dtype) if target.dtype.kind == "f" else target
            case = Case("", rounded(logits, self.dtype), target, self.dtype, self.settings)
        else:
            rng = np.random.default_rng([self.seed, *self.shape])
            case = loss.batch(self.shape, self.dtype, rng, self.settings, self.ignored)
        return case.but(
            name=self.name,
            upstream=self.upstream,
            layout=self.layout,
            is_unusual=len(self.shape) > 2,
        )

    def keys(self) -> dict[str, Any]:
        """What names this cell in a result file."""
        loss = losses.named(self.loss)
        settings = {**loss.defaults, **self.settings, "upstream": self.upstream}
        settings |= {"ignored": self.ignored} if self.ignored else {}
        settings |= {"layout": self.layout} if self.layout != "contiguous" else {}
        return {
            "loss": loss.name,
            "device": self.device,
            "dtype": self.dtype,
            "shape": list(self.shape),
            "settings": settings,
        }

    def least_memory(self, implementations: int) -> dict[str, int]:
        """The bytes that checking and timing it need, by device, before any loss's own."""
        on_device = self.elements * ELEMENT_BYTES[self.dtype] * (2 * implementations + 4)
        on_host = self.elements * 4 * max(4, ELEMENT_BYTES[self.dtype])
        on_host += self.elements // self.shape[1] * _REFERENCE_BYTES_PER_POSITION
        if self.device == "cpu":
            return {"cpu": on_host + on_device}
        return {"cpu": on_host, self.device: on_device}
