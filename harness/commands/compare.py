from typing import Any

from harness.commands.options import HtmlPath, JsonPath, with_request_options


@with_request_options
def command(
    options: dict[str, Any], json_path: JsonPath = None, html_path: HtmlPath = None
) -> None:
    """Which is right, which is fastest, and by how much?

    Prints a table, and writes a result file and an HTML report under reports/.
    """
    from harness import api
    from harness.commands import outputs
    from harness.report.terminal import progress_bar

    json_path = json_path or outputs.default_path("compare", ".json")
    html_path = html_path or outputs.default_path("compare", ".html")
    outputs.check_paths(json_path, html_path)
    with progress_bar() as progress:
        result = api.compare(progress=progress, **options)
    outputs.finish(result, json_path, html_path)
