"""The tables that the terminal and the HTML report share, as rows of text."""

from collections import Counter
from typing import NamedTuple

from harness.report import formatting
from harness.report.summary import CellResult, Standing, Summary, ratio_of
from harness.timing.statistics import Ratio
from harness.timing.timed_call import BOTH, FORWARD


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """The columns before the numbers."""


def standings(summary: Summary) -> Table:
    shown = [
        s for s in summary.standings if s.counts["pass"] or s.failures or not s.entry.get("peer")
    ]
    if not summary.timed:
        header = ["implementation", "agreement", "pass", "fail", "error", "unsupported"]
        rows = [
            [s.name, s.agreement_text, *(str(s.counts[key]) for key in header[2:])] for s in shown
        ]
        return Table("Agreement", header, rows, 2)
    return Table(
        f"Speed-up over {formatting.listing(summary.baselines)} (geometric mean, 95% interval)",
        ["implementation", "agreement", BOTH, FORWARD, "memory", "floor"],
        [
            [
                standing.name,
                standing.agreement_text,
                formatting.interval(standing.speed_up()),
                formatting.plus_minus(ratio) if (ratio := standing.speed_up(FORWARD)) else "",
                "" if standing.memory_share is None else formatting.times(standing.memory_share),
                formatting.share(standing.floor_share()),
            ]
            for standing in sorted(shown, key=lambda s: -(s.speed_up() or Ratio(0, 0, 0)).value)
        ],
        2,
    )


def cell_details(summary: Summary) -> Table:
    has_device_time = any("device_s" in row for row in summary.document["timings"])
    rows = []
    for cell in summary.cells:
        timed = [row for (_, pass_), row in cell.timings.items() if pass_ == BOTH]
        for row in sorted(timed, key=lambda row: -row["ratio"]):
            name = row["implementation"]
            forward = cell.timings.get((name, FORWARD), {})
            rows.append(
                [
                    cell.label,
                    f"{cell.rank(name)} {name}",
                    formatting.seconds(row["median_s"]),
                    *([formatting.seconds(row.get("device_s"))] if has_device_time else []),
                    formatting.plus_minus(ratio_of(row)),
                    formatting.seconds(forward.get("median_s")),
                    formatting.size(row["peak_bytes"]),
                    formatting.share(row.get("device_floor_fraction", row["floor_fraction"])),
                ]
            )
        blanks = [""] * (4 + has_device_time)
        rows += [[cell.label, name, why, *blanks] for name, why in cell.left_out.items()]
    header = ["cell", "rank", "time", *(["device"] if has_device_time else []), "speed-up"]
    return Table(
        "Each cell, forward+backward (= marks overlapping intervals)",
        [*header, FORWARD, "memory", "floor"],
        rows,
        2,
    )


def cell_speed_ups(summary: Summary, shown: list[Standing]) -> Table:
    def text(name: str, cell: CellResult) -> str:
        row = cell.timings.get((name, BOTH))
        return formatting.plus_minus(ratio_of(row)) if row else cell.left_out.get(name, "")

    return Table(
        "Speed-up in each cell, forward+backward",
        ["cell", *(standing.name for standing in shown)],
        [
            [cell.label, *(text(standing.name, cell) for standing in shown)]
            for cell in summary.cells
        ],
    )


def against_peers(summary: Summary) -> list[Table]:
    tables = []
    for standing in summary.timed:
        rows = [row for row in standing.rows() if "peer_ratio" in row]
        is_ahead = any(row["peer_ratio"] > 1 for row in rows)
        is_rival = standing.entry.get("peer") or standing.entry.get("rival")
        if not rows or is_rival or not (is_ahead or standing.entry.get("named")):
            continue
        forwards = {formatting.cell_key(row): row for row in standing.rows(FORWARD)}
        lines = [
            [
                formatting.cell_label(row),
                row["best_peer"],
                formatting.seconds(row["median_s"]),
                formatting.plus_minus(ratio_of(row, "peer_ratio")),
                formatting.plus_minus(ratio_of(forwards[formatting.cell_key(row)], "peer_ratio")),
                formatting.share(row.get("device_floor_fraction", row["floor_fraction"])),
            ]
            for row in rows
        ]
        means = [standing.speed_up(pass_, "peer_ratio") for pass_ in (BOTH, FORWARD)]
        texts = [formatting.plus_minus(mean) if mean else "" for mean in means]
        lines.append(["geometric mean", "", "", *texts, formatting.share(standing.floor_share())])
        header = ["cell", "best peer", "time", BOTH, FORWARD, "floor"]
        tables.append(Table(f"{standing.name} against each cell's best peer", header, lines, 2))
    return tables


def agreement_matrix(summary: Summary) -> Table:
    """One row for each case. The search's and the timed cells' cases are one row each."""
    worst_first = ("error", "fail", "pass", "unsupported")
    cases: dict[str, dict[str, Counter[str]]] = {}
    for row in summary.document["checks"]:
        family = row["case"].partition("-")[0]
        families = {"search": "(search)", "cell": "(cells)", "refuses": "(bad input)"}
        counts = cases.setdefault(families.get(family, row["case"]), {})
        counts.setdefault(row["implementation"], Counter())[row["status"]] += 1

    def text(counts: Counter[str] | None) -> str:
        status = next((status for status in worst_first if counts and counts[status]), "")
        is_partial = counts and status in worst_first[:2] and counts[status] < counts.total()
        return f"{status} {counts[status]}/{counts.total()}" if counts and is_partial else status

    names = [standing.name for standing in summary.standings]
    rows = [[case, *(text(found.get(name)) for name in names)] for case, found in cases.items()]
    rows.sort(key=lambda row: not any(cell.startswith(worst_first[:2]) for cell in row[1:]))
    return Table("Agreement by case, over all dtypes and devices", ["case", *names], rows)
