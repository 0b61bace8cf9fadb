"""The history report: what changed, then every line, in one page that needs no network."""

from collections.abc import Sequence
from typing import Any

from harness.history import steps
from harness.history.reading import History, Line
from harness.history.steps import Changes, Step
from harness.report import formatting
from harness.report.html import table_html
from harness.report.tables import Table
from harness.templates import render

WIDTH, HEIGHT = 320, 90
_MOST_LIBRARY_MARKS = 12


def verdict(history: History, changes: Changes) -> str:
    total = len(history.lines)
    sentences = []
    if changes.stops:
        sentences.append(f"{len(changes.stops)} of {total} benchmarks fail or are no longer run.")
    if changes.regressions:
        worst = changes.regressions[0]
        run, count = worst.line.runs[worst.after], len(changes.regressions)
        sentences.append(
            f"{count} regression{'s' * (count > 1)}; the worst, {formatting.times(worst.factor)} "
            f"in {worst.line.cell}, came with {run.commit[:8]} {run.subject}".rstrip(" .")
            + "."
        )
    if changes.too_short or not total:
        sentences.append(
            f"Too little history to judge {changes.too_short} of {total} benchmarks: "
            f"each needs {steps.LEAST_RUNS} commits on one kind of hardware."
        )
    if history.unreadable:
        sentences.append(f"{len(history.unreadable)} of the result files could not be read.")
    return " ".join(sentences) or f"No regression found in {total} benchmarks."


def tables(history: History, changes: Changes) -> list[Table]:
    has_several = len({line.machine for line in history.lines}) > 1

    def named(line: Line) -> list[str]:
        return [line.cell + (f" on {line.machine}" if has_several else ""), _short(line.benchmark)]

    def step_table(title: str, found: Sequence[Step]) -> Table:
        rows = [
            [
                *named(step.line),
                f"{formatting.times(step.factor)}: {_amount(step.line, step.old)} to "
                f"{_amount(step.line, step.new)}",
                *_commits(step.line, step.before, step.after),
                "; ".join(step.doubts),
            ]
            for step in found
        ]
        return Table(title, ["cell", "benchmark", "size", "commits", "subject", "note"], rows, 9)

    stops = [
        [*named(stop.line), stop.state, *_commits(stop.line, stop.last_good, stop.since)]
        for stop in changes.stops
    ]
    every = [
        Table(
            "Failing or no longer run",
            ["cell", "benchmark", "state", "commits", "subject"],
            stops,
            9,
        ),
        step_table("Regressions", changes.regressions),
        step_table("Improvements", changes.improvements),
        Table("Unreadable", ["file"], [[text] for text in history.unreadable]),
    ]
    return [table for table in every if table.rows]


def page(history: History, changes: Changes) -> str:
    library_marks: dict[str, list[tuple[int, str]]] = {}
    for line in history.lines:
        if line.machine not in library_marks:
            found = ((i, steps.library_changes(line, i - 1, i)) for i in range(1, len(line.runs)))
            library_marks[line.machine] = [(i, ", ".join(texts)) for i, texts in found if texts]
    charts = [
        _chart(line, changes.marks[id(line)], library_marks[line.machine]) for line in history.lines
    ]
    choices = {key: sorted({chart["facets"][key] for chart in charts} - {""}) for key in _FACETS}
    return render(
        "history.html.jinja",
        verdict=verdict(history, changes),
        shown=tables(history, changes),
        table_html=table_html,
        charts=charts,
        choices={key: values for key, values in choices.items() if values},
        width=WIDTH,
        height=HEIGHT,
    )


_FACETS = ("implementation", "device", "shape", "benchmark", "machine")


def _chart(
    line: Line, marks: Sequence[Step], libraries: Sequence[tuple[int, str]]
) -> dict[str, Any]:
    points = [(index, value) for index, value in enumerate(line.values) if steps.has_value(value)]
    highest = max((value or 0 for _, value in points), default=0)

    def x(index: float) -> float:
        return round(6 + (WIDTH - 12) * index / max(len(line.runs) - 1, 1), 1)

    def y(value: float | None) -> int:
        return round(HEIGHT - 2 - (HEIGHT - 18) * (value or 0) / (highest or 1))

    facets = {name: line.parameters.get(name, "") for name in _FACETS}
    return {
        "facets": facets
        | {"shape": line.shape, "benchmark": _short(line.benchmark), "machine": line.machine},
        "cell": line.cell,
        "points": " ".join(f"{x(index):g},{y(value)}" for index, value in points),
        "last": (x(points[-1][0]), y(points[-1][1])) if points else None,
        "highest": _amount(line, highest),
        "latest": _amount(line, points[-1][1] or 0) if points else "no result",
        "count": len(points),
        "steps": [
            (
                x(step.after - 0.5),
                step.factor > 1,
                " ".join(_commits(line, step.before, step.after)),
            )
            for step in marks
        ],
        "libraries": [(x(index - 0.5), text) for index, text in libraries[-_MOST_LIBRARY_MARKS:]],
    }


def _commits(line: Line, before: int | None, after: int) -> list[str]:
    start = "" if before is None else f"{line.runs[before].commit[:8]}.."
    return [start + line.runs[after].commit[:8], line.runs[after].subject]


def _short(benchmark: str) -> str:
    return ".".join(benchmark.split(".")[-2:])


def _amount(line: Line, value: float) -> str:
    written = {"seconds": formatting.seconds, "bytes": formatting.size}.get(line.unit)
    return written(value) if written else f"{formatting.number(value)} {line.unit}".strip()
