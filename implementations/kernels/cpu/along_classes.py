"""The kernel for many classes: a vector holds neighbouring classes of one position.

Rows that fit the scratch memory keep their exponentials there. Wider ones compute them again
for the gradient, which costs little while the stores wait for memory.
"""

import math
from typing import Any

from implementations.kernels.cpu.elementary import constant, exp
from implementations.kernels.cpu.focal import labels_at, position_terms
from implementations.kernels.cpu.job import SCRATCH_BYTES, Job, locate
from implementations.kernels.cpu.memory import (
    Pointer,
    copy_line,
    load,
    load_first,
    load_one,
    pointer,
    prefetch,
    stack_bytes,
    store,
    store_first,
    store_one,
    zeros,
)
from implementations.kernels.cpu.simd import (
    VECTOR_BYTES,
    full,
    inlined,
    lane_count,
    lane_maximum,
    lane_numbers,
    lane_sum,
    maximum,
    to_float64,
    where,
)

_PLACES_BYTES = 2 * VECTOR_BYTES


@inlined
def run(
    job: Job,
    plan: Any,
    logits: Pointer,
    gradient: Pointer,
    powers: Pointer,
    start: int,
    stop: int,
    segment: int,
) -> float:
    """Handles one segment of the rows from `start` to `stop`, and returns their losses' sum."""
    zero = zeros(logits)
    labels = pointer(job.labels, "int64")
    tops, rests = pointer(stack_bytes(VECTOR_BYTES), zero), pointer(stack_bytes(VECTOR_BYTES), zero)
    picks = pointer(stack_bytes(VECTOR_BYTES), zero)
    gradient_rows = pointer(stack_bytes(_PLACES_BYTES), "int64")
    staging = pointer(stack_bytes(SCRATCH_BYTES), logits)  # for classes that are not neighbours
    segment_sums = pointer(job.segment_sums, "float64")
    low = segment * plan.segment_classes
    high = min(plan.classes, low + plan.segment_classes)
    summed = to_float64(zero)

    for first in range(start, stop, plan.block):
        count = min(plan.block, stop - first)
        for lane in range(count):
            row, gradient_rows[lane], _ = locate(plan, first + lane)
            label = labels[first + lane]
            if label == job.ignore_index:
                continue
            sums = 2 * (first + lane) * plan.segments
            if plan.segments == 1 or job.summing_segments:
                top, rest = _sum_row(
                    job, plan, logits, row, gradient, gradient_rows[lane], staging, powers,
                    lane * plan.depth, low, high, label,
                )  # fmt: skip
                if job.summing_segments:
                    segment_sums[sums + 2 * segment] = top
                    segment_sums[sums + 2 * segment + 1] = rest
            else:
                top, rest = _merge_segments(segment_sums, sums, plan.segments, zero)
            tops[lane], rests[lane] = top, rest
            picks[lane] = load_one(logits, row + label * plan.logits_class_stride)
        if job.summing_segments:
            continue

        losses, scales, at_targets = position_terms(
            job,
            first,
            count,
            labels_at(job, first, count, zero),
            load_first(picks, 0, count, 0),
            load_first(tops, 0, count, 0),
            load_first(rests, 0, count, 0),
        )
        summed += to_float64(losses)
        if not job.gradient:
            continue

        store(rests, 0, scales)
        store(picks, 0, at_targets)
        for lane in range(count):
            label, row = labels[first + lane], gradient_rows[lane]
            is_kept = label != job.ignore_index
            _write_row(
                plan, logits, first + lane, gradient, row, staging, powers, lane * plan.depth,
                low, high, is_kept, tops[lane], rests[lane],
            )  # fmt: skip
            if is_kept and low <= label < high:
                store_one(gradient, row + label * plan.gradient_class_stride, picks[lane])
    return lane_sum(summed) if segment == 0 else 0.0


@inlined
def _piece(
    plan: Any, logits: Pointer, row: int, staging: Pointer, low: int, count: int
) -> tuple[Pointer, int]:
    """Where `count` classes from `low` can be read as neighbours."""
    stride = plan.logits_class_stride
    if stride == 1:
        return logits, row + low
    copy_line(logits, row + low * stride, stride, staging, 0, 1, count)
    return staging, 0


@inlined
def _sum_row(
    job: Job,
    plan: Any,
    logits: Pointer,
    row: int,
    gradient: Pointer,
    gradient_row: int,
    staging: Pointer,
    powers: Pointer,
    slot: int,
    low: int,
    high: int,
    label: int,
) -> tuple[float, float]:
    """The largest logit, and the sum of `exp(logit - largest)` without the target."""
    zero = zeros(logits)
    lanes = lane_count(zero)
    top, rest = constant(zero, "lowest"), 0.0
    ahead = plan.depth if plan.classes > plan.depth else plan.block * plan.axes[0, 1]
    for piece in range(low, high, plan.depth):
        count = min(plan.depth, high - piece)
        source, start = _piece(plan, logits, row, staging, piece, count)
        whole = count // lanes * lanes
        tail = load_first(source, start + whole, count - whole, -math.inf)

        # Two running maxima, since one would wait on itself.
        even, odd = full(zero, top), tail
        for index in range(0, whole, lanes):
            even, odd = odd, maximum(load(source, start + index), even)
        earlier_top, top = top, lane_maximum(maximum(even, odd))

        written = gradient_row + piece
        to_target = (label - piece) - lane_numbers(zero)
        even = odd = zero
        for index in range(0, whole, lanes):
            prefetch(source, start + index + ahead)
            if job.gradient:
                prefetch(gradient, written + index)
            power = exp(load(source, start + index) - top)
            store(powers, slot + index, power)
            even, odd = odd, where(to_target == 0, even, even + power)
            to_target -= lanes
        if whole < count:
            power = exp(tail - top)
            store(powers, slot + whole, power)
            odd = where(to_target == 0, odd, odd + power)
        if piece > low:
            rest *= lane_maximum(exp(full(zero, earlier_top - top)))
        rest += lane_sum(even + odd)
    return top, rest


@inlined
def _merge_segments(sums: Pointer, first: int, segments: int, zero: Any) -> tuple[float, float]:
    top, rest = sums[first], 0.0
    for segment in range(segments):
        top = max(top, sums[first + 2 * segment])
    for segment in range(segments):
        drop = lane_maximum(exp(full(zero, sums[first + 2 * segment] - top)))
        rest += sums[first + 2 * segment + 1] * drop
    return top, rest


@inlined
def _write_row(
    plan: Any,
    logits: Pointer,
    position: int,
    gradient: Pointer,
    gradient_row: int,
    staging: Pointer,
    powers: Pointer,
    slot: int,
    low: int,
    high: int,
    is_kept: bool,
    top: float,
    scale: float,
) -> None:
    """Writes `scale * exp(logit - top)` for every class, or zeros for an ignored position."""
    zero = zeros(logits)
    lanes, stride = lane_count(zero), plan.gradient_class_stride
    for piece in range(low, high, plan.depth):
        count = min(plan.depth, high - piece)
        whole = count // lanes * lanes
        target, first = (gradient, gradient_row + piece) if stride == 1 else (staging, 0)
        if not is_kept:
            for index in range(0, whole, lanes):
                store(target, first + index, zero)
            tail = zero
        elif plan.classes <= plan.depth:
            for index in range(0, whole, lanes):
                store(target, first + index, load(powers, slot + index) * scale)
            tail = load(powers, slot + whole) * scale
        else:
            source, start = _piece(plan, logits, locate(plan, position)[0], staging, piece, count)
            for index in range(0, whole, lanes):
                store(target, first + index, exp(load(source, start + index) - top) * scale)
            tail = exp(load_first(source, start + whole, count - whole, 0) - top) * scale
        store_first(target, first + whole, count - whole, tail)
        if stride != 1:
            copy_line(staging, 0, 1, gradient, gradient_row + piece * stride, stride, count)
