from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from harness.commands.options import HtmlPath
from harness.errors import UsageError

_MOST_PRINTED_ROWS = 10
_Report = tuple[str, str, list[Any]]
"""The page, its verdict, and the tables to print."""


def command(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="Default: asv's history.")
    ] = None,
    config: Annotated[Path, Option(help="asv's configuration.")] = Path("asv.conf.json"),
    loss: Annotated[str | None, Option(help="Only this loss.")] = None,
    html_path: HtmlPath = None,
) -> None:
    """HTML from result files, or from asv's history."""
    from harness import files, losses, results
    from harness.commands.outputs import default_path
    from harness.report import terminal

    if loss:
        losses.named(loss)
    html_path = html_path or (
        default_path("report", ".html") if paths else files.REPORTS / "history.html"
    )
    results.check_report_path(html_path)
    if html_path.resolve() in [path.resolve() for path in paths or ()]:
        raise UsageError(f"the report would overwrite {html_path}")
    page, verdict, tables = _from_files(paths, loss) if paths else _from_history(config, loss)
    files.write_text(html_path, page)
    terminal.say(verdict, "bold")
    for table in tables:
        terminal.print_table(table._replace(rows=table.rows[:_MOST_PRINTED_ROWS]))
    terminal.say_unbroken(f"\nReport: {html_path}")


def _from_files(paths: list[Path], loss: str | None) -> _Report:
    from harness.report import html, side_by_side
    from harness.results import Result

    documents = {str(path): Result.load(path).document for path in paths}
    for document in documents.values() if loss else ():
        for table in ("checks", "timings", "changes"):
            document[table] = [row for row in document[table] if row.get("loss") == loss]
    try:
        if len(documents) == 1:
            (document,) = documents.values()
            return html.page(document), Result(document).verdict, []
        verdict, tables = side_by_side.verdict(documents), side_by_side.tables(documents)
        text = html.tables_page("runs side by side", verdict, tables, list(documents.values()))
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise UsageError(
            f"{' or '.join(documents)} is damaged: a value is wrong ({error!r})"
        ) from error
    return text, verdict, []


def _from_history(config: Path, loss: str | None) -> _Report:
    from harness import losses
    from harness.history import reading

    history = reading.read(config)
    from harness.history import page, steps  # these need asv, which `read` has asked for

    if loss:
        suite = losses.named(loss).suite_name
        history.lines = [line for line in history.lines if suite in line.benchmark.split(".")]
    changes = steps.analyse(history)
    return (
        page.page(history, changes),
        page.verdict(history, changes),
        page.tables(history, changes),
    )
