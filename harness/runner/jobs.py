"""What a runner can be asked to do. Each job takes the runner's `Session` first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from harness import frameworks, losses
from harness.agreement import checking, judging
from harness.agreement.checking import Checked, Row, check_row
from harness.cells import Cell
from harness.errors import Unsupported
from harness.losses.base import Convention
from harness.subjects.choosing import choose_loss
from harness.subjects.opening import open_subject
from harness.subjects.source import Source
from harness.subjects.subject import Subject
from harness.timing import memory
from harness.timing.quiet import threads_spread_out, wait_for_threads_to_sleep
from harness.timing.timed_call import PASSES, Block, enter
from harness.timing.yardsticks import Copy

FLOOR = "(copy)"


@dataclass
class Session:
    report_progress: Callable[[str], None]
    subjects: dict[Any, Subject] = field(default_factory=dict)
    cell_state: dict[Any, Any] = field(default_factory=dict)
    timed: dict[str, Any] = field(default_factory=dict)
    last_pool: object = None
    vet: Callable[[Source], None] = lambda source: None
    """Raises if the code that was just loaded must not be used."""

    def subject(self, source: Source, loss: Any, device: str) -> Subject:
        key = (source.name, loss, device)
        if key not in self.subjects:
            self.report_progress("loading")
            subject = open_subject(source, losses.named(loss), device)
            self.vet(source)
            self.subjects[key] = subject
        return self.subjects[key]


def gpu(session: Session) -> dict[str, Any] | str:
    """The GPU's description, or why there is none."""
    framework = frameworks.named("torch", "cuda")
    return framework.obstacle() or framework.describe_device()


def obstacle(session: Session, framework: str, device: str) -> str | None:
    return frameworks.named(framework, device).obstacle()


def loss_of(session: Session, source: Source, device: str) -> str:
    session.report_progress("loading")
    return choose_loss(source, device)


def check(
    session: Session,
    source: Source,
    loss: Any,
    device: str,
    dtypes: Sequence[str],
    seed: int,
    cells: Sequence[Cell],
) -> Checked:
    try:
        subject = session.subject(source, loss, device)
    except Unsupported as reason:
        keys = source.name, losses.named(loss).name, device, None, "loading"
        return Checked([check_row(*keys, "unsupported", detail=str(reason))])
    more_cases = (cell.case() for cell in cells)
    return checking.check(subject, dtypes, seed, session.report_progress, more_cases)


def open_cell(session: Session, cell: Cell, threads: int, cache_bytes: int) -> None:
    session.timed.clear()
    session.cell_state.clear()
    memory.trim_heap()
    case = cell.case()
    session.cell_state.update(
        cell=cell, case=case, threads=threads, cache_bytes=cache_bytes, references={}
    )


def enter_floor(session: Session) -> None:
    state = session.cell_state
    framework, loss = (
        frameworks.named("torch", state["cell"].device),
        losses.named(state["cell"].loss),
    )
    session.timed[FLOOR] = Copy(framework, loss, state["case"], state["cache_bytes"])


def enter_cell(session: Session, source: Source, convention: Convention) -> Row:
    """Checks an implementation on the cell's own input, and readies it for timing if it agrees."""
    state = session.cell_state
    cell, loss = state["cell"], losses.named(state["cell"].loss)
    try:
        subject = session.subject(source, cell.loss, cell.device)
    except Unsupported as reason:
        keys = source.name, loss.name, cell.device, cell.dtype, state["case"].name
        return check_row(*keys, "unsupported", detail=str(reason))
    session.report_progress("its first calls")
    subject.framework.set_threads(state["threads"])
    trial = judging.attempt(subject, state["case"])
    row, timed = enter(subject, trial, convention, state["cache_bytes"], state["references"])
    if timed:
        session.timed[source.name] = timed
    return row


def use_threads(session: Session, count: int) -> None:
    session.cell_state["threads"] = count


def time_block(session: Session, name: str, pass_: str, calls: int) -> Block:
    timed = session.timed[name]
    if timed.pool != session.last_pool:
        wait_for_threads_to_sleep()
        session.last_pool = timed.pool
    timed.framework.set_threads(session.cell_state["threads"])
    with threads_spread_out():
        return timed.block(pass_, calls)


def peak_bytes(session: Session, names: Sequence[str]) -> dict[tuple[str, str], int]:
    for name in names:
        session.timed[name].framework.set_threads(session.cell_state["threads"])
    keys = [(name, pass_) for name in names for pass_ in PASSES]
    calls = [
        (session.timed[name].framework, partial(session.timed[name].run_and_release, p))
        for name, p in keys
    ]
    return dict(zip(keys, memory.peak_bytes(calls, session.report_progress), strict=True))
