"""The harness from Python. The command line is a thin layer over these."""

from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from harness import running
from harness.errors import UsageError
from harness.request import Request
from harness.results import Result
from harness.stage import Progress, silent

_SINGULARS = {"shape": "shapes", "device": "devices", "dtype": "dtypes", "layout": "layouts"}


def check(*code: Any, progress: Progress = silent, **options: Any) -> Result:
    """Checks names, paths or callables against the reference, each in a process of its own.

    `options` are those of the command, such as `dtypes=["float32"]` or `allow=["epsilon"]`.
    """
    return running.check(make_request(code, options), progress)


def compare(*code: Any, progress: Progress = silent, **options: Any) -> Result:
    """Checks, then times, names, paths or callables. The result shows as a report in Jupyter.

    `options` are those of the command, such as `shapes=["4096x1000"]` or `peers=True`.
    """
    return running.compare(make_request(code, options), progress)


def make_request(code: tuple[Any, ...], options: dict[str, Any]) -> Request:
    given = {_SINGULARS.get(name, name): value for name, value in options.items()}
    known = [field.name for field in fields(Request)]
    for name in given.keys() - known:
        close = get_close_matches(name, known, n=1)
        raise UsageError(
            f"unknown option {name!r}"
            + (f"; did you mean {close[0]!r}?" * bool(close) if close else "")
        )
    shapes = given.get("shapes")
    if isinstance(shapes, list | tuple) and shapes and isinstance(shapes[0], int):
        given["shapes"] = [shapes]
    if code:
        given["implementations"] = code[0] if isinstance(code[0], list | tuple) else code
    return Request(**given)
