"""Times two revisions against each other, in pair after pair of fresh processes.

One pair gives one sample, since more rounds in the same two processes would only repeat their
bias. Verdicts are drawn at a few fixed sample sizes, and the risk of a wrong one is split over
those looks and over all cells.
"""

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from harness.agreement.checking import Row
from harness.cells import Cell
from harness.errors import UsageError
from harness.losses.base import Convention
from harness.runner import jobs
from harness.runner.client import Runner, RunnerFailed
from harness.stage import Progress, Stage
from harness.subjects.source import Source
from harness.timing.measuring import WrongResult, calls_per_block, time_limit
from harness.timing.statistics import Ratio, mean_ratio, paired_ratio
from harness.timing.timed_call import PASSES

SIDES = BASE, HEAD = ("base", "head")
RISK = 0.05
LOOKS = (5, 7, 10, 14, 20, 30, 50)
"""The last look is at whatever size the budget allows."""

_ROUNDS = 7
_BLOCK_SHARE = 0.5  # short blocks put the two sides closer together in time
_MEMORY_SLACK_BYTES = 8192  # the interpreter's own allocations
_MEMORY_SAMPLES = 3


@dataclass
class Comparison:
    """One pass of one implementation in one cell."""

    log_ratios: list[float] = field(default_factory=list)
    seconds: dict[str, list[float]] = field(default_factory=lambda: {side: [] for side in SIDES})
    peak_bytes: dict[str, int] = field(default_factory=dict)
    calls: int = 0
    ratio: Ratio | None = None
    verdict: str = "unclear"

    def grew(self, threshold: float) -> bool:
        base, head = (self.peak_bytes.get(side, 0) for side in SIDES)
        return head > base * (1 + threshold) + _MEMORY_SLACK_BYTES


@dataclass
class Pairing:
    """One implementation in one cell, at both revisions."""

    sources: Mapping[str, Source]
    conventions: Mapping[str, Convention]
    cell: Cell
    passes: dict[str, Comparison] = field(default_factory=lambda: {p: Comparison() for p in PASSES})
    checks: dict[str, Row] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.sources[HEAD].name

    @property
    def is_comparable(self) -> bool:
        return not self.failures and all(row["status"] == "pass" for row in self.checks.values())

    def open_passes(self) -> list[str]:
        unclear = [name for name, state in self.passes.items() if state.verdict == "unclear"]
        return unclear if self.is_comparable else []


def verdict_for(ratio: Ratio, threshold: float) -> str:
    """`ratio` is the base's time over the head's."""
    slower, faster = 1 / (1 + threshold), 1 + threshold
    if ratio.high < slower:
        return "slower"
    if ratio.low > faster:
        return "faster"
    return "same" if slower <= ratio.low and ratio.high <= faster else "unclear"


def look(comparisons: Sequence[Comparison], threshold: float, is_last: bool) -> None:
    risk = RISK / (max(len(comparisons), 1) * len(LOOKS))
    for comparison in comparisons:
        count = len(comparison.log_ratios)
        if comparison.verdict == "unclear" and (count in LOOKS or (is_last and count > 1)):
            comparison.ratio = mean_ratio(comparison.log_ratios, risk)
            comparison.verdict = verdict_for(comparison.ratio, threshold)


class Experiment:
    def __init__(
        self, stage: Stage, new_runner: Callable[[str], Runner], pairings: Sequence[Pairing]
    ) -> None:
        self._stage, self._new_runner, self._pairings = stage, new_runner, pairings
        self._rng = random.Random(stage.request.seed)
        self._runners: dict[str, Runner] = {}
        self._acting = HEAD

    def run(self, threshold: float, budget: float, progress: Progress) -> None:
        comparisons = [c for pairing in self._pairings for c in pairing.passes.values()]
        deadline = time.monotonic() + budget
        try:
            for sample in range(1, LOOKS[-1] + 1):
                pending = [pairing for pairing in self._pairings if pairing.open_passes()]
                if not pending:
                    break
                decided = sum(comparison.verdict != "unclear" for comparison in comparisons)
                progress(f"timing in pair {sample} of processes", decided, len(comparisons))
                started = time.monotonic()
                self._sample(pending)
                look(comparisons, threshold, is_last=False)
                if sample > 1 and 2 * time.monotonic() - started > deadline:
                    break
        finally:
            look(comparisons, threshold, is_last=True)

    def _sample(self, pending: list[Pairing]) -> None:
        # One implementation at a time, so that none shapes the heap for another.
        for name in dict.fromkeys(pairing.name for pairing in pending):
            waiting = [pairing for pairing in pending if pairing.name == name]
            self._rng.shuffle(waiting)
            while waiting:
                with self._fresh_pair():
                    try:
                        while waiting:
                            pairing = waiting.pop()
                            self._time(pairing)
                    except (RunnerFailed, WrongResult, UsageError) as failure:
                        pairing.failures[self._acting] = str(failure)

    @contextmanager
    def _fresh_pair(self) -> Iterator[None]:
        with ExitStack() as stack:
            sides = self._rng.sample(SIDES, 2)
            self._runners = {side: stack.enter_context(self._new_runner(side)) for side in sides}
            yield

    def _on_both(
        self, pairing: Pairing, job: Any, arguments: Callable[[str], Any]
    ) -> dict[str, Any]:
        """For work that is not timed, which the two sides can do at once."""
        answers = {}
        with ExitStack() as stack:
            for side, runner in self._runners.items():
                stack.enter_context(runner.resumed())
                runner.send(job, *arguments(side))
            for side, runner in self._runners.items():
                self._acting = side
                answers[side] = runner.receive(self._limit(pairing))
        return answers

    def _limit(self, pairing: Pairing) -> float:
        return time_limit(pairing.sources[HEAD], self._stage.request.timeout, pairing.cell.elements)

    def _block(self, pairing: Pairing, side: str, pass_: str, calls: int) -> float:
        self._acting, runner = side, self._runners[side]
        with runner.resumed():
            block = runner.call(
                jobs.time_block, pairing.name, pass_, calls, seconds=self._limit(pairing)
            )
        if block.wrong:
            raise WrongResult(block.wrong)
        return block.wall

    def _time(self, pairing: Pairing) -> None:
        cell, stage = pairing.cell, self._stage
        cache_bytes = stage.cache_bytes[cell.device]
        # One thread each while both are running: two pools would spin against each other.
        self._on_both(pairing, jobs.open_cell, lambda _: (cell, 1, cache_bytes))
        pairing.checks = self._on_both(
            pairing,
            jobs.enter_cell,
            lambda side: (pairing.sources[side], pairing.conventions[side]),
        )
        self._on_both(pairing, jobs.use_threads, lambda _: (stage.nursery.threads,))
        for pass_ in pairing.open_passes():
            comparison = pairing.passes[pass_]
            walls: dict[str, list[float]] = {side: [] for side in SIDES}
            for _ in range(_ROUNDS + (not comparison.calls)):
                for side in self._rng.sample(SIDES, 2):
                    walls[side].append(self._block(pairing, side, pass_, comparison.calls or 1))
                slowest = max(min(times) for times in walls.values())
                comparison.calls = calls_per_block(slowest / _BLOCK_SHARE)
            comparison.log_ratios.append(math.log(paired_ratio(walls[BASE], walls[HEAD]).value))
            for side in SIDES:
                comparison.seconds[side] += walls[side]

        # Memory varies little, so it is measured again only to confirm that it grew.
        states = pairing.passes.values()
        is_early = max(len(state.log_ratios) for state in states) <= _MEMORY_SAMPLES
        is_settled = all(state.peak_bytes and not state.grew(0) for state in states)
        if pairing.is_comparable and is_early and not is_settled:
            measured = self._on_both(pairing, jobs.peak_bytes, lambda _: ([pairing.name],))
            for side, peaks in measured.items():
                for (_, pass_), peak in peaks.items():
                    least = pairing.passes[pass_].peak_bytes
                    least[side] = min(peak, least.get(side, peak))
