"""The command line. Commands import their machinery only when they run, to keep `--help` quick."""

import io
import signal
import sys

import typer

from harness.commands import (
    check,
    compare,
    explain,
    init,
    listing,
    record,
    regress,
    report,
    weights,
)
from harness.errors import UsageError

app = typer.Typer(
    name="lossbench",
    help="Is a loss function right, how fast is it, and did it get slower?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(listing.command)
app.command("check")(check.command)
app.command("compare")(compare.command)
app.command("regress")(regress.command)
app.command("record", context_settings={"ignore_unknown_options": True})(record.command)
app.command("report")(report.command)
app.command("explain")(explain.command)
app.command("weights")(weights.command)
app.command("init")(init.command)


def main() -> None:
    # A cancelled CI job keeps its finished cells too, also where its shell has muted SIGINT.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal cannot show
    try:
        app(prog_name="lossbench")
    except UsageError as error:
        from harness.report.terminal import console, plain

        console(stderr=True).print(plain(f"Error: {error}"), soft_wrap=True)
        sys.exit(2)
