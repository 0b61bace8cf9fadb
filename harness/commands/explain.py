from typing import Annotated

from typer import Option

from harness.commands.options import Alpha, Data, Gamma, HtmlPath, IgnoreIndex, parse_alpha
from harness.errors import UsageError


def command(
    data: Data = None,
    gamma: Gamma = None,
    alpha: Alpha = None,
    ignore_index: IgnoreIndex = None,
    reduction: Annotated[str, Option(help="mean or sum.")] = "mean",
    html_path: HtmlPath = None,
) -> None:
    """One small batch of the focal loss, step by step."""
    from harness import explaining, files, losses, results
    from harness.losses import golden
    from harness.report import terminal
    from harness.request import Request

    if reduction not in ("mean", "sum"):
        raise UsageError(f"--reduction must be mean or sum, got {reduction!r}")
    if html_path:
        results.check_report_path(html_path)
    weights = None if alpha is None else parse_alpha(alpha)
    request = Request(
        data=data, gamma=gamma, alpha=weights, ignore_index=ignore_index, reduction=reduction
    )
    loss = losses.named("focal")
    if data:
        case = request.cells(loss.name, "cpu")[0].case()
    else:
        case = next(
            case for case in golden.cases(loss.name, "float64") if case.name == "worked-example"
        )
        case = case.but(
            settings={**(case.settings if alpha is None else {}), **request.settings(loss)}
        )
    case = case.but(settings={**loss.defaults, **case.settings})
    try:
        steps = explaining.steps_of(case)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from error

    tables, conclusion = (
        explaining.tables(steps, case.settings),
        explaining.conclusion(steps, case.settings),
    )
    rows, classes = steps["logits"].shape
    heading = f"The focal loss of {rows:,} rows and {classes:,} classes, step by step."
    if rows > explaining.MOST_ROWS or classes > explaining.MOST_CLASSES:
        heading += " The tables show only the first rows, and their classes."
    if html_path:
        from harness.report.html import tables_page

        plot = explaining.curves(steps, case.settings)
        files.write_text(
            html_path, tables_page("explain", f"{heading} {conclusion}", tables, [], [plot])
        )
        terminal.say_unbroken(f"Report: {html_path}")
    terminal.say(heading, "bold")
    for table in tables:
        terminal.print_table(table)
    terminal.say(f"\n{conclusion}", "bold")
