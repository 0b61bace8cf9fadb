"""Starts runners, sends them jobs, and holds them to a budget of time and memory."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self, TypeVar

import cloudpickle
import psutil

from harness.errors import UsageError
from harness.subjects.loading import is_users

Result = TypeVar("Result")

_POLL_SECONDS = 0.05
_START = "import sys; sys.path[:] = sys.argv[2:]; from harness.runner import server; "


class RunnerFailed(Exception):
    """A job raised, hung, crashed or ran out of memory. Its runner is gone."""


class Nursery:
    """Forks runners that all have the same thread count."""

    def __init__(self, threads: int, memory_bytes: int, folder: Path | None = None) -> None:
        self.threads, self.memory_bytes = threads, memory_bytes
        environment = dict(os.environ)
        # Importing Paddle leaves OMP_NUM_THREADS=1 behind, so an inherited value means nothing.
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        environment["KMP_BLOCKTIME"] = "1"  # Paddle's threads would spin for 200 ms after each op
        self._channel, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        paths = [*sys.path, str(Path(__file__).parents[2])]
        with theirs:
            start = _START + "server.serve_nursery(int(sys.argv[1]))"
            self._process = subprocess.Popen(
                [sys.executable, "-c", start, str(theirs.fileno()), *paths],
                pass_fds=[theirs.fileno()],
                env=environment,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                start_new_session=True,  # Ctrl-C is for the harness alone
            )
        self._requests = Connection(os.dup(self._channel.fileno()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        for resource in (self._requests, self._channel, self._errors):
            resource.close()

    def fork(self, connection: int, trace: int) -> int:
        try:
            self._requests.send(None)
            socket.send_fds(self._channel, [b"\0"], [connection, trace])
            return self._requests.recv()
        except (EOFError, OSError) as error:
            self._errors.seek(0)
            last_line = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise UsageError(f"could not start a process with PyTorch: {last_line}") from error

    def reap(self, pid: int) -> int | None:
        with suppress(EOFError, OSError):
            self._requests.send(pid)
            return self._requests.recv()
        return None


class Runner:
    """One process that keeps its state from job to job."""

    def __init__(self, nursery: Nursery) -> None:
        self._nursery = nursery
        self._trace = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = psutil.Process(nursery.fork(theirs.fileno(), self._trace.fileno()))
        self._connection = Connection(ours.detach())
        self.step = ""
        """What the running job last said that it was doing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_alive(self) -> bool:
        return not self._connection.closed

    def close(self) -> int | None:
        if not self.is_alive:
            return None
        with suppress(psutil.Error):
            for process in (*self._process.children(recursive=True), self._process):
                process.kill()
        self._connection.close()
        self._trace.close()
        return self._nursery.reap(self._process.pid)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Lets it run, then freezes it with all its threads, so that they cannot slow another."""
        with suppress(psutil.Error):
            self._process.resume()
        yield
        with suppress(psutil.Error):
            self._process.suspend()

    def call(self, job: Callable[..., Result], *arguments: Any, seconds: float) -> Result:
        """Runs `job(session, *arguments)`, which has `seconds` for each step that it reports."""
        self.send(job, *arguments)
        return self.receive(seconds)

    def send(self, job: Callable[..., Any], *arguments: Any) -> None:
        try:
            message = cloudpickle.dumps((job, arguments))
        except (TypeError, AttributeError, RuntimeError, cloudpickle.pickle.PicklingError) as error:
            raise UsageError(f"the callable cannot be sent to another process: {error}") from error
        self.step = ""
        with suppress(OSError):  # `receive` says how it died
            self._connection.send_bytes(message)

    def receive(self, seconds: float) -> Any:
        while True:
            self._wait(seconds)
            try:
                kind, content = self._connection.recv()
            except (EOFError, OSError):
                raise self._death() from None
            if kind == "progress":
                self.step = content
            elif kind == "done":
                return content
            elif kind == "refused":
                raise UsageError(content)
            else:
                self.close()
                failure = RunnerFailed(content[0])
                failure.add_note(content[1])
                raise failure

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._connection.poll(_POLL_SECONDS):
            try:
                used, status = self._process.memory_info().rss, self._process.status()
            except psutil.Error:
                raise self._death() from None
            if status == psutil.STATUS_ZOMBIE and not self._connection.poll():
                raise self._death()  # a process of its own still holds the connection
            if used > self._nursery.memory_bytes:
                budget = self._nursery.memory_bytes / 2**30
                raise self._stopped(f"it ran out of memory: the budget is {budget:.3g} GiB")
            if time.monotonic() > deadline:
                raise self._stopped(f"it hung: no answer within the time limit of {seconds:.3g} s")

    def _stopped(self, reason: str) -> RunnerFailed:
        with suppress(psutil.Error):
            self._process.send_signal(signal.SIGUSR1)
            time.sleep(0.2)
        place = self._last_place()
        self.close()
        return RunnerFailed(reason + place)

    def _death(self) -> RunnerFailed:
        place, status = self._last_place(), self.close()
        if status is None or status >= 0:
            return RunnerFailed(f"it exited with status {status}{place}")
        if -status == signal.SIGKILL:
            return RunnerFailed("it was killed, most likely for running out of memory")
        return RunnerFailed(f"it crashed the interpreter: {signal.strsignal(-status)}{place}")

    def _last_place(self) -> str:
        self._trace.seek(0)
        frames = re.findall(r'File "(.+)", line (\d+)', self._trace.read().decode(errors="replace"))
        places = (f" ({Path(file).name}:{line})" for file, line in frames if is_users(file))
        return next(places, "")
