"""The prepared call that `compare`, `regress`, asv and pytest-benchmark all time."""

import gc
import math
import time
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from harness.agreement import checking, judging
from harness.cases import Case
from harness.frameworks.base import Framework, Tensor
from harness.losses.base import Convention, Expected
from harness.precision import ELEMENT_BYTES
from harness.subjects.subject import Call, Outcome, Subject

FORWARD, BOTH = PASSES = ("forward", "forward+backward")

_LARGE_SHARE_OF_CACHE = 1 / 16
_MOST_QUEUED_CALLS = 8  # a GPU's launch queue holds about a thousand kernels
_SLOW_SECONDS = 0.25


class Block(NamedTuple):
    """Seconds per call, or else what was wrong with the last call's result."""

    wall: float
    device: float | None = None
    wrong: str | None = None


def buffer_count(case: Case, cache_bytes: int) -> int:
    """Enough copies of a large input that each has left the cache before its next turn."""
    size = case.logits.size * ELEMENT_BYTES[case.dtype]
    return math.ceil(2 * cache_bytes / size) if size > _LARGE_SHARE_OF_CACHE * cache_bytes else 1


class Timed(ABC):
    framework: Framework
    pool: object
    """Calls with the same one share their threads."""

    @abstractmethod
    def queue(self, pass_: str, calls: int) -> None:
        """Makes the calls, without waiting for the device."""

    def block(self, pass_: str, calls: int) -> Block:
        self.run(pass_, 1 + calls // 4)
        return self.measure(pass_, calls)

    def run(self, pass_: str, calls: int = 1) -> None:
        self.queue(pass_, calls)
        self.framework.wait()

    def restore(self) -> None:  # noqa: B027
        """Undoes what the calls have done to their inputs."""

    def measure(self, pass_: str, calls: int) -> Block:
        gc.disable()
        try:
            self.restore()
            self.framework.wait()
            start = time.perf_counter()
            self.run(pass_, calls)
            wall = (time.perf_counter() - start) / calls
            queued = min(calls, _MOST_QUEUED_CALLS)
            if self.framework.device != "cpu":
                self.restore()
            device = self.framework.device_seconds(
                partial(self.queue, pass_, queued), wall * queued
            )
        finally:
            gc.enable()
        return Block(wall, device and device / queued)


class TimedCall(Timed):
    def __init__(
        self,
        subject: Subject,
        case: Case,
        cache_bytes: int,
        expected: Expected,
        allowed: Outcome | None = None,
    ) -> None:
        self.framework = framework = subject.framework
        self.pool = framework.name if subject.source.registration else subject.source.name
        self._case, self._expected, self._allowed = case, expected, allowed
        self._is_slow, self._overwrites = False, subject.source.is_("overwrites_logits")
        self._is_small = case.logits.nbytes <= _LARGE_SHARE_OF_CACHE * cache_bytes
        # The first positions stand for the rest, which were checked before the timing began.
        self._sample = next(expected.chunks())
        count = buffer_count(case, cache_bytes)
        if self._overwrites and self._is_small:  # each call of a block needs its own
            count, self._is_small = _MOST_QUEUED_CALLS, False
        with framework.hosting():
            self._call = call = Call(subject, case)
            self._buffers = [self._new_buffer() for _ in range(count)]
            self._last = self._buffers[-1]
            self._turn = 0
            # The first call of all is on other numbers, which is what any cache would keep.
            result = call.function(framework.as_leaf(framework.halved(call.logits)), call.target)
        is_plain = result.ndim == 0 and np.all(case.upstream == 1)
        self._upstream = None if is_plain else call.upstream(result)
        self._result: Tensor = None

    def _new_buffer(self) -> Tensor:
        logits = self._call.logits
        return self.framework.as_leaf(self.framework.in_layout(logits, self._case.layout))

    def queue(self, pass_: str, calls: int) -> None:
        function, target, upstream = self._call.function, self._call.target, self._upstream
        buffers, clear = self._buffers, self.framework.clear_gradient
        turns = [buffers[turn % len(buffers)] for turn in range(self._turn, self._turn + calls)]
        self._turn += calls
        logits, result = self._last, None
        if pass_ == FORWARD:
            with self.framework.no_grad():
                for logits in turns:
                    result = function(logits, target)
        else:
            for following in turns:
                clear(logits)
                logits = following
                result = function(logits, target)
                result.backward(upstream)
        self._last, self._result = logits, result

    def restore(self) -> None:
        for buffer in self._buffers if self._overwrites else ():
            self.framework.overwrite(buffer, self._call.logits)

    def release(self) -> None:
        self.framework.clear_gradient(self._last)
        self._result = None

    def run_and_release(self, pass_: str) -> None:
        with self.framework.hosting():
            self.run(pass_)
        self.release()

    def block(self, pass_: str, calls: int) -> Block:
        """Warms up on other numbers in the same memory, times, and checks the last result."""
        framework, count = self.framework, len(self._buffers)
        calls = min(calls, count) if self._overwrites else calls
        with framework.hosting():
            if not self._is_slow:
                if self._is_small:  # no one placement in memory is to decide
                    self._buffers = [self._new_buffer()]
                warming = 1 + calls // 4
                self._turn = -warming % count
                framework.overwrite(self._buffers[-1], framework.halved(self._call.logits))
                self.run(pass_, warming)
                framework.overwrite(self._buffers[-1], self._call.logits)
            self._turn = -calls % count
            block = self.measure(pass_, calls)
            if block.device is not None:  # a result left on a side stream is stale when read now
                self._turn = count - 1
                self.restore()
                self.queue(pass_, 1)
        wrong = self._wrong(pass_)
        self._is_slow = block.wall > _SLOW_SECONDS
        self.release()
        return block._replace(wrong=wrong)

    def _wrong(self, pass_: str) -> str | None:
        expected, allowed = self._expected, self._allowed
        value = self._call.value(self._result)
        if allowed is not None:
            expected = Expected(
                allowed.value, 2 * expected.tolerance, expected.view, expected.chunks
            )
        if value.shape != expected.value.shape or not judging.value_agrees(value, expected).all():
            return "a timed call gave another loss than the checked one"
        if pass_ == FORWARD:
            return None
        if self._last.grad is None:
            return "a timed call gave no gradient"
        index, right, tolerance = self._sample
        rows = self._call.gradient(self._last, index[0]).reshape(-1, *expected.view[1:])
        if allowed is not None and allowed.gradient is not None:
            right, tolerance = allowed.gradient.reshape(expected.view)[index], 2 * tolerance
        if not judging.gradient_agrees(rows[index], right, tolerance, self._case.dtype).all():
            return "a timed call gave another gradient than the checked one"
        return None


def enter(
    subject: Subject,
    trial: judging.Trial,
    convention: Convention,
    cache_bytes: int,
    references: dict[Any, Any],
) -> tuple[checking.Row, TimedCall | None]:
    """A cell's check, and its timed call if that passed. `references` is shared within a cell."""
    if trial.outcome is None:
        return checking.check_once(subject, trial, convention), None
    precision = judging.precision_of(subject, trial)
    key = (precision, convention, repr(trial.case.settings))
    if key not in references:
        references[key] = subject.loss.expected(trial.case, precision, convention)
    row = checking.check_once(subject, trial, convention, expected=references[key])
    if row["status"] != "pass":
        return row, None
    # A fault that the user allows is held to the numbers that it has just given.
    allowed = trial.outcome if row["diagnosis"] else None
    return row, TimedCall(subject, trial.case, cache_bytes, references[key], allowed)
