from typing import Annotated, Any

from typer import Option

from harness.commands.options import HtmlPath, JsonPath, with_request_options


@with_request_options
def command(
    options: dict[str, Any],
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the cells on this Dask cluster.")
    ] = None,
    workers: Annotated[
        int | None, Option(help="Start a local cluster: one GPU or its own cores each.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue a run that was killed.")] = False,
    json_path: JsonPath = None,
    html_path: HtmlPath = None,
) -> None:
    """Which is right, which is fastest, and by how much?

    Prints a table, and writes a result file and an HTML report under reports/.
    """
    from harness import api, files
    from harness.commands import outputs
    from harness.report.terminal import progress_bar

    journal = files.REPORTS / "compare.journal"
    if json_path and (json_path.is_file() or not json_path.exists()):  # not /dev/stdout
        journal = json_path.with_name(f"{json_path.name}.journal")
    options |= {"scheduler": scheduler, "workers": workers, "resume": resume, "journal": journal}
    json_path = json_path or outputs.default_path("compare", ".json")
    html_path = html_path or outputs.default_path("compare", ".html")
    outputs.check_paths(json_path, html_path)
    with progress_bar() as progress:
        result = api.compare(progress=progress, **options)
    outputs.finish(result, json_path, html_path, journal)
