"""Peak memory of a call, whichever library allocates it.

On the CPU, memray sees every `malloc` and `mmap` of every thread, to the byte. A framework's own
profiler misses NumPy, and the resident size misses memory that is reused.
"""

import ctypes
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.frameworks.base import Framework

# An allocation of this odd size separates one call's records from the next one's.
_MARKER_BYTES = 1_234_577
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # parameters of mallopt
_libc = ctypes.CDLL(None)


def steady_allocator() -> None:
    """Fixes glibc's thresholds at the values that a long-running process reaches or nears.

    While they move, one process faults pages in on every call and its twin does not.
    """
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_MMAP_THRESHOLD, 2**25)
        _libc.mallopt(_TRIM_THRESHOLD, 2**30)


def trim_heap() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def peak_bytes(
    calls: Sequence[tuple[Framework, Callable[[], object]]],
    report_progress: Callable[[str], None] = lambda step: None,
) -> list[int]:
    """For each warm call, the most that it holds at once beyond what was held before it."""
    if any(framework.device != "cpu" for framework, _ in calls):
        return [framework.device_peak_bytes(call) for framework, call in calls]
    import memray

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "allocations")
        # One tracker for all, because starting one takes longer than most calls.
        with memray.Tracker(destination=memray.FileDestination(path, compress_on_exit=False)):
            for _, call in calls:
                report_progress("memory")
                for _ in range(2):  # Python may happen to grow its own heap during one call
                    bytearray(_MARKER_BYTES - 1)
                    call()
            bytearray(_MARKER_BYTES - 1)
        releases = {memray.AllocatorType.FREE, memray.AllocatorType.MUNMAP}
        peaks: list[int] = []
        live: dict[int, int] = {}
        held = 0
        for record in memray.FileReader(path).get_allocation_records():
            if record.allocator in releases:
                held -= live.pop(record.address, 0)
            elif record.size == _MARKER_BYTES:
                peaks.append(0)
                live, held = {}, 0
            elif peaks:
                held += record.size - live.get(record.address, 0)
                live[record.address] = record.size
                peaks[-1] = max(peaks[-1], held)
    return list(map(min, peaks[:-1:2], peaks[1::2]))
