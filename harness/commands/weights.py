import json
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from harness.commands.options import IgnoreIndex
from harness.errors import UsageError

_BAR_WIDTH, _MOST_ROWS, _MOST_PASTED = 24, 60, 2000


def command(
    path: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]",
            help="A table, a list of labels, a .npy, or a folder of class folders.",
        ),
    ] = None,
    masks: Annotated[
        Path | None, Option(metavar="DIR", help="Count the pixels of label images.")
    ] = None,
    column: Annotated[
        str | None, Option(help="The labels' column: a name, or a number from 1.")
    ] = None,
    header: Annotated[bool | None, Option("--header/--no-header", help="If it is unclear.")] = None,
    scheme: Annotated[str, Option(help="inverse, effective or linear.")] = "inverse",
    beta: Annotated[float, Option(help="For the effective scheme.")] = 0.999,
    cutoff: Annotated[float, Option(help="For the linear scheme.")] = 1.0,
    num_classes: Annotated[
        int | None, Option(min=1, help="Default: the largest label and one.")
    ] = None,
    ignore_index: IgnoreIndex = None,
    json_path: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Write them here.")
    ] = None,
) -> None:
    """Per-class alpha from labels or counts."""
    from harness import files
    from harness.labels import counting
    from implementations.balance import class_weights

    if json_path and path and json_path.resolve() == path.resolve():
        raise UsageError(f"--json would overwrite {path}")
    tally = _tally(path, masks, column, header)
    classes, counts = counting.in_order(tally, num_classes, ignore_index)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            by_class = dict(zip(classes, counts, strict=True))
            weights = class_weights(by_class, scheme, beta=beta, cutoff=cutoff)
        except ValueError as error:
            raise UsageError(str(error)) from error
    if json_path:
        document = {"scheme": scheme, "counted": tally.unit, "classes": classes, "counts": counts}
        files.write_text(json_path, json.dumps(document | {"weights": weights}, indent=1) + "\n")
    notes = [*tally.notes, *(f"There are {warning.message}." for warning in caught)]
    _show(classes, counts, weights, f"{sum(counts):,} {tally.unit}", scheme, notes)


def _tally(path: Path | None, masks: Path | None, column: str | None, header: bool | None) -> Any:
    from harness.labels import counting

    try:
        if masks and not path:
            return counting.from_masks(masks)
        if masks or not path:
            raise UsageError("give either FILE or --masks DIR")
        if path.is_dir():
            return counting.from_class_folders(path)
        if not path.is_file():
            raise UsageError(f"there is no file {path}")
        if path.suffix.lower() == ".npy":
            return counting.from_array(path)
        from harness.labels.tables import from_table

        return from_table(path, column, header)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from error


def _show(
    classes: list[Any],
    counts: list[int],
    weights: list[float],
    counted: str,
    scheme: str,
    notes: list[str],
) -> None:
    from harness.report import terminal
    from harness.report.tables import Table

    def bar(value: float, most: float) -> str:
        return "█" * round(_BAR_WIDTH * value / (most or 1)) or ("▏" if value else "")

    order = "names sorted as ImageFolder sorts them" if isinstance(classes[0], str) else "by label"
    terminal.say(f"Counted {counted} in {len(classes):,} classes. Order: {order}.", "bold")
    most_count, most_weight = max(counts), max(weights)
    rows = [
        [
            str(index),
            str(name),
            f"{count:,}",
            bar(count, most_count),
            f"{weight:.5g}",
            bar(weight, most_weight),
        ]
        for index, name, count, weight in zip(
            range(_MOST_ROWS), classes, counts, weights, strict=False
        )
    ]
    header = ["index", "class", "count", "", "weight", ""]
    terminal.print_table(Table(f"Weights by the {scheme} scheme", header, rows, len(header)))
    if len(classes) > _MOST_ROWS:
        notes = [f"These are the first {_MOST_ROWS} classes; --json writes all.", *notes]
    for note in notes:
        terminal.say(note)
    if len(weights) <= _MOST_PASTED:
        terminal.say_unbroken(f"\nalpha = [{', '.join(repr(float(f'{w:.6g}')) for w in weights)}]")
    else:
        terminal.say_unbroken('\nalpha = json.load(open(FILE))["weights"]  # with --json FILE')
