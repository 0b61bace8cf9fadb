"""The checked, prepared call in the caller's own process, for asv and pytest-benchmark."""

import os
from importlib.util import find_spec

from harness import losses, machine
from harness.agreement import judging
from harness.cells import Cell
from harness.errors import Unsupported
from harness.subjects.opening import open_subject
from harness.subjects.source import Source
from harness.timing import memory
from harness.timing.timed_call import TimedCall, enter

REQUIRE_VARIABLE = "LOSSBENCH_REQUIRE"
"""Names the devices and frameworks whose absence is an error, such as `cuda,paddle`."""


class Missing(RuntimeError):
    """Something that `LOSSBENCH_REQUIRE` names is not here."""


def prepare(source: Source, cell: Cell) -> TimedCall:
    """Raises `Unsupported` for what is to be skipped, and `AssertionError` if it disagrees."""
    loss = losses.named(cell.loss)
    try:
        subject = open_subject(source, loss, cell.device)
    except Unsupported as reason:
        if _is_required(source, cell.device):
            raise Missing(f"{source.name} on {cell.device} is required, but: {reason}") from None
        raise
    memory.steady_allocator()
    subject.framework.set_threads(machine.usable_cores())
    trial = judging.attempt(subject, cell.case())
    if trial.unsupported:
        raise Unsupported(trial.unsupported)
    convention = source.overrides.convention or ()
    row, timed = enter(subject, trial, convention, machine.cache_bytes(), {})
    if timed is None:
        raise AssertionError(f"{source.name} disagrees: {row['detail']}. {row['diagnosis'] or ''}")
    return timed


def _is_required(source: Source, device: str) -> bool:
    required = set(os.environ.get(REQUIRE_VARIABLE, "").replace(",", " ").split())
    framework = source.registration.get("framework", "torch")
    if device not in source.registration.get("devices", [device]):
        return False
    if find_spec(framework) is None:
        return framework in required
    return device in required and (framework == "torch" or framework in required)
