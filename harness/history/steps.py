"""Finds what changed in a history: failures, regressions and improvements."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from asv import step_detect

from harness.history.reading import History, Line

LEAST_RUNS = 5
THRESHOLD = 0.05


@dataclass(frozen=True)
class Step:
    line: Line
    before: int
    after: int
    """The runs on either side of it."""
    old: float
    new: float
    is_confirmed: bool = True
    """False for a step in time that its ratio to the control does not show."""

    @property
    def factor(self) -> float:
        return self.new / self.old if self.old else math.inf

    @property
    def doubts(self) -> list[str]:
        doubts = [
            f"possible cause: {change}"
            for change in library_changes(self.line, self.before, self.after)
        ]
        if not self.is_confirmed:
            doubts.append("its ratio to the control did not move, so the machine may have")
        if self.after == len(self.line.runs) - 1:
            doubts.append("seen in the latest run only")
        return doubts


@dataclass(frozen=True)
class Stop:
    """A cell without a result in the latest run."""

    line: Line
    state: str
    last_good: int | None
    since: int


@dataclass
class Changes:
    stops: list[Stop] = field(default_factory=list)
    regressions: list[Step] = field(default_factory=list)
    improvements: list[Step] = field(default_factory=list)
    marks: dict[int, list[Step]] = field(default_factory=dict)
    """Every step of each line, by the line's `id`."""
    too_short: int = 0


def has_value(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def library_changes(line: Line, before: int, after: int) -> list[str]:
    old, new = line.runs[before].libraries, line.runs[after].libraries
    return [
        f"{name} {old[name]} to {new[name]}"
        for name in old
        if new.get(name, old[name]) != old[name]
    ]


def analyse(history: History) -> Changes:
    changes = Changes()
    for line in history.lines:
        changes.stops += _stop(line)
        is_long_enough = sum(map(has_value, line.values)) >= LEAST_RUNS
        changes.too_short += not is_long_enough
        changes.marks[id(line)] = list(_steps(line)) if is_long_enough else []

    by_name = {(line.machine, line.benchmark, line.cell): line for line in history.lines}
    repeated: set[int] = set()
    steps = []
    for line in history.lines:
        ratio = by_name.get(
            (line.machine, line.benchmark.replace(".time_", ".track_ratio_"), line.cell)
        )
        for step in changes.marks[id(line)]:
            if ratio is not None and ratio is not line:
                twins = [other for other in changes.marks[id(ratio)] if _coincide(step, other)]
                repeated.update(map(id, twins))
                # The ratio is the steadier of the two, so it names the commit.
                place = twins[0] if twins else step
                step = replace(
                    step, before=place.before, after=place.after, is_confirmed=bool(twins)
                )
            steps.append(step)
    steps = [step for step in steps if id(step) not in repeated]
    changes.regressions = sorted(
        (s for s in steps if s.factor > 1), key=lambda s: (not s.is_confirmed, -s.factor)
    )
    changes.improvements = sorted(
        (s for s in steps if s.factor < 1), key=lambda s: (not s.is_confirmed, s.factor)
    )
    return changes


def _coincide(first: Step, second: Step) -> bool:
    return abs(first.after - second.after) <= 1 and (first.factor > 1) == (second.factor > 1)


def _stop(line: Line) -> list[Stop]:
    if has_value(line.values[-1]):
        return []
    last_good = max((i for i, value in enumerate(line.values) if has_value(value)), default=None)
    state = "fails" if line.values[-1] is None else "no longer run"
    return [
        Stop(
            line, state, last_good, line.values.index(None) if last_good is None else last_good + 1
        )
    ]


def _steps(line: Line) -> Iterator[Step]:
    """The changes that have lasted. An improvement is a regression of the reciprocal."""
    levels = step_detect.detect_steps(
        [value if has_value(value) else None for value in line.values]
    )
    for before, after, old, new in step_detect.detect_regressions(levels, THRESHOLD)[2] or ():
        yield Step(line, before, after, old, new)
    # A level of zero, such as no memory at all, still needs a reciprocal.
    least = max(level[2] for level in levels) * 1e-6 or 1
    flipped = [
        (left, right, 1 / max(value, least), 0, error / max(value, least) ** 2)
        for left, right, value, _, error in levels
    ]
    for before, after, old, new in step_detect.detect_regressions(flipped, THRESHOLD)[2] or ():
        yield Step(line, before, after, 1 / old, 1 / new)
