"""The focal loss and its gradient for a vector of positions, from their softmax sums."""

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
def position_terms(
    job: Job, first: int, count: int, labels: Vector, picked: Vector, top: Vector, rest: Vector
) -> tuple[Vector, Vector, Vector]:
    """Each position's loss, the factor on `exp(logit - top)` in its gradient, and its target's.

    `picked` is the target's logit, `top` the largest, and `rest` the sum of `exp(logit - top)`
    without the target, which keeps the digits of `1 - p` where p is nearly 1.
    """
    own = exp(picked - top)
    total = rest + own
    inverse = 1 / total
    p, miss = own * inverse, rest * inverse
    rounding = (rest + (own - 1)) - (total - 1)
    surprise = (top - picked) + multiply_add(rounding, inverse, log(total))

    if job.gamma == 2:
        factor = miss * miss
    elif job.gamma == 0:
        factor = full(miss, 1)
    else:
        factor = where(miss == 0, 0, exp(log(miss) * job.gamma))
    is_kept = labels >= 0
    if job.weights:
        factor *= take(pointer(job.weights, top), where(is_kept, labels, 0))
    losses = where(is_kept, factor * surprise, 0)
    if job.losses:
        store_first(pointer(job.losses, top), first, count, losses)
    if not job.gradient:
        return losses, losses, losses

    # p * -log(p) / (1 - p) tends to 1 as p does, and to 0 as p does.
    ratio = where(miss == 0, 1, where(p == 0, 0, p * surprise / miss))
    slope = factor * multiply_add(ratio, job.gamma, 1) * job.scale
    if job.upstream:
        slope *= load_first(pointer(job.upstream, top), first, count, 0)
    return losses, where(is_kept, slope * inverse, 0), where(is_kept, 0 - slope * miss, 0)
