"""`check` and `compare`: from a request to a result."""

from collections.abc import Sequence
from contextlib import closing
from itertools import product
from typing import Any

from harness.agreement.checking import Checked
from harness.cells import Cell
from harness.request import Request, check_fits
from harness.results import Result
from harness.stage import Progress, Stage, loss_by_request, record, silent, sources_for, staged
from harness.subjects.source import Source
from harness.sweeping import local
from harness.sweeping.journal import Journal
from harness.timing.measuring import Contest

_GRID_SECONDS, _CELL_SECONDS, _FEW_CELLS = 0.3, 2.0, 10


def check(request: Request, progress: Progress = silent) -> Result:
    loss, unregistered = loss_by_request(request)
    undecided = {source.name for source in unregistered}
    sources = sources_for(request, loss, unregistered[0].overrides if unregistered else None)
    with staged(request) as stage:
        result = stage.new_result("check")
        steps = list(product(sources, stage.devices))
        try:
            for done, (source, device) in enumerate(steps):
                progress(f"checking {source.name}", done, len(steps))
                own_loss = None if source.name in undecided else loss
                record(result, request, source, stage.check(source, own_loss, device, True))
        except KeyboardInterrupt:
            result.document["interrupted"] = True
    return result


def compare(request: Request, progress: Progress = silent) -> Result:
    loss, unregistered = loss_by_request(request)
    planned = {}
    if not unregistered:  # a wrong request is refused before any process starts
        planned = {device: request.cells(loss, device) for device in request.devices or ["cpu"]}
    with staged(request) as stage:
        loss = stage.loss()
        sources, result = sources_for(request, loss), stage.new_result("compare")
        cells = [c for d in stage.devices for c in planned.get(d) or request.cells(loss, d)]
        for cell in cells if not request.scheduler else ():
            check_fits(cell, len(sources), stage.free_bytes)
        with closing(Journal(request, sources, cells, result.document["environment"])) as journal:
            try:
                _compare(stage, loss, sources, cells, result, journal, progress)
            except KeyboardInterrupt:
                result.document["interrupted"] = True
            for _, measured in sorted(journal.cells.items()):
                result.document["checks"] += measured.checks
                result.document["timings"] += measured.timings
    return result


def _compare(
    stage: Stage,
    loss: Any,
    sources: Sequence[Source],
    cells: Sequence[Cell],
    result: Result,
    journal: Journal,
    progress: Progress,
) -> None:
    request, steps = stage.request, list(product(sources, stage.devices))
    total = len(steps) + len(cells)
    checked: dict[tuple[str, str], Checked] = {}
    with closing(_sweeper(stage, loss, sources)) as sweeper:
        for done, (source, device) in enumerate(steps):
            progress(f"checking {source.name}", done, total)
            checked[source.name, device] = sweeper.check(source, loss, device)
            record(result, request, source, checked[source.name, device])

        rivals = [source for source in sources if source.is_("rival")]
        contests = {
            device: Contest(
                [s for s in sources if _can_run(s, device, checked[s.name, device])],
                request.baseline or (rivals if request.peers and rivals else sources)[0].name,
                request.seconds or (_CELL_SECONDS if len(cells) < _FEW_CELLS else _GRID_SECONDS),
                request.timeout,
                {source.name: checked[source.name, device].convention for source in sources},
                request.peers,
            )
            for device in stage.devices
        }
        pending = {index: cell for index, cell in enumerate(cells) if index not in journal.cells}
        progress("timing", total - len(pending), total)
        for index, measured in sweeper.measure(pending, contests):
            journal.add(index, measured)
            cell = cells[index]
            step = f"timed {cell.name.partition('-')[2]} {cell.dtype} on {cell.device}"
            progress(step, len(steps) + len(journal.cells), total)


def _sweeper(stage: Stage, loss: Any, sources: Sequence[Source]) -> local.Sweeper:
    if stage.request.scheduler or stage.request.workers:
        from harness.sweeping.cluster import ClusterSweeper  # it needs Dask

        return ClusterSweeper(stage, loss, sources)
    return local.Sweeper(stage)


def _can_run(source: Source, device: str, checked: Checked) -> bool:
    """Not if it did not load, or took its runner down: it would do so again in every cell."""
    if source.is_("compiles_per_shape"):
        return source.obstacle(device) is None
    return checked.rows[0]["dtype"] is not None
