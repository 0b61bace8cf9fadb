"""Runs a sweep on a Dask cluster: one that exists, or one that is started here."""

import logging
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from harness import losses, machine
from harness.agreement.checking import Checked, check_row
from harness.cells import Cell
from harness.errors import UsageError
from harness.stage import Stage
from harness.subjects.source import Source, split_location
from harness.sweeping import code, worker
from harness.sweeping.local import Sweeper
from harness.timing.measuring import Contest, Measured

try:
    import dask.config
    import distributed
except ImportError:
    raise UsageError("--scheduler and --workers need Dask: install lossbench[cluster]") from None

_CONNECT_SECONDS = 15
_KILLED = "its worker died twice while it ran"
_LOOPBACK = "127.0.0.1"


class ClusterSweeper(Sweeper):
    def __init__(self, stage: Stage, loss: Any, sources: Sequence[Source]) -> None:
        super().__init__(stage)
        self._stack, self._run = ExitStack(), uuid.uuid4().hex
        self._locations = [stage.request.reference, *(source.location for source in sources)]
        try:
            address = stage.request.scheduler or self._start_cluster()
            self._client = self._stack.enter_context(
                distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            )
        except (OSError, ValueError) as error:
            self._stack.close()
            raise UsageError(f"cannot reach the Dask scheduler: {error}") from error
        self._bare_parcel = self._parcel(None)

    def check(self, source: Source, loss: Any, device: str) -> Checked:
        task = self._submit(
            worker.check, self._bare_parcel, _portable(source), _portable(loss), device
        )
        try:
            return task.result()
        except distributed.KilledWorker:
            keys = source.name, losses.named(loss).name, device, None, "loading"
            return Checked([check_row(*keys, "error", severity="ordinary", detail=_KILLED)])

    def measure(
        self, cells: Mapping[int, Cell], contests: Mapping[str, Contest]
    ) -> Iterator[tuple[int, Measured]]:
        parcel = self._parcel(next(iter(cells.values())).data if cells else None)
        waiting = iter(cells.items())
        running: dict[Any, int] = {}
        finishing = distributed.as_completed(loop=self._client.loop)

        def top_up() -> None:
            """A few tasks for each worker at a time, so that memory stays flat."""
            room = 4 * max(len(self._client.nthreads()), 1) - len(running)
            for index, cell in islice(waiting, max(room, 0)):
                contest = contests[cell.device]
                contest = replace(contest, sources=list(map(_portable, contest.sources)))
                bare = replace(cell, loss=_portable(cell.loss), data=None)
                task = self._submit(worker.measure, parcel, bare, contest)
                running[task] = index
                finishing.add(task)

        top_up()
        for task in finishing:
            index = running.pop(task)
            try:
                yield index, task.result()
            except distributed.KilledWorker:
                yield index, _killed(cells[index], contests[cells[index].device])
            top_up()

    def close(self) -> None:
        with suppress(OSError, RuntimeError):
            self._client.run(worker.finish, self._run, on_error="ignore")
        self._stack.close()

    def _submit(self, job: Any, *arguments: Any) -> Any:
        return self._client.submit(job, *arguments, pure=False)

    def _parcel(self, data: tuple[np.ndarray, np.ndarray] | None) -> Any:
        """As a task, not as scattered data, so that it outlives any worker."""
        files, here = code.users_files(self._locations), Path.cwd().resolve()
        root = Path(os.path.commonpath([here, *(file.parent for file in files)]))
        request = self.stage.request
        threads = request.threads
        if request.workers and not threads:
            threads = max(1, machine.usable_cores() // request.workers)
        memory_gib = request.memory_gib or (
            request.workers and request.memory_bytes / 2**30 / request.workers
        )
        request = replace(
            request,
            implementations=(),
            reference=None,
            scheduler=None,
            devices=self.stage.devices,
            threads=threads,
            memory_gib=memory_gib or None,
        )
        contents = {str(file.relative_to(root)): file.read_bytes() for file in files}
        parcel = worker.Parcel(self._run, request, contents, str(here.relative_to(root)), data)
        return self._submit(lambda: parcel)

    def _start_cluster(self) -> str:
        count, uses_gpu = self.stage.request.workers or 1, "cuda" in self.stage.devices
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpu_count = self.stage.gpu["count"] if self.stage.gpu else 0
        gpus = visible.split(",") if visible else list(map(str, range(gpu_count)))
        if count > (most := len(gpus) if uses_gpu else machine.usable_cores()):
            kind = "GPUs" if uses_gpu else "cores"
            raise UsageError(f"--workers {count} is more than the {most} {kind} here")

        # A cell may lose one worker. The second loss is blamed on the cell.
        settings = {
            "distributed.scheduler.allowed-failures": 1,
            "distributed.scheduler.http.routes": [],
        }
        self._stack.enter_context(dask.config.set(settings))
        scratch = self._stack.enter_context(tempfile.TemporaryDirectory())
        cluster = self._stack.enter_context(
            distributed.LocalCluster(
                n_workers=0,
                host=_LOOPBACK,
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
                silence_logs=logging.CRITICAL,
                local_directory=scratch,
            )
        )
        shares = machine.core_shares(cores, count)
        for index in range(count):
            variables = {"CUDA_VISIBLE_DEVICES": gpus[index]} if uses_gpu else {}
            self._start_worker(cluster.scheduler_address, scratch, shares[index], variables)
        return cluster.scheduler_address

    def _start_worker(
        self, address: str, scratch: str, cores: Sequence[int], variables: Mapping[str, str]
    ) -> None:
        """Under Dask's nanny, which starts it again if it dies."""
        options = {
            "host": _LOOPBACK,
            "dashboard-address": f"{_LOOPBACK}:0",
            "nthreads": 1,
            "memory-limit": 0,
            "local-directory": scratch,
            "death-timeout": _CONNECT_SECONDS,
        }
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-dashboard"]
        paths = {"PYTHONPATH": str(Path(__file__).parents[2])}
        process = subprocess.Popen(
            [*command, *(f"--{name}={value}" for name, value in options.items())],
            env={**os.environ, **variables, **paths},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        if cores:
            os.sched_setaffinity(process.pid, cores)
        self._stack.callback(_end, process)


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, 9)
    process.wait()


def _portable(held: Any) -> Any:
    """A source or a reference, with an absolute path turned into one that holds on a worker."""
    location = getattr(held, "location", None)
    if not isinstance(location, str) or not split_location(location)[0].endswith(".py"):
        return held
    where, name = split_location(location)
    relative = os.path.relpath(Path(where).resolve(), Path.cwd().resolve())
    return replace(held, location=":".join(filter(None, (relative, name))))


def _killed(cell: Cell, contest: Contest) -> Measured:
    keys = cell.keys()
    details = {
        "severity": "ordinary",
        "detail": _KILLED,
        "shape": keys["shape"],
        "settings": keys["settings"],
    }
    where = keys["loss"], cell.device, cell.dtype, cell.name
    return Measured([check_row(s.name, *where, "error", **details) for s in contest.sources], [])
