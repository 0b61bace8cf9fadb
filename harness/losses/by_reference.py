"""Any loss, defined by a user's plain version of it, which is run in float64."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from harness.agreement import judging
from harness.cases import LAYOUTS, Case
from harness.errors import UsageError
from harness.losses import bounds
from harness.losses.base import Chunk, Convention, Expected, Loss
from harness.losses.labelled import random_batch
from harness.precision import ROUNDING, UNDERFLOW, Precision
from harness.subjects.loading import describe_error
from harness.subjects.opening import open_subject
from harness.subjects.source import Overrides, Source
from harness.subjects.subject import Outcome, Subject

_NUDGED_RUNS = 2
_MARGIN = 4


@dataclass(frozen=True)
class Reference:
    """Stands where a loss's name does."""

    name: str
    location: Any
    input: str = "logits"


class _Unjudged(Loss):
    """Enough of a loss to work out how the reference is called."""

    defaults: ClassVar = {}
    takes_labels = True
    knows_its_values = False

    def __init__(self, name: str) -> None:
        self.name = name

    def batch(
        self,
        shape: tuple[int, ...],
        dtype: str,
        rng: np.random.Generator,
        settings: Mapping[str, Any],
        ignored: float = 0.0,
    ) -> Case:
        return random_batch(shape, dtype, rng)

    def cases(self, dtype: str, rng: np.random.Generator, classes: int | None) -> Iterator[Case]:
        def draw(name: str, *shape: int) -> Case:
            case = random_batch((shape[0], classes or shape[1], *shape[2:]), dtype, rng)
            return case.but(name=name, is_unusual=len(shape) > 2)

        yield from (draw("random", 13, 7), draw("one-row", 1, 7), draw("two-classes", 301, 2))
        yield from (draw("many-classes", 19, 301), draw("segmentation", 2, 7, 5, 9))
        yield from (draw(f"{layout}-view", 2, 7, 5, 9).but(layout=layout) for layout in LAYOUTS[1:])
        yield draw("upstream", 13, 7).but(upstream=-0.375)
        yield draw("second-call", 13, 7).but(earlier=draw("second-call", 13, 7))
        plain = draw("plain", 13, 7)
        yield plain.but(name="absent-classes", target=plain.target % 2)
        yield plain.but(name="saturated", logits=plain.logits * 64, severity="extreme")

    def explore(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Case:
        return random_batch(shape, "float32", rng)

    def expected(self, case: Case, precision: Precision, convention: Convention = ()) -> Expected:
        raise NotImplementedError("the reference is not judged")

    def validate(self, case: Case) -> None:
        """Only the reference can tell, and only a runner may call it."""


class ByReference(_Unjudged):
    knows_its_values = True

    def __init__(self, reference: Reference) -> None:
        super().__init__(reference.name)
        self._source = Source(reference.name, reference.location, Overrides(input=reference.input))

    @cached_property
    def judge(self) -> Subject:
        try:
            return open_subject(self._source, _Unjudged(self.name), "cpu")
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"the reference does not run: {describe_error(error)}") from error

    def obstacle(self, case: Case) -> str | None:
        outcome = self._run(case, "float64")
        if outcome is None or outcome.gradient is None:
            return "the reference does not run on this input, or gives no gradient"
        is_finite = np.isfinite(outcome.value).all() and np.isfinite(outcome.gradient).all()
        return None if is_finite else "the reference is not finite on this input"

    def expected(self, case: Case, precision: Precision, convention: Convention = ()) -> Expected:
        """The bound follows how far the reference itself strays in float32, on nudged input too."""
        exact = self._run(case, "float64")
        if exact is None or exact.gradient is None:
            raise UsageError(f"the reference does not run on logits of shape {case.logits.shape}")
        rng, strays = np.random.default_rng(0), [np.zeros(2)]
        for nudge in range(1 + _NUDGED_RUNS):
            noise = rng.choice([-2, 2], case.logits.shape) * ROUNDING["float32"] * bool(nudge)
            rough = self._run(case.but(logits=case.logits * (1 + noise)), "float32")
            if rough is not None and rough.gradient is not None:
                gaps = rough.value - exact.value, rough.gradient - exact.gradient
                strays.append(
                    np.array([np.abs(gap[np.isfinite(gap)]).max(initial=0) for gap in gaps])
                )
        unit = ROUNDING[precision.loss]
        stray = _MARGIN * np.max(strays, axis=0) * unit / ROUNDING["float32"]
        relative = 2 * bounds.ROUNDINGS * unit + bounds.summation_error(case.logits.size, precision)
        value_tolerance, gradient_tolerance = (
            stray[index] + relative * np.abs(right).max() + UNDERFLOW[precision.loss]
            for index, right in enumerate((exact.value, exact.gradient))
        )
        gradient = exact.gradient.reshape(len(case.logits), 1, -1)

        def chunks() -> Iterator[Chunk]:
            for index in bounds.position_chunks(gradient.shape):
                part = gradient[index]
                yield Chunk(index, part, bounds.stored(part, gradient_tolerance, precision))

        return Expected(
            exact.value, np.full(exact.value.shape, value_tolerance), gradient.shape, chunks
        )

    def _run(self, case: Case, dtype: str) -> Outcome | None:
        plain = replace(case, logits=case.logits.astype(dtype), dtype=dtype, layout="contiguous")
        return judging.attempt(self.judge, plain.but(earlier=None)).outcome
