from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from harness.commands.options import HtmlPath, JsonPath, with_request_options
from harness.errors import UsageError


@with_request_options
def command(
    options: dict[str, Any],
    revisions: Annotated[
        str, Argument(metavar="BASE[..HEAD]", help="Without ..HEAD, the working tree.")
    ],
    threshold: Annotated[
        str | None, Option(metavar="5%", help="The least change that counts: 5% or 0.05.")
    ] = None,
    budget: Annotated[float | None, Option(help="Seconds to spend on timing, at most.")] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write a summary for a pull request.")
    ] = None,
    json_path: JsonPath = None,
    html_path: HtmlPath = None,
) -> None:
    """Did it get slower, bigger or wrong between two git revisions?"""
    from harness import api, files, results
    from harness.commands import outputs
    from harness.regression import gate
    from harness.report.gate import Gate
    from harness.report.terminal import progress_bar

    outputs.check_paths(json_path, html_path)
    if markdown:
        results.check_report_path(markdown)
    if budget is not None and not budget > 0:
        raise UsageError(f"--budget must be above 0, got {budget}")
    share = gate.DEFAULT_THRESHOLD if threshold is None else _share(threshold)
    with progress_bar() as progress:
        result = gate.regress(api.make_request((), options), revisions, share, budget, progress)
    if markdown:
        files.write_text(markdown, Gate(result.document).markdown())
    outputs.finish(result, json_path, html_path)


def _share(text: str) -> float:
    """A bare number from 1 up is a percentage too, since nobody gates at a doubling or more."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise UsageError(f"--threshold must be like 5% or 0.05, got {text!r}") from None
    return number / 100 if text.endswith("%") or number >= 1 else number
