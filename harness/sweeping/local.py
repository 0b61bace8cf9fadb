"""Runs a sweep on this machine, one cell after another."""

from collections.abc import Iterator, Mapping
from typing import Any

from harness.agreement.checking import Checked
from harness.cells import Cell
from harness.stage import Stage
from harness.subjects.source import Source
from harness.timing.measuring import Bench, Contest, Measured


class Sweeper:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    def check(self, source: Source, loss: Any, device: str) -> Checked:
        return self.stage.check(source, loss, device)

    def measure(
        self, cells: Mapping[int, Cell], contests: Mapping[str, Contest]
    ) -> Iterator[tuple[int, Measured]]:
        """Each cell's number and result, as it finishes."""
        bench = Bench(self.stage.nursery, self.stage.cache_bytes)
        for index, cell in cells.items():
            yield index, bench.measure(cell, contests[cell.device])

    def close(self) -> None:
        """The stage ends this machine's runners."""
