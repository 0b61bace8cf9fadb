"""What the harness needs to know of a loss. The checker, timer and reports know nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from harness.cases import Case
from harness.precision import ELEMENT_BYTES, Precision

Convention = tuple[str, ...]
"""Names from `Loss.conventions`. The empty one is our own definition."""

Faults = Mapping[str, Any]
"""Keys of `Loss.faults`, each with its size or None."""


class Chunk(NamedTuple):
    """Part of the right gradient. `index` selects it from an array of `Expected.view` shape."""

    index: Any
    gradient: np.ndarray
    tolerance: np.ndarray


@dataclass(frozen=True)
class Expected:
    """The right result in float64, and how far an honest computation may be from it."""

    value: np.ndarray
    tolerance: np.ndarray
    view: tuple[int, ...]
    chunks: Callable[[], Iterator[Chunk]]

    def gradient(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The whole gradient and its tolerance."""
        gradient, tolerance = np.zeros(self.view), np.zeros(self.view)
        for chunk in self.chunks():
            gradient[chunk.index], tolerance[chunk.index] = chunk.gradient, chunk.tolerance
        return gradient.reshape(shape), tolerance.reshape(shape)


class Fault(NamedTuple):
    """A known way to get a loss wrong. Variants of one mistake share a short name."""

    name: str
    cause: str
    """May hold `{size}`."""
    cure: str
    is_extreme: bool = False
    """Harmless until some number nears the limits of its dtype."""
    size_range: tuple[float, float] | None = None
    choices: tuple[Any, ...] = (None,)
    gradient_only: bool = False


class SuiteCell(NamedTuple):
    shape: tuple[int, ...]
    dtype: str = "float32"
    ignored: float = 0.0
    settings: Mapping[str, Any] = {}
    upstream: float = 1.0


class Loss(ABC):
    name: str
    defaults: ClassVar[Mapping[str, Any]]
    """Each setting, with its default."""
    takes_labels: bool
    """Whether the target holds class indices, and not one number for each logit."""
    weights_setting: str | None = None
    """The setting that may hold one weight per class."""
    spellings: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """What other people call the settings, the likeliest first."""
    usual_constants: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    """The values that code tends to build in when it does not offer a setting."""
    switched_off: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    """What code may want in place of a setting's None."""
    knows_its_values = True
    marks: tuple[str, ...] = ()
    """Settings whose presence in a signature points to this loss."""
    name_pattern: str = "$^"
    """What a function for this loss tends to be called."""
    suites: ClassVar[Mapping[tuple[str, str], Sequence[SuiteCell]]] = {}
    """By name and device."""
    conventions: ClassVar[Mapping[str, str]] = {}
    """Published definitions other than ours: a short name, and what differs."""
    faults: ClassVar[Mapping[str, Fault]] = {}

    @abstractmethod
    def batch(
        self,
        shape: tuple[int, ...],
        dtype: str,
        rng: np.random.Generator,
        settings: Mapping[str, Any],
        ignored: float = 0.0,
    ) -> Case:
        """Ordinary random input. `ignored` is the share of labels to mark as ignored."""

    @abstractmethod
    def cases(self, dtype: str, rng: np.random.Generator, classes: int | None) -> Iterator[Case]:
        """The random batches and hard cases, with that many classes where it is free to choose."""

    @abstractmethod
    def explore(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Case:
        """A case of that shape for the search, with random labels, scale and settings."""

    @abstractmethod
    def expected(self, case: Case, precision: Precision, convention: Convention = ()) -> Expected:
        """The float64 reference."""

    @abstractmethod
    def validate(self, case: Case) -> None:
        """Raises ValueError or TypeError for a user's data or settings that the loss refuses."""

    def obstacle(self, case: Case) -> str | None:
        """Why the reference cannot judge this case."""
        return None

    def simplifications(self, case: Case) -> Iterator[Case]:
        """Smaller cases that only this loss knows how to make, the boldest first."""
        return iter(())

    def possible_conventions(self) -> list[Convention]:
        return [(), *((name,) for name in self.conventions)]

    def imitate(
        self, case: Case, dtype: str, convention: Convention, faults: Faults
    ) -> tuple[np.ndarray, np.ndarray]:
        """The value and gradient of code with these faults. It raises where that code would."""
        raise NotImplementedError(f"{self.name} has no known faults")

    @property
    def suite_name(self) -> str:
        """The name of its class in an asv suite."""
        return self.name.title().replace("-", "")

    def setting(self, case: Case, name: str) -> Any:
        return case.settings.get(name, self.defaults[name])

    def least_bytes(self, case: Case, with_gradient: bool) -> int:
        """The memory traffic that the job cannot avoid."""
        logits = case.logits.size * ELEMENT_BYTES[case.dtype]
        target = case.target.size * 8 if self.takes_labels else logits
        is_unreduced = case.settings.get("reduction") == "none"
        losses = case.target.size * case.logits.itemsize if is_unreduced else 0
        return target + (logits + losses) * (2 if with_gradient else 1)
