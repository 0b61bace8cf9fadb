"""Reads labels, or classes with counts, from a table as a spreadsheet saves it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from harness.errors import UsageError
from harness.labels.counting import MOST_CLASSES, Tally, typed_labels

_ENCODING = "utf-8-sig"
_SEPARATORS = "\t;|,"
_HEAD_LINES, _CHUNK_ROWS = 500, 2**20
_NO_SEPARATOR = "\x1f"
_LABEL_NAMES = re.compile(
    r"(class|label|target|category|categorie)s?(es)?( ?(id|name|index|idx|label))?|y"
)
_COUNT_NAMES = re.compile(
    r"(\w+ )?(counts?|frequency|freq|support|pixels|samples|instances|examples)|n|num|number|total"
)
_NUMBER = re.compile(r"[+-]?[\d.,' \u00a0\u202f]*\d")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' \u00a0\u202f])\d{3}(?:\1\d{3})*")
_SCIENTIFIC = re.compile(r"\d+(?:[.,]\d+)?[eE]\+?\d{1,2}")
_WHOLE = re.compile(r"\+?(\d+)(?:[.,]0*)?")


@dataclass
class _Head:
    """What the first lines show."""

    path: Path
    separator: str
    first_line: int
    """Of the data, from 0."""
    names: list[str] | None
    rows: list[list[str]]

    @property
    def width(self) -> int:
        return max(map(len, [self.names or [], *self.rows]))

    def values(self, column: int) -> list[str]:
        return [row[column] for row in self.rows if column < len(row) and row[column]]

    def named(self, pattern: re.Pattern[str]) -> list[int]:
        return [
            index for index, name in enumerate(self.names or ()) if pattern.fullmatch(_key(name))
        ]

    def chunks(self, *columns: int) -> Iterator[pd.DataFrame]:
        # Every column is parsed, so that a row with too many cells is noticed.
        kinds = {index: object if index in columns else "S1" for index in range(self.width)}
        with self.path.open(encoding=_ENCODING) as file:
            for _ in range(self.first_line):
                file.readline()
            yield from pd.read_csv(
                file,
                sep=self.separator,
                names=range(self.width),
                dtype=kinds,
                na_filter=False,
                skipinitialspace=True,
                chunksize=_CHUNK_ROWS,
                low_memory=False,
            )


def from_table(path: Path, column: str | None, has_header: bool | None) -> Tally:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".json", ".npz"):
        raise UsageError(f"{path} is a {path.suffix} file: save the labels as CSV or .npy")
    try:
        head = _read_head(path, column, has_header)
        labels, counts = _choose_columns(head, column)
        if counts is not None and (given := _given_counts(head, labels, counts, column)):
            return given
        return _counted_rows(head, labels, is_sure=column is not None or has_header is not None)
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    except (pd.errors.ParserError, csv.Error) as error:
        reason = str(error).rpartition("error: ")[2].strip()
        raise UsageError(
            f"{path} is not an even table (lines count from its data): {reason}"
        ) from error


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip().casefold()


def _read_head(path: Path, column: str | None, has_header: bool | None) -> _Head:
    with path.open(encoding=_ENCODING) as file:
        lines = list(islice(file, _HEAD_LINES))
    if any("\0" in line for line in lines):
        raise UnicodeError
    if any(line.startswith("```") for line in lines):
        raise UsageError(f"{path} has Markdown's ``` lines around its table: remove them")
    separator = _separator([line for line in lines if line.strip()])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = [], 0
    for cells in reader:
        if any(cell.strip() for cell in cells) and not lines[start].lower().startswith("sep="):
            rows.append((start, reader.line_num, [cell.strip() for cell in cells]))
        start = reader.line_num
    if not rows:
        raise UsageError(f"{path} is empty")

    def filled(cells: list[str]) -> int:
        return sum(map(bool, cells))

    usual = Counter(filled(cells) for *_, cells in reversed(rows)).most_common(1)[0][0]
    # A title fills fewer cells than the table. A header may lack one name, that of an index.
    table = [row for row in rows[:30] if filled(row[2]) >= max(usual - 1, min(usual, 2))] or rows
    header = None
    if has_header is not False:
        wanted = [re.compile(re.escape(_key(column)))] if column else []
        found = (
            row for p in [*wanted, _LABEL_NAMES] for row in table if _is_header(row[2], p, rows)
        )
        header = next(found, None)
        first = next(row for row in table if filled(row[2]) >= usual or not row[2][0])
        if header is None and (
            has_header or _stands_out(first[2], [r[2] for r in rows if r[0] > first[0]])
        ):
            header = first
    first_line = header[1] if header else table[0][0]
    data = [cells for start, _, cells in rows if start >= first_line]
    if not data:
        raise UsageError(f"{path} has a header and no rows")
    return _Head(path, separator, first_line, header[2] if header else None, data)


def _separator(lines: list[str]) -> str:
    """The one that splits most of the later lines alike, where a title cannot mislead."""
    shares = {}
    for separator in _SEPARATORS:
        widths = [len(row) for row in csv.reader(lines[len(lines) // 2 :], delimiter=separator)]
        if widths and (share := sum(width > 1 for width in widths) / len(widths)) >= 0.5:
            shares[separator] = share
    return max(shares, key=shares.__getitem__, default=_NO_SEPARATOR)


def _is_header(
    cells: list[str], pattern: re.Pattern[str], rows: list[tuple[int, int, list[str]]]
) -> bool:
    """A name that the column repeats often is a label, as "y" is among "y" and "n"."""
    for index, cell in enumerate(cells):
        if cell and pattern.fullmatch(_key(cell)):
            repeats = sum(row[index : index + 1] == [cell] for *_, row in rows)
            is_letter_among_others = len(cell) == 1 and rows[0][2] is not cells and len(cells) == 1
            return not is_letter_among_others and (repeats == 1 or len(cell) > 1)
    return False


def _stands_out(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a first row has words above a column of numbers."""
    return any(
        cell and not _NUMBER.fullmatch(cell) and below and all(map(_NUMBER.fullmatch, below))
        for index, cell in enumerate(first)
        for below in [[row[index] for row in rest if index < len(row) and row[index]]]
    )


def _choose_columns(head: _Head, column: str | None) -> tuple[int, int | None]:
    used = [index for index in range(head.width) if head.values(index)]
    counts = head.named(_COUNT_NAMES)
    counts = [i for i in counts if _key((head.names or [])[i]) in ("count", "counts")] or counts
    shown = [repr(name) for name in head.names or head.rows[0] if name]
    listed = f"its {'columns are' if head.names else 'first row is'} {', '.join(shown[:20])}"
    if column is not None:
        exact = [index for index, name in enumerate(head.names or ()) if name == column]
        labels = exact or head.named(re.compile(re.escape(_key(column))))
        if not labels and column.isdigit() and 1 <= int(column) <= head.width:
            labels = [int(column) - 1]
        if len(labels) != 1:
            raise UsageError(f"{head.path} has {len(labels) or 'no'} columns {column!r}; {listed}")
    else:
        others = [index for index in used if index not in counts]
        labels = used if len(used) == 1 else head.named(_LABEL_NAMES) or (others if counts else [])
        if len(used) == 2 and not counts and labels in ([], used[:1]) and _are_counts(head, *used):
            labels, counts = used[:1], used[1:]
        if len(labels) != 1:
            raise UsageError(
                f"{head.path}: say which column has the labels, with --column NAME or NUMBER, "
                f"or head a column of counts 'count'; {listed}"
            )
    counts = [index for index in counts if index != labels[0]]
    if len(counts) > 1:
        raise UsageError(
            f"{head.path} has several columns of counts: head the right one 'count'; {listed}"
        )
    return labels[0], counts[0] if counts else None


def _are_counts(head: _Head, classes: int, numbers: int) -> bool:
    """Numbers beside distinct classes, and too large to be the labels of so few rows."""
    names, values = head.values(classes), head.values(numbers)
    digits = [re.sub(r"\D", "", value) for value in values]
    is_whole = all(_WHOLE.fullmatch(value) or _GROUPED.fullmatch(value) for value in values)
    are_classes = len(set(names)) == len(names) and not any(
        re.search(r"\.\w{2,4}$", n) for n in names
    )
    return (
        is_whole
        and are_classes
        and max(map(int, digits)) > 2 * len(head.rows)
        and len(head.rows) < 400
    )


def _given_counts(head: _Head, labels: int, counts: int, column: str | None) -> Tally | None:
    given: dict[str, str] = {}
    for chunk in head.chunks(labels, counts):
        for label, count in zip(chunk[labels].str.strip(), chunk[counts].str.strip(), strict=True):
            if label in given and column is not None:
                return None  # one row for each example, which happens to have a count of something
            if label in given:
                raise UsageError(
                    f"{head.path} has counts, but the class {label!r} comes twice: "
                    "merge those rows, or count the rows with --column"
                )
            if label or count:
                given[label] = count
    is_decimal = all(re.fullmatch(r"\d+[.,]000", text) for text in given.values())
    numbers = {}
    for label, text in given.items():
        if _GROUPED.fullmatch(text) and not is_decimal:
            numbers[label] = int(re.sub(r"\D", "", text))
        elif (whole := _WHOLE.fullmatch(text)) and not is_decimal:
            numbers[label] = int(whole[1])
        elif _SCIENTIFIC.fullmatch(text) and float(text.replace(",", ".")).is_integer():
            numbers[label] = int(float(text.replace(",", ".")))
        else:
            raise UsageError(
                f"{head.path}: the count {text!r} of {label!r} is not a plain whole number"
            )
    for label in [
        label for label in numbers if re.fullmatch(r"(grand )?total|sum|all|", _key(label))
    ]:
        if 2 * numbers[label] == sum(numbers.values()):
            del numbers[label]
        elif not label:
            raise UsageError(f"{head.path}: the count {given[label]} has no class")
    return Tally(typed_labels(numbers, head.path), "examples, from the table's counts")


def _counted_rows(head: _Head, column: int, is_sure: bool) -> Tally:
    counts: Counter[str] = Counter()
    for chunk in head.chunks(column):
        if not isinstance(chunk.index, pd.RangeIndex):
            raise UsageError(f"{head.path} is not an even table: a row has too many cells")
        for label, count in chunk[column].value_counts().items():
            counts[label.strip()] += count
        if len(counts) > MOST_CLASSES:
            raise UsageError(f"{head.path} has more than {MOST_CLASSES:,} different labels")
    blank = counts.pop("", 0)
    if head.names and column < len(head.names) and head.names[column] in counts:
        raise UsageError(
            f"{head.path}: the header {head.names[column]!r} comes again among the labels; remove "
            "the repeats, or pass --no-header if it is a label"
        )
    first = next(iter(head.values(column)), "")
    if head.names is None and not is_sure and not _NUMBER.fullmatch(first) and counts[first] == 1:
        if max(counts.values()) > 1:
            raise UsageError(
                f"{head.path}: {first!r} comes only once, at the top; pass --header if it is a "
                "header, or --no-header if it is a label"
            )
        if all(re.search(r"\s\d+$", label) for label in counts):
            raise UsageError(
                f"{head.path} seems to have two columns: put a comma or a tab between them"
            )
    notes = (f"{blank:,} rows without a label were skipped.",) if blank else ()
    return Tally(typed_labels(counts, head.path), "rows", notes)
