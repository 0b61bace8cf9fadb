"""Prints a command's result, writes its files and sets the exit status."""

import re
from datetime import datetime
from pathlib import Path
from typing import NoReturn

import typer

from harness import files, results
from harness.errors import UsageError
from harness.report import terminal
from harness.results import Result

_INTERRUPTED = 130


def default_path(command: str, suffix: str) -> Path:
    stem = f"{command}-{datetime.now():%Y%m%d-%H%M%S}"
    names = (f"{stem}{f'-{count}' if count > 1 else ''}{suffix}" for count in range(1, 1000))
    return next(files.REPORTS / name for name in names if not (files.REPORTS / name).exists())


def check_paths(json_path: Path | None, html_path: Path | None) -> None:
    if json_path and html_path and json_path.resolve() == html_path.resolve():
        raise UsageError(f"--json and --html both name {json_path}")
    if json_path:
        results.check_replaceable(json_path)
    if html_path:
        results.check_report_path(html_path)


def write_reproducers(result: Result, folder: Path) -> None:
    taken: set[Path] = set()
    for finding in result.document["findings"]:
        if finding["reproducer"] and not finding["allowed"]:
            name = Path(finding["implementation"]).name.replace(".py", "")
            stem = re.sub(r"\W+", "_", f"test_{name}_{finding['name'] or 'fault'}", flags=re.ASCII)
            path = folder / f"{stem}.py"
            path = folder / f"{stem}_{len(taken)}.py" if path in taken else path
            taken.add(path)
            try:
                files.write_text(path, finding["reproducer"])
            except UsageError:  # a read-only folder must not cost the user the diagnosis
                return
            finding["reproducer_file"] = str(path)


def finish(
    result: Result, json_path: Path | None, html_path: Path | None, journal: Path | None = None
) -> NoReturn:
    if result.document["command"] != "regress":  # which leaves the working tree alone
        write_reproducers(result, files.REPORTS / "reproducers")
    if json_path:
        result.save_json(json_path)
    if journal and not result.document["interrupted"]:
        journal.unlink(missing_ok=True)
    try:
        terminal.print_result(result.document)
    finally:  # also when the output's reader has left
        if html_path:
            result.save_html(html_path)
    _print_paths(json_path, html_path)
    raise typer.Exit(_INTERRUPTED if result.document["interrupted"] else result.exit_status)


def _print_paths(json_path: Path | None, html_path: Path | None) -> None:
    if json_path or html_path:
        terminal.say()
    if json_path:
        terminal.say_unbroken(f"Result file: {json_path}")
    if html_path:
        terminal.say_unbroken(f"Report: {html_path}")
