"""Sets saved runs next to each other."""

from collections.abc import Mapping
from typing import Any

from harness import machine
from harness.report import formatting
from harness.report.summary import Summary
from harness.report.tables import Table

UNPAIRED = (
    "These runs are unpaired: they were timed at different moments, so a difference between them "
    "may be the machine's. For a paired test, use `regress`."
)


def verdict(documents: Mapping[str, Mapping[str, Any]]) -> str:
    labels = {machine.label(d["environment"].get("hardware", {})) for d in documents.values()}
    return UNPAIRED + (" They also ran on different hardware." if len(labels) > 1 else "")


def tables(documents: Mapping[str, Mapping[str, Any]]) -> list[Table]:
    agreements: dict[str, dict[str, str]] = {}
    times: dict[Any, dict[str, Any]] = {}
    for file, document in documents.items():
        for standing in Summary(document).standings:
            agreements.setdefault(standing.name, {})[file] = standing.agreement_text
        for row in document["timings"]:
            key = formatting.cell_key(row), row["pass"], row["implementation"]
            times.setdefault(key, {})[file] = row

    def text(row: Mapping[str, Any] | None) -> str:
        return (
            f"{formatting.seconds(row['median_s'])} ({formatting.times(row['ratio'])})"
            if row
            else ""
        )

    time_rows = [
        [
            f"{formatting.cell_label(next(iter(rows.values())))} {pass_}",
            name,
            *(text(rows.get(file)) for file in documents),
        ]
        for (_, pass_, name), rows in times.items()
    ]
    agreement_rows = [
        [name, *(found.get(file, "") for file in documents)] for name, found in agreements.items()
    ]
    title = "Time, and speed-up over the same run's baseline"
    return [
        Table("Agreement", ["implementation", *documents], agreement_rows),
        Table(title, ["cell", "implementation", *documents], time_rows, 2),
    ]
