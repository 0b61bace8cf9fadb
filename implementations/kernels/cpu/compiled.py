"""The kernels' entry points: compiled on first use, then loaded from Numba's disk cache."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import types

from implementations.kernels.cpu import across_positions, along_classes
from implementations.kernels.cpu.caching import compile_cached
from implementations.kernels.cpu.job import JOB, MOST_TASKS, SCRATCH_BYTES, job_at, plan_at
from implementations.kernels.cpu.memory import data_address, fence, pointer, stack_bytes, zeros
from implementations.kernels.cpu.threads import KEPT, REFUSED, atomic_add, launch, next_share

BAD_LABEL, BAD_WEIGHT = 1, 2

_JOB_BYTES = JOB.itemsize
_TASK_BYTES = 16 * MOST_TASKS
_LABELS_PER_SHARE = 16384
_WORKER = types.void(types.intp)
_DRIVER = types.intp(types.uint8[::1], *[types.intp] * 13, types.float64, types.float64)


@cache
def worker(dtype: str, along: bool) -> Any:
    def work(address: int) -> None:
        job = job_at(address)
        plan = plan_at(job.plan)
        logits, gradient = pointer(job.logits, dtype), pointer(job.gradient, dtype)
        scratch = pointer(stack_bytes(SCRATCH_BYTES), zeros(logits))
        while True:
            first, last = next_share(address, plan.tasks)
            if first == last:
                fence()
                return
            for task in range(first, last):
                group, segment = divmod(task, plan.segments)
                start = group * plan.task_positions
                stop = min(plan.positions, start + plan.task_positions)
                if along:
                    loss = along_classes.run(
                        job, plan, logits, gradient, scratch, start, stop, segment
                    )
                else:
                    loss = across_positions.run(job, plan, logits, gradient, scratch, start, stop)
                pointer(job.task_losses, "float64")[task] = loss

    return compile_cached(numba.cfunc, _WORKER, work, f"{'along' if along else 'across'}_{dtype}")


@cache
def label_counter() -> Any:
    def count_labels(address: int) -> None:
        job = job_at(address)
        plan = plan_at(job.plan)
        labels, ignored, classes = pointer(job.labels, "int64"), job.ignore_index, plan.classes
        while True:
            first, last = next_share(address, plan.positions)
            if first == last:
                return
            kept = outside = 0
            for position in range(first, last):
                label = labels[position]
                kept += label != ignored
                outside |= (label != ignored) & (numba.uint64(label) >= numba.uint64(classes))
            atomic_add(address + KEPT, kept)
            atomic_add(address + REFUSED, outside)

    return compile_cached(numba.cfunc, _WORKER, count_labels, "count_labels")


@cache
def driver(loss_dtype: str) -> Callable[..., int]:
    def drive(
        plan_bytes: Any,
        work: int,
        count_labels: int,
        launcher: int,
        threads: int,
        logits: int,
        labels: int,
        weights: int,
        upstream: int,
        losses: int,
        total: int,
        gradient: int,
        ignore_index: int,
        is_mean: int,
        gamma: float,
        scale: float,
    ) -> int:
        address = stack_bytes(_JOB_BYTES)
        job = job_at(address)
        job.plan = data_address(plan_bytes)
        plan = plan_at(job.plan)
        job.logits, job.labels, job.weights = logits, labels, weights
        job.upstream, job.losses, job.gradient = upstream, losses, gradient
        job.task_losses, job.segment_sums = stack_bytes(_TASK_BYTES), stack_bytes(_TASK_BYTES)
        job.ignore_index, job.gamma = ignore_index, gamma

        if weights:
            are_valid = True
            for index in range(plan.classes):
                weight = pointer(weights, loss_dtype)[index]
                are_valid &= (weight >= 0) & (weight - weight == 0)
            if not are_valid:
                return BAD_WEIGHT
        job.kept = job.refused = 0
        launch(launcher, threads, count_labels, address, plan.positions // _LABELS_PER_SHARE)
        if job.refused:
            return BAD_LABEL

        divisor = max(job.kept, 1) if is_mean else 1
        job.scale = scale / divisor
        for rounds_left in range(plan.segments > 1, -1, -1):
            job.summing_segments = rounds_left
            launch(launcher, threads, work, address, plan.tasks)
        if total:
            summed = 0.0
            for task in range(plan.tasks):
                summed += pointer(job.task_losses, "float64")[task]
            pointer(total, loss_dtype)[0] = summed / divisor
        return 0

    return compile_cached(numba.njit, _DRIVER, drive, f"drive_{loss_dtype}", nogil=True)
