"""The sigmoid focal loss and its gradient, in one pass over dense tensors."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import types

from implementations.kernels.cpu.caching import compile_cached
from implementations.kernels.cpu.compiled import JOB_BYTES, TASK_BYTES, WORKER, sum_of_tasks
from implementations.kernels.cpu.elementary import exp, reciprocal_and_log_of_one_plus
from implementations.kernels.cpu.focal import power
from implementations.kernels.cpu.job import LEAST_STREAMED_BYTES, MOST_TASKS, Job, job_at
from implementations.kernels.cpu.memory import (
    Pointer,
    elements_to_boundary,
    fence,
    in_pairs,
    load,
    load_first,
    pointer,
    prefetch,
    stack_bytes,
    store_first,
    store_or_stream,
    zeros,
)
from implementations.kernels.cpu.simd import (
    Vector,
    apart,
    full,
    inlined,
    lane_count,
    lane_maximum,
    lane_sum,
    multiply_add,
    where,
)
from implementations.kernels.cpu.threads import launch, next_share

_BLOCK = 2048  # elements that are summed in their own precision; tasks are made of whole blocks
_LEAD = 1024
_DRIVER = types.intp(*[types.intp] * 11, *[types.float64] * 5)


@inlined
def _terms(logit: Vector, target: Vector, gamma: float, weight: Vector) -> tuple[Vector, Vector]:
    """The losses and their slopes, seen from the side that the logit leans to."""
    is_positive = logit >= 0
    size = where(is_positive, logit, 0 - logit)
    against = where(is_positive, 1 - target, target)  # the target's share on the other side
    toward = where(is_positive, target, 1 - target)
    odds = exp(0 - size)
    likely, softplus = reciprocal_and_log_of_one_plus(odds)
    unlikely = odds * likely
    surprise = where(against == 0, softplus, multiply_add(size, against, softplus))
    wrong, right = against * likely, toward * unlikely
    miss = wrong + right
    factor = power(miss, gamma)
    # The slope of miss**gamma is gamma * lower * miss'. A vanishing term beats an infinite one.
    lower = miss if gamma == 2 else where(miss == 0, 0, factor / miss)
    pull = where(odds == 0, 0, (against - toward) * (likely * unlikely) * surprise)
    slope = multiply_add(pull * gamma, lower, factor * (wrong - right)) * weight
    return factor * surprise * weight, where(is_positive, slope, 0 - slope)


@apart
def _run(
    job: Job, logits: Pointer, targets: Pointer, gradient: Pointer, start: int, stop: int
) -> float:
    zero = zeros(logits)
    lanes, gamma = lane_count(zero), job.gamma
    positive, negative = full(zero, job.positive_weight), full(zero, job.negative_weight)
    scale, upstream, written = full(zero, job.scale), job.upstream, job.losses
    has_gradient, streams = (
        job.gradient != 0,
        job.streams != 0 and elements_to_boundary(gradient, start) == 0,
    )
    summed = outside = zero
    for index in range(start, stop, lanes):
        left = stop - index
        if left >= lanes:
            logit, target = load(logits, index), load(targets, index)
        else:  # a sure negative adds nothing
            logit, target = (
                load_first(logits, index, left, -1e30),
                load_first(targets, index, left, 0),
            )
        for half in (0, lanes // 2):
            prefetch(logits, index + half + _LEAD)
            prefetch(targets, index + half + _LEAD)
        outside = where(target * (1 - target) >= 0, outside, 1)
        weight = multiply_add(target, positive, (1 - target) * negative)
        losses, slopes = _terms(logit, target, gamma, weight)
        summed += losses
        if written:
            store_first(pointer(written, zero), index, left, losses)
        if has_gradient:
            slopes *= scale
            if upstream:
                slopes *= load_first(pointer(upstream, zero), index, left, 0)
            if left >= lanes:
                store_or_stream(gradient, index, slopes, streams)
            else:
                store_first(gradient, index, left, slopes)
    if lane_maximum(outside):
        job.refused = 1
    return lane_sum(summed)


@inlined
def _task_count(elements: int) -> int:
    return max(1, min(MOST_TASKS, elements // (2 * _BLOCK)))


@cache
def worker(dtype: str, target_dtype: str) -> Any:
    def work(address: int) -> None:
        job = job_at(address)
        logits, gradient = (
            in_pairs(pointer(job.logits, dtype)),
            in_pairs(pointer(job.gradient, dtype)),
        )
        targets = in_pairs(pointer(job.labels, target_dtype))
        tasks, blocks = _task_count(job.elements), (job.elements + _BLOCK - 1) // _BLOCK
        while True:
            first, last = next_share(address, tasks)
            if first == last:
                fence()
                return
            for task in range(first, last):
                total = 0.0
                for block in range(blocks * task // tasks, blocks * (task + 1) // tasks):
                    stop = min(job.elements, (block + 1) * _BLOCK)
                    total += _run(job, logits, targets, gradient, block * _BLOCK, stop)
                pointer(job.task_losses, "float64")[task] = total

    return compile_cached(numba.cfunc, WORKER, work, f"sigmoid_{dtype}_{target_dtype}")


@cache
def driver(loss_dtype: str) -> Callable[..., int]:
    def drive(
        work: int,
        launcher: int,
        threads: int,
        elements: int,
        gradient_bytes: int,
        logits: int,
        target: int,
        upstream: int,
        losses: int,
        total: int,
        gradient: int,
        gamma: float,
        positive_weight: float,
        negative_weight: float,
        scale: float,
        share: float,
    ) -> int:
        address = stack_bytes(JOB_BYTES)
        job = job_at(address)
        job.logits, job.labels, job.upstream = logits, target, upstream
        job.losses, job.gradient, job.task_losses = losses, gradient, stack_bytes(TASK_BYTES)
        job.elements, job.streams = elements, gradient_bytes >= LEAST_STREAMED_BYTES
        job.positive_weight, job.negative_weight = positive_weight, negative_weight
        job.gamma, job.scale, job.refused = gamma, scale * share, 0
        launch(launcher, threads, work, address, _task_count(elements))
        if total:
            pointer(total, loss_dtype)[0] = sum_of_tasks(job, _task_count(elements)) * share
        return job.refused

    return compile_cached(numba.njit, _DRIVER, drive, f"drive_sigmoid_{loss_dtype}", nogil=True)
