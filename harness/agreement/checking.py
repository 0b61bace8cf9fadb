"""Checks one subject on every case, and groups its failures by cause."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.agreement import judging, reproducing, searching
from harness.agreement.diagnosing import ANCHORS, Cause, Diagnoser
from harness.agreement.judging import Mismatch, Trial
from harness.cases import Case
from harness.losses.base import Convention
from harness.precision import HALF_DTYPES, Precision
from harness.subjects.subject import Subject

Row = dict[str, Any]

_MOST_SHRUNK_FINDINGS = 6


@dataclass
class Failure:
    trial: Trial
    mismatch: Mismatch
    causes: tuple[Cause, ...] = ()


@dataclass
class Checked:
    """One subject on one device: a row for each case, and a finding for each cause of failure."""

    rows: list[Row]
    findings: list[Row] = field(default_factory=list)
    convention: Convention = ()
    calling: str | None = None
    framework: str | None = None


def check_row(
    name: str, loss: str, device: str, dtype: str | None, case: str, status: str, **details: Any
) -> Row:
    keys = {"implementation": name, "loss": loss, "device": device, "dtype": dtype, "case": case}
    blank = {"severity": None, "convention": None, "diagnosis": None, "detail": None}
    return {**keys, "status": status, **blank, **details}


def check(
    subject: Subject,
    dtypes: Sequence[str],
    seed: int,
    report_progress: Callable[[str], None] = lambda case: None,
    more_cases: Iterable[Case] = (),
) -> Checked:
    loss, classes = subject.loss, subject.calling.classes

    def attempt_all(cases: Iterable[Case]) -> list[Trial]:
        trials = []
        for case in filter(lambda case: _applies(subject, case), cases):
            report_progress(case.name)
            trials.append(judging.attempt(subject, case))
        return trials

    fixed = (loss.cases(dtype, np.random.default_rng(seed), classes) for dtype in dtypes)
    trials = attempt_all(case for cases in (*fixed, more_cases) for case in cases)
    convention = _convention(subject, trials)
    failures = _failures(subject, trials, convention)
    is_plainly_wrong = any(
        f.trial.case.name in ("random", "random-weights")
        and _severity(subject, f, convention) == "ordinary"
        and f.trial.case.dtype == "float32"
        for f in failures
    )
    if "float32" in dtypes and not is_plainly_wrong:
        found = attempt_all(searching.explorations(loss, np.random.default_rng(seed), classes))
        trials += found
        failures += _failures(subject, found, convention)

    report_progress("diagnosis")
    diagnoser = _diagnose(subject, trials, failures, convention)
    by_trial = {id(failure.trial): failure for failure in failures}
    rows = [trial_row(subject, trial, by_trial.get(id(trial)), convention) for trial in trials]
    findings = _findings(subject, failures, diagnoser, report_progress)
    calling = None if subject.source.registration else subject.calling.describe(loss)
    return Checked(rows, findings, convention, calling, subject.framework.name)


def check_once(subject: Subject, trial: Trial, convention: Convention, **known: Any) -> Row:
    """The row for a single trial, such as a timed cell's own input."""
    mismatch = None if trial.unsupported else judging.judge(subject, trial, convention, **known)
    if mismatch is None:
        return trial_row(subject, trial, None, convention)
    diagnoser = Diagnoser(subject, convention, False, known=list(subject.notes.get("faults", ())))
    failure = Failure(trial, mismatch, diagnoser.causes(trial, mismatch))
    if not failure.causes and subject.source.overrides.allowed and "faults" not in subject.notes:
        check(subject, ["float32", "float64"], 0)  # the hard cases show an allowed fault's size
        return check_once(subject, trial, convention, **known)
    return trial_row(subject, trial, failure, convention)


def trial_row(
    subject: Subject, trial: Trial, failure: Failure | None, convention: Convention
) -> Row:
    case = trial.case
    keys = subject.source.name, subject.loss.name, subject.framework.device, case.dtype, case.name
    if trial.unsupported:
        return check_row(*keys, "unsupported", detail=trial.unsupported)
    named = ", ".join(convention) or None
    if failure is None:
        return check_row(*keys, "pass", convention=named)
    diagnosis = " ".join(
        f"[{c.fault.name}] {c.text}. Cure: {c.fault.cure}." for c in failure.causes
    )
    details: Row = {
        "convention": named,
        "diagnosis": diagnosis or None,
        "detail": failure.mismatch.text,
    }
    if _is_allowed(subject, failure.causes):
        return check_row(*keys, "pass", **details)
    status = "error" if failure.mismatch.kind == "error" else "fail"
    return check_row(*keys, status, severity=_severity(subject, failure, convention), **details)


def _applies(subject: Subject, case: Case) -> bool:
    if case.refusal and subject.framework.device != "cpu":
        return False  # a device assert would end the process
    return subject.source.is_("strict") or not case.is_strict


def _is_allowed(subject: Subject, causes: tuple[Cause, ...]) -> bool:
    return bool(causes) and all(c.fault.name in subject.source.overrides.allowed for c in causes)


def _convention(subject: Subject, trials: list[Trial]) -> Convention:
    """Ours for registered code; else the one that gives the most values, ours on a tie."""
    if subject.source.registration:
        return ()
    if subject.source.overrides.convention is not None:
        return subject.source.overrides.convention
    sharpest = next((t.case.dtype for t in trials if t.outcome), None)
    usable = [
        (trial, trial.outcome, judging.precision_of(subject, trial))
        for trial in trials
        if trial.outcome and trial.case.dtype == sharpest and trial.case.severity == "ordinary"
    ]

    def agreeing(convention: Convention) -> int:
        count = 0
        for trial, outcome, precision in usable:
            expected = subject.loss.expected(trial.case, precision, convention)
            if outcome.value.shape == expected.value.shape:
                count += bool(judging.value_agrees(outcome.value, expected).all())
        return count

    ours = agreeing(())
    if ours == len(usable):
        return ()
    best = max(subject.loss.possible_conventions(), key=agreeing)
    # One that mends only a case or two fits them by chance, and would mislead the diagnosis.
    return best if 2 * (agreeing(best) - ours) >= len(usable) - ours else ()


def _failures(subject: Subject, trials: list[Trial], convention: Convention) -> list[Failure]:
    judged = ((t, judging.judge(subject, t, convention)) for t in trials if not t.unsupported)
    return [Failure(trial, mismatch) for trial, mismatch in judged if mismatch]


def _diagnose(
    subject: Subject, trials: list[Trial], failures: list[Failure], convention: Convention
) -> Diagnoser:
    is_pinned = subject.source.overrides.convention is not None or bool(subject.source.registration)
    diagnoser = Diagnoser(subject, convention, may_change_convention=not is_pinned)

    def telling_first(failure: Failure) -> tuple[bool, ...]:
        case = failure.trial.case
        is_late = (case.dtype in HALF_DTYPES, case.name != ANCHORS[0], case.name != ANCHORS[1])
        return (*is_late, case.severity != "ordinary", case.dtype != "float32")

    ordered = sorted(failures, key=telling_first)
    diagnoser.take_evidence([trial for trial in trials if not trial.unsupported])
    # The second round is for those that a later find explains.
    for search in (True, False):
        for failure in ordered:
            if not failure.causes:
                failure.causes = diagnoser.causes(failure.trial, failure.mismatch, search)
    subject.notes["faults"] = diagnoser.known
    return diagnoser


def _severity(subject: Subject, failure: Failure, convention: Convention) -> str:
    trial = failure.trial
    if failure.causes and all(cause.is_extreme for cause in failure.causes):
        return "extreme"
    if trial.case.dtype == "float64" and trial.outcome and failure.mismatch.kind != "modified":
        coarser = subject.loss.expected(trial.case, Precision("float32", "float32"), convention)
        if judging.judge(subject, trial, convention, coarser) is None:
            return "extreme"
    return trial.case.severity


def _findings(
    subject: Subject,
    failures: list[Failure],
    diagnoser: Diagnoser,
    report_progress: Callable[[str], None],
) -> list[Row]:
    groups: dict[Cause | str, list[Failure]] = {}
    for failure in failures:
        for cause in failure.causes or ["error" if failure.mismatch.kind == "error" else "unknown"]:
            groups.setdefault(cause, []).append(failure)

    findings = []
    for index, (cause, members) in enumerate(groups.items()):
        report_progress("shrinking")
        # One that shows this cause alone, by its numbers.
        first = min(members, key=lambda f: (len(f.causes), f.mismatch.kind == "error"))
        smallest = _shrunk(subject, first, diagnoser) if index < _MOST_SHRUNK_FINDINGS else first
        severities = {_severity(subject, failure, diagnoser.convention) for failure in members}
        if isinstance(cause, Cause):
            severities = {"extreme"} if cause.is_extreme else severities
            named: Row = {"name": cause.fault.name, "cause": cause.text, "cure": cause.fault.cure}
        else:
            text = "it raises an error" if cause == "error" else "no known fault gives its numbers"
            named = {"name": None, "cause": text, "cure": None}
        findings.append(
            {
                "implementation": subject.source.name,
                "device": subject.framework.device,
                **named,
                "severity": "ordinary" if "ordinary" in severities else "extreme",
                "allowed": isinstance(cause, Cause) and _is_allowed(subject, (cause,)),
                "cases": list(dict.fromkeys(failure.trial.case.name for failure in members)),
                "dtypes": list(dict.fromkeys(failure.trial.case.dtype for failure in members)),
                "first": f"{first.trial.case.name}: {first.mismatch.text}",
                "smallest": reproducing.describe(subject, smallest.trial.case),
                "smallest_result": smallest.mismatch.text,
                "reproducer": reproducing.pytest_file(
                    subject, smallest.trial, diagnoser.convention
                ),
            }
        )
    return findings


def _shrunk(subject: Subject, failure: Failure, diagnoser: Diagnoser) -> Failure:
    smallest = failure
    if failure.trial.case.refusal:
        return failure

    def still_fails(case: Case) -> bool:
        nonlocal smallest
        trial = judging.attempt(subject, case)
        mismatch = (
            None if trial.unsupported else judging.judge(subject, trial, diagnoser.convention)
        )
        if mismatch is None or (mismatch.kind == "error") != (failure.mismatch.kind == "error"):
            return False
        if mismatch.kind == "error" and mismatch.text[:12] != failure.mismatch.text[:12]:
            return False
        if diagnoser.causes(trial, mismatch) != failure.causes:
            return False
        smallest = Failure(trial, mismatch, failure.causes)
        return True

    searching.shrink(subject.loss, failure.trial.case, still_fails)
    return smallest
