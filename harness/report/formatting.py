"""Numbers and names as short text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from harness.cases import shape_text
from harness.timing.statistics import Ratio


def seconds(value: float | None) -> str:
    if value is None:
        return ""
    unit, scale = next((u for u in (("s", 1), ("ms", 1e-3)) if value >= u[1]), ("µs", 1e-6))
    return f"{number(value / scale)} {unit}"


def size(value: float | None) -> str:
    if value is None:
        return ""
    units = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))
    unit, scale = next((unit for unit in units if value >= unit[1]), ("B", 1))
    return f"{number(value / scale)} {unit}"


def number(value: float) -> str:
    """Three digits, without an exponent."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def times(value: float) -> str:
    return f"{number(value)}x"


def interval(ratio: Ratio | None) -> str:
    if ratio is None:
        return ""
    if ratio.low == ratio.high:
        return times(ratio.value)
    return f"{times(ratio.value)} [{number(ratio.low)}, {number(ratio.high)}]"


def plus_minus(ratio: Ratio) -> str:
    spread = max(ratio.high / ratio.value - 1, 1 - ratio.low / ratio.value)
    return times(ratio.value) + (f" ±{spread:.0%}" if spread else "")


def share(value: float | None) -> str:
    return "" if value is None else f"{value:.0%}"


def listing(names: Sequence[str], most: int = 6) -> str:
    names = [*names[:most], f"{len(names) - most} more"] if len(names) > most + 1 else list(names)
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def cell_key(row: Mapping[str, Any]) -> tuple[Any, ...]:
    named = row["loss"], row["device"], row["dtype"], tuple(row["shape"])
    return row.get("machine"), *named, json.dumps(row["settings"], sort_keys=True)


def cell_label(row: Mapping[str, Any]) -> str:
    layout = row["settings"].get("layout")
    return " ".join(filter(None, (shape_text(row["shape"]), row["dtype"], layout, row["device"])))


def finding_lines(finding: Mapping[str, Any]) -> list[str]:
    """A heading with the cause, then the cure and the evidence."""
    name = f"[{finding['name']}] " if finding["name"] else ""
    state = "allowed" if finding["allowed"] else f"on {finding['severity']} input"
    return [
        f"{name}{finding['cause']} ({state})",
        *([f"Cure: {finding['cure']}."] if finding["cure"] else []),
        f"Cases: {listing(finding['cases'], 4)}, in {listing(finding['dtypes'])}.",
        f"First: {finding['first']}.",
        f"Smallest: {finding['smallest']}: {finding['smallest_result']}.",
    ]
