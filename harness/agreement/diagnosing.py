"""Names the cause of a failure, by finding known faults that reproduce its numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from harness.agreement import judging
from harness.agreement.judging import Mismatch, Trial
from harness.losses.base import Convention, Expected, Fault
from harness.precision import HALF_DTYPES, ROUNDING, Precision, rounded
from harness.subjects.subject import Subject

GENERAL_FAULTS = {
    "modified": Fault(
        "modified-input",
        "the call modifies an input, or a result that it returned earlier",
        "use out-of-place ops, or clone first",
    ),
    "stateful": Fault(
        "stateful",
        "a call's result depends on an earlier call",
        "keep nothing from one call for the next",
    ),
    "no-upstream": Fault(
        "upstream-ignored",
        "backward ignores the gradient that it starts from",
        "multiply the gradient by backward's argument",
    ),
    "half-digits": Fault(
        "half-precision",
        "the loss is computed in half precision but returned as float32",
        "convert the logits first, not the result",
        is_extreme=True,
    ),
}
# Searching for new faults is kept to cases where it is quick, and to a few of those.
_MOST_SEARCHED_ELEMENTS = 100_000
_MOST_FRUITLESS_SEARCHES = 6
_MOST_WITNESSES = 16

Sized = tuple[str, Any]
"""A fault's key, and its size or choice."""


class Cause(NamedTuple):
    fault: Fault
    size: Any = None

    @property
    def text(self) -> str:
        return self.fault.cause.format(size=self.size)

    @property
    def is_extreme(self) -> bool:
        is_coarse_epsilon = self.fault.size_range is not None and 1e-3 <= self.size < 1
        return self.fault.is_extreme and not is_coarse_epsilon


@dataclass
class Diagnoser:
    """Remembers the faults found so far, since one fault usually explains many cases."""

    subject: Subject
    convention: Convention
    may_change_convention: bool = True
    witnesses: list[Trial] = field(default_factory=list)
    """Failing trials, which decide between explanations that fit one of them equally well."""
    known: list[Sized] = field(default_factory=list)
    fruitless: int = 0
    _references: dict[Any, Any] = field(default_factory=dict)

    def causes(self, trial: Trial, mismatch: Mismatch, search: bool = False) -> tuple[Cause, ...]:
        if mismatch.kind == "modified":
            return (Cause(GENERAL_FAULTS["modified"]),)
        if mismatch.kind == "form":
            return ()
        found = next((s for s in self._known_sets() if self._reproduces(trial, s, False)), None)
        if found is None and search and self._is_worth_searching(trial):
            found = self._search(trial)
            self.fruitless += found is None
            self.known += [item for item in found or () if item not in self.known]
        if found is not None:
            return tuple(Cause(self.subject.loss.faults[key], size) for key, size in found)
        general = self._general_fault(trial)
        return (Cause(GENERAL_FAULTS[general]),) if general else ()

    def _is_worth_searching(self, trial: Trial) -> bool:
        # Half precision is too coarse to tell faults apart, except by overflow.
        is_sharp = trial.case.dtype not in HALF_DTYPES or trial.case.severity == "extreme"
        return (
            trial.outcome is not None
            and is_sharp
            and trial.case.logits.size <= _MOST_SEARCHED_ELEMENTS
            and self.fruitless < _MOST_FRUITLESS_SEARCHES
        )

    def _known_sets(self) -> Iterator[tuple[Sized, ...]]:
        for count in range(1, min(len(self.known), 4) + 1):
            yield from combinations(self.known, count)

    def _search(self, trial: Trial) -> tuple[Sized, ...] | None:
        faults = self.subject.loss.faults
        plain = [
            (key, choice)
            for key, fault in faults.items()
            for choice in fault.choices
            if not fault.size_range
        ]
        in_value = [item for item in plain if not faults[item[0]].gradient_only]
        in_gradient = [item for item in plain if faults[item[0]].gradient_only]
        endings = [ending for n in (0, 1, 2) for ending in combinations(in_gradient, n)]
        always = tuple(item for item in self.known if not faults[item[0]].is_extreme)
        bases = list(dict.fromkeys([(), always, tuple(self.known)]))

        def fitted() -> Iterator[tuple[Sized, ...]]:
            for base in bases:
                for key, fault in faults.items():
                    if fault.size_range and (size := self._fit(trial, base, key)) is not None:
                        yield (*base, (key, size))

        def complete(starts: Iterable[tuple[Sized, ...]]) -> list[tuple[Sized, ...]]:
            """Those that give the value, with whatever else it takes to give the gradient."""
            found = []
            for start in starts:
                if self._reproduces(trial, start, value_only=True):
                    whole = (tuple(dict(start + ending).items()) for ending in endings)
                    found += [next((s for s in whole if s and self._reproduces(trial, s)), ())]
            return [self._pruned(trial, faults) for faults in found if faults]

        def singles() -> Iterator[tuple[Sized, ...]]:
            yield from bases
            yield from ((*base, item) for base in bases for item in in_value)

        first = self.convention
        others = self.subject.loss.possible_conventions() if self.may_change_convention else []
        ordinary = [item for item in in_value if not faults[item[0]].is_extreme]
        stages = [(first, singles), (first, fitted)]
        stages += [(other, singles) for other in others if other != first and not self.known]
        stages += [(first, lambda: combinations(ordinary, 2))] if self.fruitless < 2 else []  # type: ignore[list-item]
        for self.convention, starts in stages:
            if found := complete(starts()):
                return max(found, key=self._merit)
        self.convention = first
        return None

    def _pruned(self, trial: Trial, faults: tuple[Sized, ...]) -> tuple[Sized, ...]:
        for item in faults:
            rest = tuple(other for other in faults if other != item)
            if rest and self._reproduces(trial, rest):
                faults = rest
        return faults

    def _merit(self, faults: tuple[Sized, ...]) -> tuple[int, int, int]:
        """Explains the most failures, with the fewest faults, and with the roundest size."""
        sets = {faults, tuple(dict((*self.known, *faults)).items())}
        explained = sum(
            any(self._reproduces(trial, faults) for faults in sets)
            for trial in self.witnesses[:_MOST_WITNESSES]
        )
        digits = sum(
            len(f"{size:e}".split("e")[0].rstrip("0"))
            for _, size in faults
            if isinstance(size, float)
        )
        return explained, -len(faults), -digits

    def _fit(self, trial: Trial, base: tuple[Sized, ...], key: str) -> float | None:
        """The roundest size of this fault that gives the trial's value."""
        from scipy.optimize import brentq

        assert trial.outcome is not None
        actual = trial.outcome.value.sum()

        def gap(log_size: float) -> float:
            imitated = self._imitate(trial, (*base, (key, float(np.exp(log_size)))), "float64")
            return np.nan if imitated is None else imitated[0].sum() - actual

        low, high = np.log(self.subject.loss.faults[key].size_range or ())
        if not gap(low) * gap(high) < 0:
            return None
        size = np.exp(brentq(gap, low, high, xtol=1e-9, maxiter=60, disp=False))
        roundings = (float(f"{size:.{digits}g}") for digits in range(1, 9))
        return next(
            (r for r in roundings if self._reproduces(trial, (*base, (key, r)), value_only=True)),
            None,
        )

    def _imitate(
        self, trial: Trial, faults: tuple[Sized, ...], dtype: str
    ) -> tuple[np.ndarray, np.ndarray] | None:
        try:
            return self.subject.loss.imitate(trial.case, dtype, self.convention, dict(faults))
        except (RuntimeError, IndexError):
            return None

    def _reference(self, trial: Trial) -> tuple[Precision, Expected, np.ndarray]:
        key = (trial.case, self.convention)
        if key not in self._references:
            precision = judging.precision_of(self.subject, trial)
            expected = self.subject.loss.expected(trial.case, precision, self.convention)
            tolerance = expected.gradient(trial.case.logits.shape)[1]
            self._references[key] = precision, expected, tolerance
        return self._references[key]

    @np.errstate(all="ignore")
    def _reproduces(
        self, trial: Trial, faults: tuple[Sized, ...], exact: bool = True, value_only: bool = False
    ) -> bool:
        """Whether code with these faults gives the trial's numbers, or raises where it raised.

        Which rows turn NaN can hang on one rounding, so a known fault need not match them all.
        """
        outcome = trial.outcome
        if outcome is None:
            return self._imitate(trial, faults, "float64") is None
        precision, expected, gradient_tolerance = self._reference(trial)
        if (imitated := self._imitate(trial, faults, precision.loss)) is None:
            return False
        value, gradient = imitated
        if value.size != outcome.value.size:
            return False
        relative = 32 * ROUNDING[precision.loss]
        value = value.reshape(outcome.value.shape)
        slack = expected.tolerance
        slack = slack if slack.shape == value.shape else np.nan_to_num(slack).mean()
        if not _alike(outcome.value, value, slack, relative * np.abs(value), exact):
            return False
        if value_only or outcome.gradient is None:
            return value_only
        largest = np.abs(np.nan_to_num(gradient, posinf=0, neginf=0)).max(1, keepdims=True)
        scaled = (relative + 2 * ROUNDING[precision.gradient]) * largest
        is_broken = ~np.isfinite(gradient).all(1, keepdims=True)
        was_broken = ~np.isfinite(outcome.gradient).all(1, keepdims=True)
        actual, gradient = (
            np.where(was_broken, np.nan, outcome.gradient),
            np.where(is_broken, np.nan, gradient),
        )
        return _alike(actual, gradient, gradient_tolerance, scaled, exact)

    def _general_fault(self, trial: Trial) -> str | None:
        subject, case, outcome = self.subject, trial.case, trial.outcome
        if case.earlier:
            alone = judging.attempt(subject, case.but(earlier=None))
            if judging.judge(subject, alone, self.convention) is None:
                return "stateful"
        if outcome is None:
            return None
        precision = judging.precision_of(subject, trial)
        if np.any(case.upstream != 1):
            unscaled = subject.loss.expected(case.but(upstream=1.0), precision, self.convention)
            if judging.compare(outcome, unscaled, case.dtype) is None:
                return "no-upstream"
        if case.dtype in HALF_DTYPES and precision.loss != case.dtype:
            coarse = subject.loss.expected(case, Precision(case.dtype, case.dtype), self.convention)
            value = outcome.value.astype(np.float32)
            # Only a result with no more digits than half precision shows that it was computed so.
            has_few_digits = np.array_equal(rounded(value, case.dtype), value)
            if has_few_digits and judging.compare(outcome, coarse, case.dtype) is None:
                return "half-digits"
        return None


def _alike(actual: np.ndarray, model: np.ndarray, slack: Any, scaled: Any, exact: bool) -> bool:
    is_finite, should_be = np.isfinite(actual), np.isfinite(model)
    tolerance = 2 * np.nan_to_num(slack) + np.nan_to_num(scaled)
    if np.any(is_finite & should_be & (np.abs(actual - model) > tolerance)):
        return False
    return bool(
        np.array_equal(is_finite, should_be) or (not exact and np.any(~is_finite & ~should_be))
    )
