"""The focal loss or cross-entropy and its gradient, from the softmax sums of some positions."""

from typing import Any

from implementations.kernels.cpu.elementary import exp, log
from implementations.kernels.cpu.job import Job
from implementations.kernels.cpu.memory import load_first, load_labels, pointer, store_first, take
from implementations.kernels.cpu.simd import (
    Vector,
    full,
    inlined,
    lane_numbers,
    multiply_add,
    where,
)


@inlined
def labels_at(job: Job, first: int, count: int, like: Vector) -> Vector:
    """Labels from position `first`: -1 where ignored, and in the lanes past `count`."""
    labels = pointer(job.labels, "int64")
    return load_labels(labels, first, count, job.ignore_index, lane_numbers(like))


@inlined
def power(miss: Vector, gamma: float) -> Vector:
    """`miss**gamma`, for `miss` from 0 to 1."""
    if gamma == 2:
        return miss * miss
    if gamma == 0:
        return full(miss, 1)
    return where(miss == 0, 0, exp(log(miss) * gamma))


@inlined
def position_terms(
    job: Job, first: int, count: int, labels: Vector, sums: Any, is_partial: bool
) -> tuple[Vector, Vector, Vector, Vector]:
    """Each position's loss, and the `scale`, `cut` and `at_target` of its gradient.

    That is `scale * exp(logit - top) - cut * weight` for a class other than the target.
    `picked` is the target's logit and `top` the largest. `rest` sums `exp(logit - top)` without
    the target, which keeps the digits of `1 - p` where p is nearly 1. `spread` sums
    `weight * (top - logit)`, and serves label smoothing alone. A task that shares its row with an
    earlier one `is_partial`, and leaves the loss to that.
    """
    picked, top, rest, spread = sums
    own = exp(picked - top)
    total = rest + own
    inverse = 1 / total
    p, miss = own * inverse, rest * inverse
    log_total = multiply_add((rest + (own - 1)) - (total - 1), inverse, log(total))
    surprise = (top - picked) + log_total

    is_kept, weight = labels >= 0, full(top, 1)
    if job.weights:
        weight = take(pointer(job.weights, top), where(is_kept, labels, 0))
    factor = power(miss, job.gamma) * weight
    losses = factor * surprise
    if job.smoothing:
        factor *= 1 - job.smoothing
        uniform = multiply_add(log_total, job.weight_sum, spread) * job.smoothing_share
        losses = multiply_add(factor, surprise, uniform)
    losses = where(is_kept, losses, 0)
    if job.losses and not is_partial:
        store_first(pointer(job.losses, top), first, count, losses)
    if not job.gradient:
        return losses, losses, losses, losses

    upstream = full(top, job.scale)
    if job.upstream:
        upstream *= load_first(pointer(job.upstream, top), first, count, 0)
    if job.gamma:  # p * -log(p) / (1 - p) tends to 1 as p does, and to 0 as p does
        ratio = where(miss == 0, 1, where(p == 0, 0, p * surprise / miss))
        factor *= multiply_add(ratio, job.gamma, 1)
    slope, cut = factor * upstream, upstream * job.smoothing_share
    at_target = 0 - slope * miss
    if job.smoothing:
        at_target += cut * (p * job.weight_sum - weight)
        slope += cut * job.weight_sum
    return losses, where(is_kept, slope * inverse, 0), cut, where(is_kept, at_target, 0)
