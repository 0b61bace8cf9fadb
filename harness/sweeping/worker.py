"""What runs on a Dask worker: the same stage and bench as on one machine."""

import fcntl
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from harness import machine
from harness.agreement.checking import Checked
from harness.cells import Cell
from harness.request import Request
from harness.stage import staged
from harness.subjects.source import Source
from harness.timing.measuring import Bench, Contest, Measured


@dataclass(frozen=True)
class Parcel:
    """All that a worker needs for one run."""

    run: str
    request: Request
    files: Mapping[str, bytes]
    """The user's code, by paths that are relative to one folder."""
    start: str
    """Where the command was typed, relative to that folder."""
    data: tuple[np.ndarray, np.ndarray] | None


class _Workplace:
    def __init__(self, parcel: Parcel) -> None:
        self.stack = ExitStack()
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        for name, content in parcel.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        (folder / parcel.start).mkdir(parents=True, exist_ok=True)
        self.stage = self.stack.enter_context(staged(parcel.request, folder / parcel.start))
        self.bench = Bench(self.stage.nursery, self.stage.cache_bytes)


_workplaces: dict[str, _Workplace] = {}


def check(parcel: Parcel, source: Source, loss: Any, device: str) -> Checked:
    with _workplace(parcel, device) as workplace:
        return workplace.stage.check(source, loss, device)


def measure(parcel: Parcel, cell: Cell, contest: Contest) -> Measured:
    with _workplace(parcel, cell.device) as workplace:
        measured = workplace.bench.measure(replace(cell, data=parcel.data), contest)
        stage = workplace.stage
    label = machine.label(machine.hardware(stage.gpu) | {"cores": stage.nursery.threads})
    return Measured(*([row | {"machine": label} for row in rows] for rows in measured))


def finish(run: str) -> None:
    if workplace := _workplaces.pop(run, None):
        workplace.stack.close()


@contextmanager
def _workplace(parcel: Parcel, device: str) -> Iterator[_Workplace]:
    """Holds the device, which other threads and other workers on this host may want too."""
    with ExitStack() as held:
        for name in _device_names(device):
            lock = Path(tempfile.gettempdir(), f"lossbench-{os.getuid()}-{name}.lock")
            fcntl.flock(held.enter_context(lock.open("a")), fcntl.LOCK_EX)
        if parcel.run not in _workplaces:
            _workplaces[parcel.run] = _Workplace(parcel)
        yield _workplaces[parcel.run]


def _device_names(device: str) -> list[str]:
    own = f"worker-{os.getpid()}"
    if device == "cuda":
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        return [own, f"gpu-{first.replace('/', '-')}"]
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    return [own, *(f"core-{core}" for core in sorted(cores))]
