"""The HTML report of one run: a single file that needs no network."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from markupsafe import Markup

from harness import machine
from harness.report import formatting, plots, tables
from harness.report.gate import Gate
from harness.report.summary import Summary
from harness.report.tables import Table
from harness.templates import render

_MARKED = (
    *("pass", "fail", "error", "unsupported", "right", "wrong", "breaks", "does"),
    *("slower", "faster", "same", "unclear"),
)
_MOST_ROWS = 1000


def table_html(table: Table) -> Markup:
    """pandas escapes every cell and heading."""
    frame = pd.DataFrame(table.rows[:_MOST_ROWS], columns=table.header)
    with pd.option_context("display.max_colwidth", None):
        text = frame.to_html(index=False, border=0, classes=f"text-{table.text_columns}")
    for word in _MARKED:
        for end in ("<", " ", ","):
            text = text.replace(f"<td>{word}{end}", f'<td class="{word}">{word}{end}')
    if len(table.rows) > _MOST_ROWS:
        text += f"<p>These are the first {_MOST_ROWS:,} of {len(table.rows):,} rows.</p>"
    return Markup(f'<div class="scroll">{text}</div>')


def environment_table(environment: Mapping[str, Any]) -> Table:
    flat = pd.json_normalize(dict(environment)).iloc[0].dropna() if environment else {}
    rows = [[key.rpartition(".")[2].replace("_", " "), str(value)] for key, value in flat.items()]
    return Table("Machine", ["", "value"], rows, 2)


def by_machine(document: Mapping[str, Any]) -> dict[str, Summary]:
    """Times from unlike hardware are never shown together."""
    here = machine.label(document["environment"].get("hardware", {}))
    summaries = {}
    for label in dict.fromkeys(row.get("machine") for row in document["timings"]):
        kept = {
            table: [r for r in document[table] if "shape" not in r or r.get("machine") == label]
            for table in ("checks", "timings")
        }
        summaries[label or here] = Summary({**document, **kept})
    return summaries


def tables_page(
    title: str,
    verdict: str,
    shown: Sequence[Table],
    documents: Sequence[Mapping[str, Any]],
    drawn: Sequence[plots.Plot] = (),
) -> str:
    machines = [environment_table(document["environment"]) for document in documents]
    return render(
        "tables.html.jinja",
        name=title,
        drawn=drawn,
        verdict=verdict,
        shown=[*shown, *machines],
        table_html=table_html,
    )


def page(document: Mapping[str, Any]) -> str:
    if document.get("command") == "regress":
        return tables_page("regress", Gate(document).verdict, Gate(document).tables(), [document])
    summary = Summary(document)
    return render(
        "result.html.jinja",
        document=document,
        summary=summary,
        machines=by_machine(document),
        tables=tables,
        table_html=table_html,
        timing_plots=plots.timing_plots,
        finding_lines=formatting.finding_lines,
        environment=environment_table(document["environment"]),
    )
