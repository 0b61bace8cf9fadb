from typing import Any

from harness.commands.options import HtmlPath, JsonPath, with_request_options


@with_request_options
def command(
    options: dict[str, Any], json_path: JsonPath = None, html_path: HtmlPath = None
) -> None:
    """Is it right? Holds value and gradient to a float64 reference, and names any fault.

    Checking a file runs it.
    """
    from harness import api
    from harness.commands import outputs
    from harness.report.terminal import progress_bar

    outputs.check_paths(json_path, html_path)
    with progress_bar() as progress:
        result = api.check(progress=progress, **options)
    outputs.finish(result, json_path, html_path)
