"""Names the cause of a failure, by finding known faults that reproduce its numbers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from harness.agreement import judging
from harness.agreement.judging import Mismatch, Trial
from harness.losses.base import Convention, Expected, Fault
from harness.precision import HALF_DTYPES, ROUNDING, Precision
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
_MOST_FRUITLESS_SEARCHES = 5
_MOST_WITNESS_ELEMENTS = 300
_HALF_DIGITS = ("half-digits", None)

ANCHORS = ("unlikely-targets", "random")
"""Plain cases that any explanation must fit too, so that a chance match is never reported.

An epsilon shows its size on the first, and only barely elsewhere.
"""

Sized = tuple[str, Any]
"""A fault's key, and its size or choice."""


class Match(Enum):
    """How well a faulty formula has to give a trial's numbers."""

    FULL = auto()
    VALUE = auto()
    KNOWN = auto()
    """Which rows turn NaN can hang on one rounding, so a known fault need not match them all."""
    CLOSE = auto()
    """Within the bound for one computation, where the others allow for two."""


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
    """Small trials, which decide between explanations that fit one of them equally well."""
    anchors: dict[str, Trial] = field(default_factory=dict)
    known: list[Sized] = field(default_factory=list)
    fruitless: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The cases that were searched in vain, by severity."""
    _references: dict[Any, Any] = field(default_factory=dict)

    def take_evidence(self, trials: list[Trial]) -> None:
        sharp = [trial for trial in trials if trial.case.dtype not in HALF_DTYPES]
        small = [t for t in sharp if t.case.logits.size <= _MOST_WITNESS_ELEMENTS]
        self.witnesses = list(
            {t.case.name: t for t in reversed(small) if not t.case.refusal}.values()
        )
        self.anchors = {t.case.name: t for t in self.witnesses if t.case.name in ANCHORS}

    def causes(self, trial: Trial, mismatch: Mismatch, search: bool = False) -> tuple[Cause, ...]:
        if mismatch.kind == "modified":
            return (Cause(GENERAL_FAULTS["modified"]),)
        if mismatch.kind == "form":
            return ()
        return (
            self._upstream_causes(trial)
            or self._formula_causes(trial, search)
            or self._stateful_causes(trial)
        )

    def _formula_causes(self, trial: Trial, search: bool) -> tuple[Cause, ...]:
        if not self.subject.loss.faults:
            return ()
        # Just outside the bound, any harmless fault would fit: there it has to fit closely.
        is_marginal = self._reproduces(trial, ())
        match = Match.CLOSE if is_marginal else Match.KNOWN
        found = next(
            (s for s in self._known_sets(trial) if self._reproduces(trial, s, match)), None
        )
        if found is None and search and not is_marginal and self._is_worth_searching(trial):
            found = self._search(trial)
            if found is None:
                self.fruitless[trial.case.severity].add(trial.case.name)
            self.known += [item for item in found or () if item not in self.known]
        faults = {**self.subject.loss.faults, **GENERAL_FAULTS}
        return tuple(Cause(faults[key], size) for key, size in found or ())

    def _is_worth_searching(self, trial: Trial) -> bool:
        # Half precision is too coarse to tell faults apart, except by overflow or underflow.
        outcome, fruitless = trial.outcome, self.fruitless[trial.case.severity]
        return (
            outcome is not None
            and (trial.case.dtype not in HALF_DTYPES or not np.isfinite(outcome.value).all())
            and trial.case.logits.size <= _MOST_SEARCHED_ELEMENTS
            and trial.case.name not in fruitless
            and len(fruitless) < _MOST_FRUITLESS_SEARCHES
        )

    def _known_sets(self, trial: Trial) -> Iterator[tuple[Sized, ...]]:
        sets = [s for count in range(5) for s in combinations(self.known, count)]
        yield from sets[1:]
        is_widened = judging.precision_of(self.subject, trial).loss != trial.case.dtype
        if trial.case.dtype in HALF_DTYPES and is_widened and self._fits_anchors(()):
            # Half precision's wide bound must not hide what is just as wrong in float32.
            twins = [twin for twin in self.witnesses if twin.case.name == trial.case.name]
            for faults in sets:
                if all(self._fits(twin, faults) for twin in twins):
                    yield (*faults, _HALF_DIGITS)

    def _fits_anchors(self, faults: tuple[Sized, ...]) -> bool:
        is_sized = any(self.subject.loss.faults[key].size_range for key, _ in faults)
        return all(
            self._fits(self.anchors[name], faults)
            for name in ANCHORS[0 if is_sized else 1 :]
            if name in self.anchors
        )

    def _fits(self, trial: Trial, faults: tuple[Sized, ...]) -> bool:
        """Whether these faults, alone or with those that are known, give this trial too."""
        sets = dict.fromkeys([faults, tuple(dict((*self.known, *faults)).items())])
        return any(self._reproduces(trial, each) for each in sets)

    def _search(self, trial: Trial) -> tuple[Sized, ...] | None:
        faults = self.subject.loss.faults
        plain = [
            (key, choice)
            for key, fault in faults.items()
            for choice in fault.choices
            if not fault.size_range
        ]
        # Many formulas give infinity on a hard case, so only an extreme fault may claim one.
        is_finite = trial.outcome is not None and np.isfinite(trial.outcome.value).all()
        plain = [item for item in plain if is_finite or faults[item[0]].is_extreme]
        in_value = [item for item in plain if not faults[item[0]].gradient_only]
        in_gradient = [item for item in plain if faults[item[0]].gradient_only]
        endings = [ending for n in range(4) for ending in combinations(in_gradient, n)]
        always = tuple(item for item in self.known if not faults[item[0]].is_extreme)
        bases = list(dict.fromkeys([(), always, tuple(self.known)]))

        def fitted() -> Iterator[tuple[Sized, ...]]:
            for base in bases if trial.case.dtype not in HALF_DTYPES else ():
                for key, fault in faults.items():
                    if fault.size_range and (size := self._fit(trial, base, key)) is not None:
                        yield (*base, (key, size))

        def complete(starts: Iterable[tuple[Sized, ...]]) -> list[tuple[Sized, ...]]:
            """Those that give the value, with whatever else it takes to give the gradient."""
            found = []
            for start in starts:
                if self._reproduces(trial, start, match=Match.VALUE):
                    whole = (tuple(dict(start + ending).items()) for ending in endings)
                    found += [next((s for s in whole if s and self._reproduces(trial, s)), ())]
            pruned = dict.fromkeys(self._pruned(trial, faults) for faults in found if faults)
            return [faults for faults in pruned if self._fits_anchors(faults)]

        def singles() -> Iterator[tuple[Sized, ...]]:
            yield from bases
            yield from ((*base, item) for base in bases for item in in_value)

        first = self.convention
        others = self.subject.loss.possible_conventions() if self.may_change_convention else []
        ordinary = [item for item in in_value if not faults[item[0]].is_extreme]
        stages = [(first, singles), (first, fitted)]
        stages += [(other, singles) for other in others if other and not first]
        stages += (
            [(first, lambda: combinations(ordinary, 2))]
            if len(self.fruitless["ordinary"]) < 2
            else []
        )
        for self.convention, starts in stages:
            if found := complete(starts()):
                return max(found, key=self._merit) if len(found) > 1 else found[0]
        self.convention = first
        return None

    def _pruned(self, trial: Trial, faults: tuple[Sized, ...]) -> tuple[Sized, ...]:
        for item in faults:
            rest = tuple(other for other in faults if other != item)
            if rest and self._reproduces(trial, rest):
                faults = rest
        return faults

    def _merit(self, faults: tuple[Sized, ...]) -> tuple[int, int, int]:
        """Fits the most trials, with the fewest faults, and with the roundest size."""
        explained = sum(self._fits(trial, faults) for trial in self.witnesses)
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
            (r for r in roundings if self._reproduces(trial, (*base, (key, r)), match=Match.VALUE)),
            None,
        )

    def _imitate(
        self, trial: Trial, faults: tuple[Sized, ...], dtype: str
    ) -> tuple[np.ndarray, np.ndarray] | None:
        try:
            return self.subject.loss.imitate(trial.case, dtype, self.convention, dict(faults))
        except (RuntimeError, IndexError):
            return None

    def _reference(self, trial: Trial, in_half: bool) -> tuple[Precision, Expected, np.ndarray]:
        key = (trial.case, self.convention, in_half)
        if key not in self._references:
            dtype = trial.case.dtype
            precision = (
                Precision(dtype, dtype) if in_half else judging.precision_of(self.subject, trial)
            )
            expected = self.subject.loss.expected(trial.case, precision, self.convention)
            tolerance = expected.gradient(trial.case.logits.shape)[1]
            self._references[key] = precision, expected, tolerance
        return self._references[key]

    @np.errstate(all="ignore")
    def _reproduces(
        self, trial: Trial, faults: tuple[Sized, ...], match: Match = Match.FULL
    ) -> bool:
        """Whether code with these faults gives the trial's numbers, or raises where it raised."""
        outcome = trial.outcome
        if outcome is None:
            return self._imitate(trial, faults, "float64") is None
        precision, expected, gradient_tolerance = self._reference(trial, _HALF_DIGITS in faults)
        if (imitated := self._imitate(trial, faults, precision.loss)) is None:
            return False
        value, gradient = imitated
        if value.size != outcome.value.size:
            return False
        relative = 32 * ROUNDING[precision.loss]
        value = value.reshape(outcome.value.shape)
        slack = expected.tolerance
        slack = slack if slack.shape == value.shape else np.nan_to_num(slack).mean()
        if not _alike(outcome.value, value, slack, relative * np.abs(value), match):
            return False
        if match is Match.VALUE or outcome.gradient is None:
            return match is Match.VALUE
        largest = np.abs(np.nan_to_num(gradient, posinf=0, neginf=0)).max(initial=0)
        scaled = (relative + 2 * ROUNDING[precision.gradient]) * largest
        is_broken = ~np.isfinite(gradient).all(1, keepdims=True)
        was_broken = ~np.isfinite(outcome.gradient).all(1, keepdims=True)
        if not np.isfinite(value).all():  # what flows back from there depends on details
            is_broken = was_broken = is_broken | was_broken
        actual, gradient = (
            np.where(was_broken, np.nan, outcome.gradient),
            np.where(is_broken, np.nan, gradient),
        )
        return _alike(actual, gradient, gradient_tolerance, scaled, match)

    def _upstream_causes(self, trial: Trial) -> tuple[Cause, ...]:
        subject, case, outcome = self.subject, trial.case, trial.outcome
        if outcome is not None and np.any(case.upstream != 1):
            precision = judging.precision_of(subject, trial)
            unscaled = subject.loss.expected(case.but(upstream=1.0), precision, self.convention)
            if judging.compare(outcome, unscaled, case.dtype) is None:
                return (Cause(GENERAL_FAULTS["no-upstream"]),)
        return ()

    def _stateful_causes(self, trial: Trial) -> tuple[Cause, ...]:
        if trial.case.earlier:
            alone = judging.attempt(self.subject, trial.case.but(earlier=None))
            if judging.judge(self.subject, alone, self.convention) is None:
                return (Cause(GENERAL_FAULTS["stateful"]),)
        return ()


def _alike(actual: np.ndarray, model: np.ndarray, slack: Any, scaled: Any, match: Match) -> bool:
    is_finite, should_be = np.isfinite(actual), np.isfinite(model)
    tolerance = np.nan_to_num(slack)
    if match is not Match.CLOSE:
        tolerance = 2 * tolerance + np.nan_to_num(scaled)
    if np.any(is_finite & should_be & (np.abs(actual - model) > tolerance)):
        return False
    return bool(
        np.array_equal(is_finite, should_be)
        or (match is Match.KNOWN and np.any(~is_finite & ~should_be))
    )
