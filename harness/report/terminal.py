"""Prints results. Every piece of text is printed as it is, never read as markup."""

import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table as RichTable
from rich.text import Text

from harness.report import formatting, tables
from harness.report.gate import Gate
from harness.report.summary import Standing, Summary

WIDTH = 100
_MOST_DETAILED_CELLS, _MOST_PRINTED_CELLS, _MOST_COLUMNS, _MOST_REMARKS = 4, 60, 5, 4
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_COLOURS = {"right": "green", "wrong": "red", "breaks": "yellow", "does": "red", "error": "red"}
_COLOURS |= {"slower": "red", "faster": "green", "unclear": "yellow"}


def console(stderr: bool = False) -> Console:
    width = min(WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(" ", str(text)), style)


def say(text: object = "", style: str = "", indent: int = 0) -> None:
    output = console()
    for line in plain(text, style).wrap(output, output.width - indent):
        line.rstrip()
        output.print(Text(" " * indent) + line)


def say_unbroken(text: str) -> None:
    """For a path or a line of code, which must survive being copied."""
    console().print(plain(text), soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[Any]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    errors = console(stderr=True)
    # It redraws only between steps: a refreshing thread would disturb the timing.
    with Progress(
        *columns,
        TimeElapsedColumn(),
        console=errors,
        transient=True,
        auto_refresh=False,
        disable=not errors.is_terminal,
    ) as bar:
        task = bar.add_task("starting", total=None)

        def report(step: str, done: int, total: int) -> None:
            text = plain(step).plain[:50]
            bar.update(task, description=text, completed=done, total=total, refresh=True)

        yield report


def print_table(table: tables.Table) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for index, name in enumerate(table.header):
        is_text = index < table.text_columns
        drawn.add_column(plain(name), justify="left" if is_text else "right", overflow="fold")
    previous = None
    for first, *rest in table.rows:
        cells = [plain(text, _COLOURS.get(re.split(r"\W", text)[0], "")) for text in rest]
        drawn.add_row(plain("" if first == previous else first), *cells)
        previous = first
    say()
    say(table.title, "bold")
    console().print(drawn)


def print_result(document: Mapping[str, Any]) -> None:
    if document.get("command") == "regress":
        say(Gate(document).verdict, "bold")
        for table in Gate(document).tables():
            print_table(table)
        return
    summary = Summary(document)
    say(summary.verdict, "bold")
    print_table(tables.standings(summary))
    if summary.timed:
        say(
            "memory: extra peak over the logits' size, in the largest cell. "
            "floor: the share of the time that the least memory traffic would take.",
            "dim",
        )
    against_peers = tables.against_peers(summary)
    if len(summary.cells) > _MOST_PRINTED_CELLS:
        say(f"\nThe result file has each of the {len(summary.cells):,} cells.")
    elif against_peers:
        for table in against_peers:
            print_table(table)
    elif len(summary.cells) > _MOST_DETAILED_CELLS:
        shown = [s for s in summary.standings if any("shape" in row for row in s.checks)]
        for first in range(0, len(shown), _MOST_COLUMNS):
            print_table(tables.cell_speed_ups(summary, shown[first : first + _MOST_COLUMNS]))
    elif summary.cells:
        print_table(tables.cell_details(summary))
    for standing in summary.standings:
        _print_standing(standing)


def _print_standing(standing: Standing) -> None:
    entry, remarks = standing.entry, standing.remarks
    if entry.get("peer") and not entry.get("named") and not standing.failures:
        remarks = [remark for remark in remarks if "install" in remark]
    if not (entry.get("calling") or entry.get("note") or standing.findings or remarks):
        return
    say()
    say(f"{standing.name}: {standing.agreement_text}", "bold")
    if entry.get("calling"):
        say(f"Called as: {entry['calling']}.", indent=2)
        if standing.not_offered:
            say(f"Unsupported: {'; '.join(standing.not_offered)}.", "dim", 2)
    if entry.get("note"):
        say(f"Note: {entry['note']}.", indent=2)
    for name, meaning in (entry.get("convention") or {}).items():
        say(f"Convention {name}: {meaning}.", indent=2)
    for remark in remarks[:_MOST_REMARKS]:
        say(remark, indent=2)
    if len(remarks) > _MOST_REMARKS:
        say(f"and {len(remarks) - _MOST_REMARKS} more", indent=2)
    for finding in standing.findings:
        heading, *details = formatting.finding_lines(finding)
        say(heading, "yellow" if finding["severity"] == "extreme" else "red", 2)
        for line in details:
            say(line, indent=4)
        if finding.get("reproducer_file"):
            say_unbroken(f"    Reproduce: pytest {finding['reproducer_file']}")
