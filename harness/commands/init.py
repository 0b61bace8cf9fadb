from typing import Annotated, Any

from typer import Exit, Option

from harness.commands.options import with_request_options
from harness.errors import UsageError

_FILLERS = ("__init__.py", ".gitignore")


@with_request_options
def command(
    options: dict[str, Any],
    source: Annotated[
        str | None, Option(help="Where pip gets lossbench. Default: where this one came from.")
    ] = None,
) -> None:
    """Set up a test, asv and the regression gate for a loss in this repository."""
    from harness import adopting, api, files, git, running
    from harness.report import terminal

    root, request = git.root(), api.make_request((), options)
    if len(request.implementations) != 1:
        raise UsageError("name the one loss to guard, as in: init my_losses.py:FocalLoss")
    source = source or adopting.installed_source()
    with terminal.progress_bar() as progress:
        checked = running.check(request, progress)
    terminal.print_result(checked.document)
    if not any(row["dtype"] for row in checked.document["checks"]):
        raise UsageError("nothing was written, because the loss could not be checked")

    terminal.say()
    for path, text in adopting.generated_files(request, checked, source).items():
        if not (root / path).exists():
            files.write_text(root / path, text)
            terminal.say_unbroken(f"Wrote {path}")
        elif path.name not in _FILLERS:
            terminal.say_unbroken(f"Kept your {path}, which exists already")
    if "file:" in source or "://" not in source:
        terminal.say(
            "\nThese install lossbench from this machine, which a hosted CI cannot reach. "
            "For that, name a git URL with --source."
        )
    if checked.exit_status:
        terminal.say("\nThe test will fail until you mend the faults above, or --allow them.")
    raise Exit(checked.exit_status)
