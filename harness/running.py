"""`check` and `compare`: from a request to a result."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from harness import losses
from harness.agreement.checking import Checked
from harness.cells import Cell
from harness.request import Request, check_fits
from harness.results import Result
from harness.stage import Progress, Stage, record, silent, sources_for, staged
from harness.subjects.source import Source
from harness.timing.measuring import Bench, Contest

_GRID_SECONDS, _CELL_SECONDS, _FEW_CELLS = 0.3, 2.0, 10


def check(request: Request, progress: Progress = silent) -> Result:
    loss = request.loss or losses.DEFAULT
    sources = sources_for(request, loss)
    with staged(request) as stage:
        result = stage.new_result("check")
        cells = {
            device: request.cells(loss, device, ["float32"]) if request.names_cells else []
            for device in stage.devices
        }
        steps = list(product(sources, stage.devices))
        try:
            for done, (source, device) in enumerate(steps):
                progress(f"checking {source.name}", done, len(steps))
                record(result, request, source, stage.check(source, loss, device, cells[device]))
        except KeyboardInterrupt:
            result.document["interrupted"] = True
    return result


def compare(request: Request, progress: Progress = silent) -> Result:
    loss = request.loss or losses.DEFAULT
    sources = sources_for(request, loss)
    # A wrong request is refused before any process starts.
    planned = {device: request.cells(loss, device) for device in request.devices or ["cpu"]}
    with staged(request) as stage:
        result = stage.new_result("compare")
        cells = [c for d in stage.devices for c in planned.get(d) or request.cells(loss, d)]
        for cell in cells:
            check_fits(cell, len(sources), stage.free_bytes)
        try:
            _compare(stage, loss, sources, cells, result, progress)
        except KeyboardInterrupt:
            result.document["interrupted"] = True
    return result


def _compare(
    stage: Stage,
    loss: Any,
    sources: Sequence[Source],
    cells: Sequence[Cell],
    result: Result,
    progress: Progress,
) -> None:
    request, steps = stage.request, list(product(sources, stage.devices))
    total = len(steps) + len(cells)
    checked: dict[tuple[str, str], Checked] = {}
    for done, (source, device) in enumerate(steps):
        progress(f"checking {source.name}", done, total)
        checked[source.name, device] = stage.check(source, loss, device)
        record(result, request, source, checked[source.name, device])

    rivals = [source for source in sources if source.is_("rival")]
    contests = {
        device: Contest(
            [
                source
                for source in sources
                if _can_run(source, device, checked[source.name, device])
            ],
            request.baseline or (rivals if request.peers and rivals else sources)[0].name,
            request.seconds or (_CELL_SECONDS if len(cells) < _FEW_CELLS else _GRID_SECONDS),
            request.timeout,
            {source.name: checked[source.name, device].convention for source in sources},
            request.peers,
        )
        for device in stage.devices
    }
    bench = Bench(stage.nursery, stage.cache_bytes)
    for done, cell in enumerate(cells, len(steps)):
        progress(f"timing {cell.name.partition('-')[2]} {cell.dtype} on {cell.device}", done, total)
        measured = bench.measure(cell, contests[cell.device])
        result.document["checks"] += measured.checks
        result.document["timings"] += measured.timings


def _can_run(source: Source, device: str, checked: Checked) -> bool:
    """Not if it did not load, or took its runner down: it would do so again in every cell."""
    if source.is_("compiles_per_shape"):
        return source.obstacle(device) is None
    return checked.rows[0]["dtype"] is not None
