"""The options that `check`, `compare` and `regress` share."""

import ast
import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from harness.errors import UsageError

Names = list[str] | None
JsonPath = Annotated[
    Path | None, Option("--json", metavar="FILE", help="Write the result file here.")
]
HtmlPath = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Write the HTML report here.")
]
Gamma = Annotated[float | None, Option(help="The focusing exponent.")]
Alpha = Annotated[
    str | None,
    Option("--alpha", "--weight", metavar="A[,B,...]", help="One number, or a weight per class."),
]
IgnoreIndex = Annotated[int | None, Option(help="The label to skip.")]
Data = Annotated[
    Path | None,
    Option(metavar="FILE", help="Your own logits and target, from .npz, .safetensors or .pt."),
]


def request_options(
    implementations: Annotated[
        Names,
        Argument(
            metavar="[IMPL]...",
            help="A registered name, file.py:Name or module:Name. Default: the built-in ones.",
        ),
    ] = None,
    loss: Annotated[str | None, Option(help="focal, sigmoid-focal or cross-entropy.")] = None,
    shapes: Annotated[
        Names, Option("--shape", metavar="NxC", help="Such as 4096x1000 or 8x19x256x256.")
    ] = None,
    batch_sizes: Annotated[
        Names, Option(metavar="N,...", help="Each is run with each class count.")
    ] = None,
    classes: Annotated[Names, Option(metavar="C,...", help="Class counts.")] = None,
    suite: Annotated[str | None, Option(help="A fixed set of cells: speed or training.")] = None,
    data: Data = None,
    devices: Annotated[
        Names, Option("--device", metavar="cpu|cuda", help="Default: all that are here.")
    ] = None,
    dtypes: Annotated[
        Names, Option("--dtype", metavar="DTYPE", help="float32, bfloat16, float16 or float64.")
    ] = None,
    layouts: Annotated[
        Names,
        Option("--layout", metavar="NAME", help="contiguous, classes-last, sliced or every-other."),
    ] = None,
    gamma: Gamma = None,
    alpha: Alpha = None,
    label_smoothing: Annotated[float | None, Option(help="For cross-entropy.")] = None,
    ignore_index: IgnoreIndex = None,
    ignored: Annotated[
        float | None, Option(help="The share of random labels to ignore; 0.1 with --ignore-index.")
    ] = None,
    reduction: Annotated[str | None, Option(help="mean, sum or none.")] = None,
    upstream: Annotated[
        float | None, Option(help="The gradient that backward starts from.")
    ] = None,
    seed: Annotated[
        int | None, Option(help="For the inputs, the search and the order of timing.")
    ] = None,
    peers: Annotated[
        bool, Option("--peers", help="Add torch.compile and other libraries.")
    ] = False,
    require: Annotated[
        Names, Option(metavar="cuda,paddle", help="An error where it would be a skip.")
    ] = None,
    baseline: Annotated[
        str | None, Option(metavar="IMPL", help="Ratios are against it. Default: the first.")
    ] = None,
    reference: Annotated[
        str | None,
        Option(metavar="FILE.py:NAME", help="Your plain version of any loss, as the judge."),
    ] = None,
    arguments: Annotated[
        Names, Option("--arg", metavar="NAME=VALUE", help="A literal to pass to your code.")
    ] = None,
    input: Annotated[
        str | None, Option(help="What your code takes: logits, probs or log-probs.")
    ] = None,
    framework: Annotated[
        str | None, Option(help="What your code is written in: torch or paddle.")
    ] = None,
    convention: Annotated[
        Names, Option(metavar="NAME", help="Hold your code to this one, or to 'standard'.")
    ] = None,
    allow: Annotated[
        Names, Option(metavar="FAULT", help="Accept a deliberate fault, such as epsilon.")
    ] = None,
    threads: Annotated[
        int | None, Option(help="For every implementation. Default: the physical cores.")
    ] = None,
    seconds: Annotated[
        float | None, Option(help="Time to spend on each pass of each cell.")
    ] = None,
    timeout: Annotated[float | None, Option(help="Seconds before a call counts as hung.")] = None,
    memory_gib: Annotated[
        float | None, Option(help="The memory budget. Default: 90% of what is free.")
    ] = None,
) -> None:
    """Only the signature counts: each parameter is a field of `harness.request.Request`."""


def with_request_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared options to a command, which gets those that were given as `options`."""
    shared = inspect.signature(request_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]

    @wraps(command)
    def run(**given: Any) -> None:
        values = {name: given.pop(name) for name in shared}
        options = {
            name: _PARSERS.get(name, lambda value: value)(value)
            for name, value in values.items()
            if value is not None and value is not False and value != []
        }
        from harness.project_settings import with_project_settings

        command(options=with_project_settings(options, given), **given)

    required = [parameter for parameter in own if parameter.default is parameter.empty]
    parameters = [*required, *shared.values(), *own[len(required) :]]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def parse_alpha(text: str) -> float | list[float] | None:
    if text.lower() == "none":
        return None
    try:
        numbers = [float(part) for part in _split([text.strip("[]() ")])]
    except ValueError:
        raise UsageError(f"--alpha must be a number or numbers with commas, got {text!r}") from None
    return numbers[0] if len(numbers) == 1 and not {"[", ","} & set(text) else numbers


def _split(values: list[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def _sizes(values: list[str]) -> list[int]:
    try:
        return [int(part) for part in _split(values)]
    except ValueError:
        raise UsageError(f"sizes must be whole numbers with commas, got {values}") from None


def _literals(values: list[str]) -> dict[str, Any]:
    arguments = {}
    for value in values:
        name, equals, text = value.partition("=")
        if not (equals and name.isidentifier()):
            raise UsageError(f"--arg takes NAME=VALUE, got {value!r}")
        try:
            arguments[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            # The shell has taken the quotes off a word; but "false" as text would count as true.
            if not text.isidentifier():
                raise UsageError(f"--arg {name}: {text!r} is not a Python literal") from None
            arguments[name] = {"true": True, "false": False}.get(text.lower(), text)
    return arguments


_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("shapes", "devices", "dtypes", "layouts"), _split),
    **dict.fromkeys(("require", "convention", "allow"), _split),
    "batch_sizes": _sizes,
    "classes": _sizes,
    "alpha": parse_alpha,
    "arguments": _literals,
}
