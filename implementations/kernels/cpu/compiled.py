"""The softmax kernels' entry points: compiled on first use, then loaded from Numba's disk cache."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import types

from implementations.kernels.cpu import across_positions, along_classes
from implementations.kernels.cpu.caching import compile_cached
from implementations.kernels.cpu.job import JOB, MOST_TASKS, SCRATCH_BYTES, Job, job_at, plan_at
from implementations.kernels.cpu.memory import data_address, fence, pointer, stack_bytes, zeros
from implementations.kernels.cpu.simd import inlined
from implementations.kernels.cpu.threads import launch, next_share

BAD_LABEL, BAD_WEIGHT = 1, 2

JOB_BYTES = JOB.itemsize
TASK_BYTES = 16 * MOST_TASKS
_LABELS_PER_TASK = 16384
WORKER = types.void(types.intp)
_DRIVER = types.intp(types.uint8[::1], *[types.intp] * 14, *[types.float64] * 3)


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

    return compile_cached(numba.cfunc, WORKER, work, f"{'along' if along else 'across'}_{dtype}")


@cache
def label_counter(loss_dtype: str) -> Any:
    """Checks the labels, and leaves each task's part of the mean's divisor in `task_losses`."""

    def count_labels(address: int) -> None:
        job = job_at(address)
        plan = plan_at(job.plan)
        labels, ignored, classes = pointer(job.labels, "int64"), job.ignore_index, plan.classes
        tasks = _counting_tasks(plan.positions)
        while True:
            first, last = next_share(address, tasks)
            if first == last:
                return
            for task in range(first, last):
                start, stop = plan.positions * task // tasks, plan.positions * (task + 1) // tasks
                kept = outside = 0
                for position in range(start, stop):
                    label = labels[position]
                    kept += label != ignored
                    outside |= (label != ignored) & (numba.uint64(label) >= numba.uint64(classes))
                divisor = float(kept)
                if outside:
                    job.refused = 1
                elif job.weighs_mean:
                    divisor = 0.0
                    for position in range(start, stop):
                        if labels[position] != ignored:
                            divisor += pointer(job.weights, loss_dtype)[labels[position]]
                pointer(job.task_losses, "float64")[task] = divisor

    return compile_cached(numba.cfunc, WORKER, count_labels, f"count_labels_{loss_dtype}")


@inlined
def _counting_tasks(positions: int) -> int:
    return max(1, min(MOST_TASKS, positions // _LABELS_PER_TASK))


@inlined
def sum_of_tasks(job: Job, tasks: int) -> float:
    """In a fixed order, so that the bits do not depend on the threads."""
    summed = 0.0
    for task in range(tasks):
        summed += pointer(job.task_losses, "float64")[task]
    return summed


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
        is_cross_entropy: int,
        gamma: float,
        smoothing: float,
        scale: float,
    ) -> int:
        address = stack_bytes(JOB_BYTES)
        job = job_at(address)
        job.plan = data_address(plan_bytes)
        plan = plan_at(job.plan)
        job.logits, job.labels, job.weights = logits, labels, weights
        job.upstream, job.losses, job.gradient = upstream, losses, gradient
        job.task_losses, job.segment_sums = stack_bytes(TASK_BYTES), stack_bytes(TASK_BYTES)
        job.ignore_index, job.gamma = ignore_index, gamma

        job.smoothing, job.smoothing_share = smoothing, smoothing / plan.classes
        job.weighs_mean = is_mean and is_cross_entropy and weights != 0
        job.weight_sum, job.refused = plan.classes, 0

        if weights:
            are_valid = True
            for index in range(plan.classes):
                weight = pointer(weights, loss_dtype)[index]
                are_valid &= (weight >= 0) & (weight - weight == 0)
            if not are_valid:
                return BAD_WEIGHT
            if smoothing:
                job.weight_sum = 0
                for index in range(plan.classes):
                    job.weight_sum += pointer(weights, loss_dtype)[index]
        launch(launcher, threads, count_labels, address, _counting_tasks(plan.positions))
        if job.refused:
            return BAD_LABEL

        divisor = sum_of_tasks(job, _counting_tasks(plan.positions)) if is_mean else 1.0
        divisor = divisor or math.inf  # nothing kept gives 0
        job.scale = scale / divisor
        for rounds_left in range(plan.segments > 1, -1, -1):
            job.summing_segments = rounds_left
            launch(launcher, threads, work, address, plan.tasks)
        if total:
            pointer(total, loss_dtype)[0] = sum_of_tasks(job, plan.tasks) / divisor
        return 0

    return compile_cached(numba.njit, _DRIVER, drive, f"drive_{loss_dtype}", nogil=True)
