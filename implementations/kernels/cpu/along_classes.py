"""The kernel for many classes: a vector holds neighbouring classes of one position.

A block of rows is read in pieces of `plan.depth` classes. The exponentials wait for their scale
in scratch memory if a row is one piece, or else in the gradient itself. Where they fit neither,
they are computed again.
"""

import math
from typing import Any

import numpy as np

from implementations.kernels.cpu.elementary import constant, exp
from implementations.kernels.cpu.focal import labels_at, position_terms
from implementations.kernels.cpu.job import MOST_PIECES, SCRATCH_BYTES, Job, locate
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
    stream_line,
    zeros,
)
from implementations.kernels.cpu.simd import (
    VECTOR_BYTES,
    Vector,
    apart,
    full,
    inlined,
    lane_count,
    lane_maximum,
    lane_numbers,
    lane_sum,
    maximum,
    multiply_add,
    to_float64,
    where,
)

Rows = tuple[Pointer, Pointer, int]
"""Where a piece of each row of a block lies: the memory, each row's offset, and a shift to add."""

_OFFSETS_BYTES = 2 * VECTOR_BYTES
_PIECES_BYTES = 8 * MOST_PIECES
_GRADIENT_LEAD = 2048
_UNSHIFTED: Any = np.intp(0)  # a plain 0 would be a type of its own to Numba


@inlined
def run(
    job: Job,
    plan: Any,
    logits: Pointer,
    gradient: Pointer,
    scratch: Pointer,
    start: int,
    stop: int,
    segment: int,
) -> float:
    """Handles one segment of the rows from `start` to `stop`, and returns their losses' sum."""
    zero = zeros(logits)
    # One number for each row of a block.
    labels = pointer(stack_bytes(VECTOR_BYTES), lane_numbers(zero))
    tops, picks = pointer(stack_bytes(VECTOR_BYTES), zero), pointer(stack_bytes(VECTOR_BYTES), zero)
    sums = scales = pointer(stack_bytes(VECTOR_BYTES), zero)
    spreads = cuts = pointer(stack_bytes(VECTOR_BYTES), zero)
    rows = pointer(stack_bytes(_OFFSETS_BYTES), "int64")
    gradient_rows = pointer(stack_bytes(_OFFSETS_BYTES), "int64")
    slots = pointer(stack_bytes(_OFFSETS_BYTES), "int64")
    packed = pointer(stack_bytes(_OFFSETS_BYTES), "int64")

    piece_tops = pointer(stack_bytes(_PIECES_BYTES), zero)
    staged = pointer(stack_bytes(SCRATCH_BYTES), logits), slots, _UNSHIFTED  # for strided classes
    depth, segments = plan.depth, plan.segments
    low = segment * plan.segment_classes
    high = min(plan.classes, low + plan.segment_classes)
    in_place = job.gradient != 0 and plan.powers_in_gradient != 0
    fetched = gradient if job.gradient and not plan.streams else logits
    for lane in range(plan.block):
        slots[lane], packed[lane] = lane * depth, lane * plan.classes
    summed = to_float64(zero)

    for first in range(start, stop, plan.block):
        count = min(plan.block, stop - first)
        label = labels_at(job, first, count, zero)
        store(labels, 0, label)
        for lane in range(count):
            rows[lane], gradient_rows[lane], _ = locate(plan, first + lane)

        top, rest = full(zero, constant(zero, "lowest")), zero
        store(tops, 0, top)
        if segments == 1 or job.summing_segments:
            for piece in range(low, high, depth):
                block = labels, tops, count, min(depth, high - piece)
                source = _neighbours(plan, block, (logits, rows, piece), staged)
                _raise_tops(plan, block, source)
                powers = scratch, slots, _UNSHIFTED
                if in_place:
                    powers = pointer(job.gradient, zero), gradient_rows, piece
                    piece_tops[piece // depth] = tops[0]
                store(sums, 0, zero)
                _exponentiate(plan, block, source, powers, (fetched, gradient_rows, piece), sums)
                earlier_top, top = top, load(tops, 0)
                rest = multiply_add(rest, exp(earlier_top - top), load(sums, 0))
        if segments > 1:  # then a block is one row
            shared = pointer(job.segment_sums + 16 * first * segments, "float64")
            if job.summing_segments:
                store(sums, 0, rest)
                shared[2 * segment], shared[2 * segment + 1] = tops[0], sums[0]
                continue
            top, rest = _merge_segments(shared, segments, top)
            store(tops, 0, top)

        for lane in range(count):
            offset = max(labels[lane], 0) * plan.logits_class_stride
            picks[lane] = load_one(logits, rows[lane] + offset)
        picked = load_first(picks, 0, count, 0)
        store(spreads, 0, zero)
        for piece in range(0, plan.classes if job.smoothing and not segment else 0, depth):
            block = labels, tops, count, min(depth, plan.classes - piece)
            source = _neighbours(plan, block, (logits, rows, piece), staged)
            _add_spreads(job, plan, block, source, piece, spreads)
        losses, scale, cut, at_target = position_terms(
            job, first, count, label, (picked, top, rest, load(spreads, 0)), segment > 0
        )
        summed += to_float64(losses)
        if not job.gradient:
            continue

        stride = plan.gradient_class_stride
        store(scales, 0, scale)
        store(cuts, 0, cut)
        # Rows that are streamed are first put side by side, to leave as one run.
        written, written_rows = (staged[0], packed) if plan.streams else (gradient, gradient_rows)
        for piece in range(low, high, depth):
            length = min(depth, high - piece)
            block, terms = (labels, tops, count, length), (scales, cuts, piece)
            target = (written, written_rows, piece) if stride == 1 else staged
            if in_place:
                store(scales, 0, scale * exp(piece_tops[piece // depth] - top))
                powers = pointer(job.gradient, zero), gradient_rows, piece
                _scale_powers(job, plan, block, powers, terms, target)
            elif plan.classes <= depth:
                _scale_powers(job, plan, block, (scratch, slots, _UNSHIFTED), terms, target)
            else:
                source = _neighbours(plan, block, (logits, rows, piece), staged)
                _scale_logits(job, plan, block, source, terms, target)
            if stride != 1:
                for lane in range(count):
                    out = gradient_rows[lane] + piece * stride
                    copy_line(staged[0], slots[lane], 1, gradient, out, stride, length)
        store(picks, 0, at_target)
        for lane in range(count):
            if low <= labels[lane] < high:
                store_one(written, written_rows[lane] + labels[lane] * stride, picks[lane])
        if plan.streams:
            stream_line(written, gradient, gradient_rows[0], count * plan.classes)
    return lane_sum(summed) if segment == 0 else 0.0


@inlined
def _neighbours(plan: Any, block: Any, source: Rows, staged: Rows) -> Rows:
    """The piece with its classes side by side: where it lies, or else copied."""
    stride = plan.logits_class_stride
    if stride == 1:
        return source
    (_, _, count, length), (logits, rows, piece), (staging, slots, _) = block, source, staged
    for lane in range(count):
        copy_line(logits, rows[lane] + piece * stride, stride, staging, slots[lane], 1, length)
    return staged


@apart
def _raise_tops(plan: Any, block: Any, source: Rows) -> None:
    (labels, tops, count, length), (logits, rows, shift) = block, source
    zero = zeros(logits)
    lanes, step = lane_count(zero), plan.lanes
    whole = length // lanes * lanes
    for lane in range(count):
        if labels[lane] < 0:
            continue
        index = rows[lane] + shift
        end = index + whole
        # Two running maxima, since one would wait on itself.
        even, odd = full(zero, tops[lane]), load_first(logits, end, length - whole, -math.inf)
        while index + step < end:
            even = maximum(even, load(logits, index))
            odd = maximum(odd, load(logits, index + lanes))
            index += 2 * step
        if index < end:
            even = maximum(even, load(logits, index))
        tops[lane] = lane_maximum(maximum(even, odd))


@apart
def _exponentiate(
    plan: Any, block: Any, source: Rows, target: Rows, fetched: Rows, sums: Pointer
) -> None:
    """Writes `exp(logit - top)` and sums it without the target, fetching what is needed next."""
    (labels, tops, count, length), (logits, rows, shift) = block, source
    (powers, slots, slot_shift), (gradient, gradient_rows, piece) = target, fetched
    zero = zeros(logits)
    lanes, step = lane_count(zero), plan.lanes
    whole = length // lanes * lanes
    ahead = 2 * (plan.depth if plan.classes > plan.depth else plan.block * plan.axes[0, 1])
    for lane in range(count):
        if labels[lane] < 0:
            continue
        row, slot, out = rows[lane] + shift, slots[lane] + slot_shift, gradient_rows[lane] + piece
        top, total = full(zero, tops[lane]), zero
        to_target = (labels[lane] - piece) - lane_numbers(zero)
        index = 0
        while index < whole:
            prefetch(logits, row + index + ahead)
            prefetch(gradient, out + index + _GRADIENT_LEAD)
            power = exp(load(logits, row + index) - top)
            store(powers, slot + index, power)
            total = where(to_target == 0, total, total + power)
            to_target -= lanes
            index += step
        if whole < length:
            power = exp(load_first(logits, row + whole, length - whole, -math.inf) - top)
            store_first(powers, slot + whole, length - whole, power)
            total = where(to_target == 0, total, total + power)
        sums[lane] = lane_sum(total)


@inlined
def _weights_at(job: Job, like: Vector, index: int, count: int) -> Vector:
    return load_first(pointer(job.weights, like), index, count, 0) if job.weights else full(like, 1)


@apart
def _add_spreads(
    job: Job, plan: Any, block: Any, source: Rows, piece: int, spreads: Pointer
) -> None:
    """Adds `weight * (top - logit)` over a piece, for label smoothing."""
    (labels, tops, count, length), (logits, rows, shift) = block, source
    zero = zeros(logits)
    for lane in range(count):
        total, top = zero, tops[lane]
        for index in range(0, length if labels[lane] >= 0 else 0, plan.lanes):
            gaps = top - load_first(logits, rows[lane] + shift + index, length - index, top)
            total = multiply_add(gaps, _weights_at(job, zero, piece + index, length - index), total)
        spreads[lane] += lane_sum(total)


def _scaler(power_of: Any) -> Any:
    """Builds the loop that writes `scale * power_of(value, top)`, and zeros for an ignored row."""

    @apart
    def scale_rows(job: Job, plan: Any, block: Any, source: Rows, terms: Any, target: Rows) -> None:
        (labels, tops, count, length), (scales, cuts, piece) = block, terms
        (values, rows, shift), (gradient, gradient_rows, gradient_shift) = source, target
        zero = zeros(values)
        lanes, step = lane_count(zero), plan.lanes
        whole = length // lanes * lanes
        for lane in range(count):
            row, out = rows[lane] + shift, gradient_rows[lane] + gradient_shift
            top, scale = full(zero, tops[lane]), full(zero, scales[lane])
            index, tail = 0, zero
            if labels[lane] < 0:
                while index < whole:
                    store(gradient, out + index, zero)
                    index += step
            elif job.smoothing:
                for index in range(0, length, step):
                    left = length - index
                    scaled = power_of(load_first(values, row + index, left, 0), top) * scale
                    cut = _weights_at(job, zero, piece + index, left) * cuts[lane]
                    store_first(gradient, out + index, left, scaled - cut)
                continue
            else:
                while index < whole:
                    store(gradient, out + index, power_of(load(values, row + index), top) * scale)
                    index += step
                tail = power_of(load_first(values, row + whole, length - whole, 0), top) * scale
            if whole < length:
                store_first(gradient, out + whole, length - whole, tail)

    return scale_rows


_scale_powers = _scaler(inlined(lambda power, top: power))
_scale_logits = _scaler(inlined(lambda logit, top: exp(logit - top)))


@inlined
def _merge_segments(shared: Pointer, segments: int, top: Vector) -> tuple[Vector, Vector]:
    rest = full(top, 0)
    for segment in range(segments):
        top = maximum(shared[2 * segment], top)
    for segment in range(segments):
        rest += exp(shared[2 * segment] - top) * shared[2 * segment + 1]
    return top, rest
