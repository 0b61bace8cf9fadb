"""What a result amounts to: who is right, who is fastest, and the exit status."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harness.precision import ELEMENT_BYTES
from harness.report.formatting import cell_key, cell_label, listing, times
from harness.timing.statistics import Ratio, geometric_mean
from harness.timing.timed_call import BOTH

Row = Mapping[str, Any]

RIGHT, EXTREME, WRONG, BROKEN, UNCHECKED = (
    "right",
    "breaks on extreme input",
    "wrong",
    "does not run",
    "not checked",
)
_NOISY_WIDTH = 1.3


def ratio_of(row: Row, key: str = "ratio") -> Ratio:
    return Ratio(row[key], *row[f"{key}_ci"])


@dataclass
class Standing:
    """One implementation's checks and timings."""

    name: str
    entry: Row
    checks: list[Row]
    timings: list[Row]
    findings: list[Row]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(row["status"] for row in self.checks)

    @cached_property
    def failures(self) -> list[Row]:
        return [row for row in self.checks if row["status"] in ("fail", "error")]

    @property
    def agreement(self) -> str:
        if not self.failures:
            return RIGHT if self.counts["pass"] else UNCHECKED
        if all(row.get("severity") == "extreme" for row in self.failures):
            return EXTREME
        return BROKEN if all(row["dtype"] is None for row in self.failures) else WRONG

    @property
    def agreement_text(self) -> str:
        if self.agreement != RIGHT:
            return self.agreement
        text = "right, by another convention" if self.entry.get("convention") else RIGHT
        return text + (", as allowed" if any(f["allowed"] for f in self.findings) else "")

    @property
    def remarks(self) -> list[str]:
        """What the findings do not cover: code that did not run, and failures in timed cells."""
        rows = [row for row in self.failures if row["dtype"] is None or "shape" in row]
        rows = rows or ([] if self.findings else self.failures)
        remarks = [
            f"{cell_label(row) if 'shape' in row else row['case']}: "
            + " ".join(filter(None, (row.get("detail"), row.get("diagnosis"))))
            for row in rows
        ]
        if self.agreement == UNCHECKED:
            remarks += [row.get("detail") or "" for row in self.checks]
        return list(dict.fromkeys(remarks))

    @property
    def not_offered(self) -> list[str]:
        reasons = [row.get("detail") or "" for row in self.checks if row["status"] == "unsupported"]
        return list(dict.fromkeys(reason.partition(":")[0] for reason in reasons))

    def rows(self, pass_: str = BOTH) -> list[Row]:
        return [row for row in self.timings if row["pass"] == pass_]

    def speed_up(self, pass_: str = BOTH, key: str = "ratio") -> Ratio | None:
        ratios = [ratio_of(row, key) for row in self.rows(pass_) if key in row]
        return geometric_mean(ratios) if ratios else None

    def floor_share(self, pass_: str = BOTH) -> float | None:
        shares = [
            row.get("device_floor_fraction", row["floor_fraction"]) for row in self.rows(pass_)
        ]
        return statistics.geometric_mean(shares) if shares else None

    @property
    def memory_share(self) -> float | None:
        """Extra memory over the logits' size, in the largest cell."""
        row = max(self.rows(), key=logits_bytes, default=None)
        return row["peak_bytes"] / logits_bytes(row) if row else None


def logits_bytes(row: Row) -> int:
    return math.prod(row["shape"]) * ELEMENT_BYTES[row["dtype"]]


@dataclass
class CellResult:
    label: str
    timings: dict[tuple[str, str], Row]
    """By implementation and pass."""
    left_out: dict[str, str]
    """Why an implementation has no time here."""

    def rank(self, name: str) -> str:
        """Its place. Implementations whose intervals overlap share one."""
        groups = tiers(
            {n: ratio_of(row) for (n, pass_), row in self.timings.items() if pass_ == BOTH}
        )
        place = next(index for index, group in enumerate(groups) if name in group)
        return f"{'=' * (len(groups[place]) > 1)}{1 + sum(map(len, groups[:place]))}"


def tiers(ratios: Mapping[str, Ratio]) -> list[list[str]]:
    """Names from fastest to slowest, split only where no interval spans the gap."""
    order = sorted(ratios, key=lambda name: -ratios[name].value)
    groups: list[list[str]] = []
    for index, name in enumerate(order):
        lowest = min((ratios[other].low for other in order[:index]), default=math.inf)
        if lowest > max(ratios[other].high for other in order[index:]):
            groups.append([])
        groups[-1].append(name)
    return groups


class Summary:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self.document = document
        entries = {entry["name"]: entry for entry in document["implementations"]}
        tables = ("checks", "timings", "findings")
        names = [*entries, *(row["implementation"] for key in tables for row in document[key])]
        self.standings = [
            Standing(
                name,
                entries.get(name, {}),
                *(
                    [row for row in document[key] if row["implementation"] == name]
                    for key in tables
                ),
            )
            for name in dict.fromkeys(names)
        ]
        self.timed = [standing for standing in self.standings if standing.timings]
        self.baselines = list(dict.fromkeys(r.get("baseline", "") for r in document["timings"]))

    @cached_property
    def cells(self) -> list[CellResult]:
        cells: dict[Any, CellResult] = {}
        for row in (*self.document["checks"], *self.document["timings"]):
            if "shape" in row:
                cell = cells.setdefault(cell_key(row), CellResult(cell_label(row), {}, {}))
                if "pass" in row:
                    cell.timings[row["implementation"], row["pass"]] = row
                elif row["status"] != "pass":
                    cell.left_out[row["implementation"]] = row["status"].replace("fail", WRONG)
        return list(cells.values())

    @property
    def exit_status(self) -> int:
        own = [standing for standing in self.standings if not standing.entry.get("peer")]
        if any(standing.failures for standing in own):
            return 1
        unchecked = [standing for standing in self.standings if standing.agreement == UNCHECKED]
        is_untimed = self.document.get("command") == "compare" and not self.timed
        if len(unchecked) == len(self.standings) or is_untimed:
            return 2
        return 2 if any(standing.entry.get("named") for standing in unchecked) else 0

    @property
    def verdict(self) -> str:
        sentences = [self._speed_sentence(), self._agreement_sentence(), self._noise_sentence()]
        if self.document.get("interrupted"):
            sentences.insert(0, "Interrupted: this covers only what had finished.")
        return " ".join(filter(None, sentences))

    def _agreement_sentence(self) -> str:
        clauses = []
        for agreement, one, many in (
            (WRONG, "is wrong", "are wrong"),
            (EXTREME, "breaks on extreme input", "break on extreme input"),
            (BROKEN, "does not run", "do not run"),
            (RIGHT, "is right", "are right"),
            (UNCHECKED, "could not be checked", "could not be checked"),
        ):
            names = [
                standing.name
                for standing in self.standings
                if standing.agreement == agreement
                and not (agreement == UNCHECKED and standing.entry.get("peer"))
            ]
            if names:
                clauses.append(f"{listing(names)} {one if len(names) == 1 else many}")
        return "; ".join(clauses) + "." if clauses else "Nothing was checked."

    def _speed_sentence(self) -> str:
        machines = {row.get("machine") for row in self.document["timings"]}
        if len(machines) > 1:
            return f"The cells ran on {len(machines)} kinds of machine, which are reported apart."
        devices = list(dict.fromkeys(row["device"] for row in self.document["timings"]))
        return " ".join(filter(None, map(self._fastest_on, devices)))

    def _fastest_on(self, device: str) -> str:
        rows = {
            standing.name: {
                cell_key(row): row for row in standing.rows() if row["device"] == device
            }
            for standing in self.timed
            if standing.agreement == RIGHT
        }
        # Means over different cells do not compare, so take those timed in the most.
        widest = max((cells.keys() for cells in rows.values()), key=len, default=None)
        if not widest:
            return ""
        ratios = {
            name: geometric_mean([ratio_of(cells[key]) for key in widest])
            for name, cells in rows.items()
            if cells.keys() >= widest
        }
        leaders = tiers(ratios)[0]
        where = f"on {'the CPU' if device == 'cpu' else 'the GPU'}"
        own = list(rows[leaders[0]].values())
        baselines = {row.get("baseline") or "the baseline" for row in own}
        gains = [f"{times(ratios[leaders[0]].value)} {name}" for name in baselines - {leaders[0]}]
        gains = gains if len(baselines) == 1 else []
        if all("peer_ratio" in row for row in own):
            lead = geometric_mean([ratio_of(row, "peer_ratio") for row in own])
            gains.append(f"{times(lead.value)} the best peer")
        scope = f"{len(own)} cells, geometric mean" if len(own) > 1 else "one cell"
        by = f": {listing(gains)} (forward+backward, {scope})" if gains else ""
        if len(leaders) > 1:
            return f"{listing(leaders)} are the fastest {where}, too close to rank{by}."
        if len(ratios) == 1 and not gains:
            return ""
        return f"{leaders[0]} is the fastest right one {where}{by}."

    def _noise_sentence(self) -> str:
        widths = _widths(self.document["timings"])
        if widths and statistics.median(widths) > _NOISY_WIDTH:
            return "The machine was noisy, so the intervals are wide: try a larger --seconds."
        return ""


def _widths(timings: Sequence[Row]) -> list[float]:
    return [high / low for low, high in (row["ratio_ci"] for row in timings) if high > low]
