"""Keeps one implementation's spinning threads out of the next one's time."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_TASKS = Path("/proc/self/task")
_NAP_SECONDS = 0.0005
_BLIND_WAIT_SECONDS = 0.02
_LONGEST_WAIT_SECONDS = 0.3


def wait_for_threads_to_sleep() -> None:
    if not _TASKS.exists():
        time.sleep(_BLIND_WAIT_SECONDS)
        return
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while _another_thread_runs() and time.monotonic() < deadline:
        time.sleep(_NAP_SECONDS)


@contextmanager
def threads_spread_out() -> Iterator[None]:
    """Keeps the other threads off this one's core.

    Linux may wake a pool's thread beside the thread that woke it, and take longer than a timed
    block to move it. A training loop, whose pool stays awake, never sees that.
    """
    allowed = os.sched_getaffinity(0) if _TASKS.exists() else set()
    if len(allowed) > 1:
        _confine_other_threads(allowed - {psutil.Process().cpu_num()})
    try:
        yield
    finally:
        if len(allowed) > 1:
            _confine_other_threads(allowed)


def _confine_other_threads(cores: set[int]) -> None:
    for task in _other_threads():
        with suppress(OSError):
            os.sched_setaffinity(int(task.name), cores)


def _other_threads() -> list[Path]:
    return [task for task in _TASKS.iterdir() if int(task.name) != threading.get_native_id()]


def _another_thread_runs() -> bool:
    # The process's CPU time would not tell: for other cores it moves only once per clock tick.
    for task in _other_threads():
        with suppress(OSError):  # the thread has just ended
            if b") R " in (task / "stat").read_bytes():
                return True
    return False
