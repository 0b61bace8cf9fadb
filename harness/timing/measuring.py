"""Measures one cell: each implementation is checked on its input, then timed in turn."""

import random
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from harness.agreement.checking import Row, check_row
from harness.cells import Cell
from harness.losses.base import Convention
from harness.runner import jobs
from harness.runner.client import Nursery, Runner, RunnerFailed
from harness.subjects.source import Source
from harness.timing.statistics import LEAST_PAIRS, paired_ratio
from harness.timing.timed_call import PASSES, Block

BLOCK_SECONDS = 0.004
_MOST_CALLS = 2000
_MOST_ROUNDS = 400


@dataclass(frozen=True)
class Contest:
    """What all cells of a run share."""

    sources: Sequence[Source]
    baseline: str
    seconds: float
    """To spend on each pass of a cell, once the least number of rounds is done."""
    timeout: float | None
    conventions: Mapping[str, Convention] = field(default_factory=dict)
    is_against_peers: bool = False


class Measured(NamedTuple):
    checks: list[Row]
    timings: list[Row]


class WrongResult(Exception):
    """A timed call's result was not the checked one."""


def time_limit(source: Source | None, timeout: float | None, elements: int = 0) -> float:
    """Seconds for one step. Registered code may have kernels to compile."""
    if timeout is not None:
        return timeout
    if source is not None and not source.registration:
        return 30 + elements * 1e-6
    return (600 if source and source.is_("compiles_per_shape") else 120) + elements * 1e-6


def calls_per_block(seconds_per_call: float) -> int:
    return max(1, min(_MOST_CALLS, round(BLOCK_SECONDS / seconds_per_call)))


class Bench:
    """One runner for all implementations, because two processes would bias their ratio.

    It lasts from cell to cell, and is replaced when an implementation takes it down.
    """

    def __init__(self, nursery: Nursery, cache_bytes: Mapping[str, int]) -> None:
        self._nursery, self._cache_bytes = nursery, cache_bytes
        self._runner: Runner | None = None
        self._acting: Source | None = None

    def measure(self, cell: Cell, contest: Contest) -> Measured:
        lost: dict[str, Row] = {}
        while True:
            sources = [source for source in contest.sources if source.name not in lost]
            try:
                checks, timings = self._attempt(cell, contest, sources)
                break
            except (RunnerFailed, WrongResult) as failure:
                status = "fail" if isinstance(failure, WrongResult) else "error"
                for source in [self._acting] if self._acting else sources:
                    keys = source.name, cell.keys()["loss"], cell.device, cell.dtype, cell.name
                    lost[source.name] = check_row(
                        *keys, status, severity="ordinary", detail=str(failure)
                    )
        where = {key: cell.keys()[key] for key in ("shape", "settings")}
        return Measured([{**row, **where} for row in (*checks, *lost.values())], timings)

    def _attempt(self, cell: Cell, contest: Contest, sources: list[Source]) -> Measured:
        if not sources:
            return Measured([], [])
        if self._runner is None or not self._runner.is_alive:
            self._runner = Runner(self._nursery)
        runner = self._runner

        def call(source: Source | None, job: Any, *arguments: Any) -> Any:
            self._acting = source
            timeout = contest.timeout if source else None
            return runner.call(job, *arguments, seconds=time_limit(source, timeout, cell.elements))

        call(None, jobs.open_cell, cell, self._nursery.threads, self._cache_bytes[cell.device])
        checks = [
            call(source, jobs.enter_cell, source, contest.conventions.get(source.name, ()))
            for source in sources
        ]
        right = {
            s.name: s for s, row in zip(sources, checks, strict=True) if row["status"] == "pass"
        }
        if not right:
            return Measured(checks, [])

        def block(name: str, pass_: str, calls: int) -> Block:
            timed = call(right.get(name), jobs.time_block, name, pass_, calls)
            if timed.wrong:
                raise WrongResult(timed.wrong)
            return timed

        call(None, jobs.enter_floor)
        names = [*right, jobs.FLOOR]
        shuffler = random.Random(cell.seed)
        samples = {}
        for pass_ in PASSES:
            calls = {name: calls_per_block(block(name, pass_, 1).wall) for name in names}
            blocks: dict[str, list[Block]] = {name: [] for name in names}
            deadline = time.monotonic() + contest.seconds
            for done in range(_MOST_ROUNDS):
                if done >= LEAST_PAIRS and time.monotonic() > deadline:
                    break
                for name in shuffler.sample(names, len(names)):
                    blocks[name].append(block(name, pass_, calls[name]))
                    calls[name] = calls_per_block(min(timed.wall for timed in blocks[name]))
            samples[pass_] = blocks
        peaks = call(None, jobs.peak_bytes, list(right))
        timings = [
            row | {"peak_bytes": peaks[row["implementation"], pass_]}
            for pass_ in PASSES
            for row in _timing_rows(cell, contest, right, pass_, samples[pass_])
        ]
        return Measured(checks, timings)


def _timing_rows(
    cell: Cell,
    contest: Contest,
    right: Mapping[str, Source],
    pass_: str,
    blocks: Mapping[str, list[Block]],
) -> list[Row]:
    walls = {name: [block.wall for block in timed] for name, timed in blocks.items()}
    medians = {name: statistics.median(times) for name, times in walls.items()}
    devices = {
        name: statistics.median(block.device or 0 for block in timed) or None
        for name, timed in blocks.items()
    }
    baseline = contest.baseline if contest.baseline in right else next(iter(right))
    rivals = [name for name, source in right.items() if source.is_("peer") or source.is_("rival")]
    best_peer = (
        min(rivals, key=medians.__getitem__) if rivals and contest.is_against_peers else None
    )

    rows = []
    for name in right:
        ratio = paired_ratio(walls[baseline], walls[name])
        row = {
            "implementation": name,
            **cell.keys(),
            "pass": pass_,
            "median_s": medians[name],
            "baseline": baseline,
            "ratio": ratio.value,
            "ratio_ci": [ratio.low, ratio.high],
            "rounds": len(walls[name]),
            "floor_fraction": medians[jobs.FLOOR] / medians[name],
        }
        if (device := devices[name]) and (floor := devices[jobs.FLOOR]):
            row |= {"device_s": device, "device_floor_fraction": floor / device}
        if best_peer:
            lead = paired_ratio(walls[best_peer], walls[name])
            row |= {
                "best_peer": best_peer,
                "peer_ratio": lead.value,
                "peer_ratio_ci": [lead.low, lead.high],
            }
        rows.append(row)
    return rows
