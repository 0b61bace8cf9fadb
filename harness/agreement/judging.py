"""Holds one outcome against the reference."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.cases import Case
from harness.errors import Unsupported, UsageError
from harness.losses.base import Convention, Expected
from harness.precision import ROUNDING, Precision, coarsest, loss_dtype
from harness.subjects.loading import describe_error
from harness.subjects.subject import Outcome, Subject

_LARGEST_FLOAT16 = 65504


@dataclass
class Trial:
    """One case run once: an outcome, an error, or the reason why it was not run."""

    case: Case
    outcome: Outcome | None = None
    error: str | None = None
    unsupported: str | None = None


class Mismatch(NamedTuple):
    kind: str
    """"value", "gradient", "modified", "form" or "error"."""
    text: str


def attempt(subject: Subject, case: Case) -> Trial:
    is_strict = subject.source.is_("strict")
    try:
        if obstacle := subject.source.obstacle(subject.framework.device, case.dtype):
            raise Unsupported(obstacle)
        case = subject.adapt(case)
        with subject.framework.hosting():
            return Trial(case, subject.evaluate(case))
    except Unsupported as reason:
        return Trial(case, unsupported=str(reason))
    except UsageError:
        raise
    except MemoryError:
        return Trial(case, error="it ran out of memory")
    except (Exception, SystemExit) as error:
        text = describe_error(error)
        is_refusal = not isinstance(error, SystemExit) and "out of memory" not in text
        if is_refusal and not is_strict and _is_unusual_for(subject, case):
            return Trial(case, unsupported=f"it refuses this form of input: {text}")
        return Trial(case, error=str(error) if case.refusal else text)


def _is_unusual_for(subject: Subject, case: Case) -> bool:
    """Images are nothing unusual to code that takes only those."""
    if subject.calling.dimensions == "4-D only" and case.logits.ndim > 2:
        case = case.but(is_unusual=False)
    return case.may_be_refused


def precision_of(subject: Subject, trial: Trial) -> Precision:
    """Our own code must meet the rule on dtypes. Other people's is held to what it returns."""
    dtype = trial.case.dtype
    if subject.source.is_("strict") or trial.outcome is None:
        return Precision(loss_dtype(dtype), dtype)
    returned = [trial.outcome.dtype]
    if dtype != "float32":
        returned.append(_plain_dtype(subject, trial.case))
    return Precision(coarsest(loss_dtype(dtype), *(d for d in returned if d in ROUNDING)), dtype)


def _plain_dtype(subject: Subject, case: Case) -> str:
    """What comes back without weights: float32 weights widen a result but not its digits."""
    key = f"returns for {case.dtype}"
    if key not in subject.notes:
        shape = (5, subject.calling.classes or 5)
        plain = subject.loss.batch(shape, case.dtype, np.random.default_rng(0), {})
        outcome = attempt(subject, plain).outcome
        subject.notes[key] = outcome.dtype if outcome else "float64"
    return subject.notes[key]


def judge(
    subject: Subject, trial: Trial, convention: Convention = (), expected: Expected | None = None
) -> Mismatch | None:
    case, outcome = trial.case, trial.outcome
    if case.refusal:
        return _judge_refusal(trial)
    if outcome is None:
        return Mismatch("error", str(trial.error))
    if outcome.modified:
        return Mismatch("modified", f"it changed {' and '.join(outcome.modified)}")
    if subject.source.is_("strict") and outcome.dtype != loss_dtype(case.dtype):
        return Mismatch("form", f"the loss is {outcome.dtype}, not {loss_dtype(case.dtype)}")
    expected = expected or subject.loss.expected(case, precision_of(subject, trial), convention)
    return compare(outcome, expected, case.dtype)


def compare(outcome: Outcome, expected: Expected, dtype: str) -> Mismatch | None:
    for label, value in (
        ("the loss", outcome.value),
        ("without gradients, the loss", outcome.value_without_gradient),
    ):
        if value.shape != expected.value.shape:
            return Mismatch("value", f"{label} has shape {value.shape}, not {expected.value.shape}")
        if not (is_close := value_agrees(value, expected)).all():
            return Mismatch(
                "value", _worst(label, value, expected.value, expected.tolerance, is_close)
            )
    if outcome.gradient is None:
        return Mismatch("gradient", "no gradient reaches the logits")
    if expected.value.ndim == 0 and np.isnan(expected.value):
        return None  # a NaN loss has no right gradient
    gradient = outcome.gradient.reshape(expected.view)
    for index, right, tolerance in expected.chunks():
        if not (is_close := gradient_agrees(gradient[index], right, tolerance, dtype)).all():
            text = _worst("a gradient entry", gradient[index], right, tolerance, is_close)
            return Mismatch("gradient", text)
    return None


@np.errstate(invalid="ignore")
def value_agrees(value: np.ndarray, expected: Expected) -> np.ndarray:
    right = expected.value
    is_near = (np.abs(value - right) <= expected.tolerance) & np.isfinite(right)
    return is_near | (value == right) | (np.isnan(value) & np.isnan(right))


@np.errstate(invalid="ignore")
def gradient_agrees(
    gradient: np.ndarray, right: np.ndarray, tolerance: np.ndarray, dtype: str
) -> np.ndarray:
    is_close = np.abs(gradient - right) <= tolerance
    if is_close.all():
        return is_close
    if dtype == "float16":  # a loss scaler counts on seeing this overflow
        is_close |= (np.abs(right) + tolerance > _LARGEST_FLOAT16) & (gradient == right * np.inf)
    return is_close | np.isnan(right)


@np.errstate(all="ignore")
def _worst(
    label: str, actual: np.ndarray, right: np.ndarray, tolerance: np.ndarray, is_close: np.ndarray
) -> str:
    excess = np.nan_to_num(np.abs(actual - right) / tolerance, nan=np.inf)
    at = np.argmax(np.where(is_close, -1, excess))
    got, wanted = actual.flat[at], right.flat[at]
    digits = next((n for n in (6, 9, 12) if f"{got:.{n}g}" != f"{wanted:.{n}g}"), 17)
    return f"{label} is {got:.{digits}g}, expected {wanted:.{digits}g}"


def _judge_refusal(trial: Trial) -> Mismatch | None:
    if trial.error is None:
        return Mismatch("form", "bad input was accepted")
    if missing := [word for word in trial.case.refusal if word not in trial.error]:
        return Mismatch("form", f"the error does not name {' or '.join(missing)}: {trial.error}")
    return None
