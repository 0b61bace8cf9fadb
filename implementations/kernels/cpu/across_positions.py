"""The kernel for few classes and for `(N, C, H, W)`: each lane holds one position.

A tile in scratch memory has one line for each of `plan.depth` classes, and `plan.block` positions
in a line. Planes are read and written where they lie; other layouts are copied through the tile.
"""

from typing import Any

from implementations.kernels.cpu.elementary import constant, exp
from implementations.kernels.cpu.focal import labels_at, position_terms
from implementations.kernels.cpu.job import MOST_TILE_POSITIONS, Job, locate
from implementations.kernels.cpu.memory import (
    Pointer,
    copy_line,
    elements_to_boundary,
    in_pairs,
    load,
    pointer,
    prefetch,
    stack_bytes,
    store,
    store_or_stream,
    zeros,
)
from implementations.kernels.cpu.simd import (
    apart,
    full,
    inlined,
    lane_count,
    lane_numbers,
    lane_sum,
    maximum,
    to_float64,
    where,
)
from implementations.kernels.cpu.transpose import columns_to_rows, rows_to_columns

# Lines of `state`, which holds one number of each kind for every position of the tile.
_TOP, _REST, _PICKED, _SPREAD, _SPREAD_TOP, _SCALE, _CUT, _AT_TARGET = (
    line * MOST_TILE_POSITIONS for line in range(8)
)
_STATE_BYTES, _LABELS_BYTES = 8 * 8 * MOST_TILE_POSITIONS, 8 * MOST_TILE_POSITIONS


@inlined
def run(
    job: Job, plan: Any, logits: Pointer, gradient: Pointer, tile: Pointer, start: int, stop: int
) -> float:
    """Handles the positions from `start` to `stop`, and returns the sum of their losses."""
    zero = zeros(logits)
    lanes = lane_count(zero)
    classes, block, depth = plan.classes, plan.block, plan.depth
    labels = pointer(stack_bytes(_LABELS_BYTES), lane_numbers(zero))
    state = pointer(stack_bytes(_STATE_BYTES), zero)
    class_stride, out_stride = plan.logits_class_stride, plan.gradient_class_stride
    total = 0.0

    for first in range(start, stop, block):
        count = min(block, stop - first)
        in_logits, in_gradient, run_length = locate(plan, first)
        is_whole = run_length >= count and count % lanes == 0
        is_plane = is_whole and plan.axes[0, 1] == 1 and plan.axes[0, 2] == 1
        streams = is_plane and plan.streams != 0
        for lane in range(0, count, lanes):
            store(labels, lane, labels_at(job, first + lane, count - lane, zero))
            store(state, _TOP + lane, full(zero, constant(zero, "lowest")))
            store(state, _REST + lane, zero)
            store(state, _PICKED + lane, zero)
        weight_so_far = 0.0

        for low in range(0, classes, depth):
            height = min(depth, classes - low)
            source, out = in_logits + low * class_stride, in_gradient + low * out_stride
            if is_plane:
                _raise_tops(plan, logits, source, class_stride, tile, state, count, low, height)
            else:
                _read_tile(plan, logits, tile, first, count, low, height)
                _raise_tops(plan, tile, 0, block, tile, state, count, low, height)
            if job.smoothing:
                weight_so_far += _add_spread(
                    job, plan, tile, state, count, low, height, weight_so_far
                )
            written, out = (gradient, out) if job.gradient and not streams else (logits, source)
            _exponentiate(
                plan, tile, labels, state, count, low, height, logits, source, written, out
            )
        total += _finish(job, in_pairs(state), first, count)
        if not job.gradient:
            continue

        for low in range(0, classes, depth):
            height = min(depth, classes - low)
            if classes > depth:
                _read_tile(plan, logits, tile, first, count, low, height)
            if is_plane:
                out = in_gradient + low * out_stride
                _scale(
                    job,
                    plan,
                    tile,
                    labels,
                    state,
                    count,
                    low,
                    height,
                    gradient,
                    out,
                    out_stride,
                    streams,
                )
            else:
                _scale(job, plan, tile, labels, state, count, low, height, tile, 0, block, False)
                _write_tile(plan, gradient, tile, first, count, low, height)
    return total


@apart
def _raise_tops(
    plan: Any,
    source: Pointer,
    start: int,
    stride: int,
    tile: Pointer,
    state: Pointer,
    count: int,
    low: int,
    height: int,
) -> None:
    """Brings lines into the tile, and raises each position's largest logit to cover them."""
    block, lanes = plan.block, plan.lanes
    for lane in range(0, count, lanes):
        top = earlier_top = load(state, _TOP + lane)
        index, place = start + lane, lane
        while place < height * block:
            logit = load(source, index)
            store(tile, place, logit)
            top = maximum(top, logit)
            index += stride
            place += block
        store(state, _TOP + lane, top)
        if low > 0:
            store(state, _REST + lane, load(state, _REST + lane) * exp(earlier_top - top))


@inlined
def _weight_of(job: Job, tile: Pointer, index: int) -> float:
    return pointer(job.weights, tile)[index] if job.weights else 1.0


@apart
def _add_spread(
    job: Job,
    plan: Any,
    tile: Pointer,
    state: Pointer,
    count: int,
    low: int,
    height: int,
    weight_so_far: float,
) -> float:
    """Adds the tile's `weight * (top - logit)` to each spread, and returns its classes' weight."""
    weight_sum = 0.0
    for lane in range(0, count, plan.lanes):
        top, spread, weight_sum = load(state, _TOP + lane), zeros(tile), 0.0
        for line in range(height):
            weight = _weight_of(job, tile, low + line)
            spread += (top - load(tile, line * plan.block + lane)) * weight
            weight_sum += weight
        if low > 0:
            rise = top - load(state, _SPREAD_TOP + lane)
            spread += load(state, _SPREAD + lane) + rise * weight_so_far
        store(state, _SPREAD + lane, spread)
        store(state, _SPREAD_TOP + lane, top)
    return weight_sum


@apart
def _exponentiate(
    plan: Any,
    tile: Pointer,
    labels: Pointer,
    state: Pointer,
    count: int,
    low: int,
    height: int,
    logits: Pointer,
    source: int,
    written: Pointer,
    out: int,
) -> None:
    """Turns the tile into `exp(logit - top)`, and meanwhile fetches the memory needed next."""
    block, lanes, step = plan.block, plan.lanes, plan.axes[0, 1]
    # Fetches go through memory in order, a line of the tile at a time, which DRAM serves best.
    jump = 0 if plan.logits_class_stride == 1 else plan.logits_class_stride - block
    source += 2 * block * step
    out += block * step
    fetched, line_end = 0, block
    for lane in range(0, count, lanes):
        top, picked = load(state, _TOP + lane), load(state, _PICKED + lane)
        to_target, added = load(labels, lane) - low, zeros(tile)
        place = lane
        while place < height * block:
            prefetch(logits, source + fetched)
            prefetch(written, out + fetched)
            logit = load(tile, place)
            power = exp(logit - top)
            store(tile, place, power)
            picked = where(to_target == 0, logit, picked)
            added = where(to_target == 0, added, added + power)
            to_target -= 1
            place += block
            fetched += lanes
            if fetched == line_end:
                fetched += jump
                line_end = fetched + block
        store(state, _PICKED + lane, picked)
        store(state, _REST + lane, load(state, _REST + lane) + added)


@apart
def _finish(job: Job, state: Pointer, first: int, count: int) -> float:
    zero = zeros(state)
    summed = to_float64(zero)
    for lane in range(0, count, lane_count(zero)):
        label = labels_at(job, first + lane, count - lane, zero)
        picked = load(state, _PICKED + lane)
        top, rest = load(state, _TOP + lane), load(state, _REST + lane)
        sums = picked, top, rest, load(state, _SPREAD + lane)
        losses, scale, cut, at_target = position_terms(
            job, first + lane, count - lane, label, sums, False
        )
        summed += to_float64(losses)
        store(state, _SCALE + lane, scale)
        store(state, _CUT + lane, cut)
        store(state, _AT_TARGET + lane, at_target)
    return lane_sum(summed)


@apart
def _scale(
    job: Job,
    plan: Any,
    tile: Pointer,
    labels: Pointer,
    state: Pointer,
    count: int,
    low: int,
    height: int,
    target: Pointer,
    start: int,
    stride: int,
    streams: bool,
) -> None:
    """Writes the gradient's lines. The tile holds logits again if the classes overflowed it."""
    block, lanes, holds_logits = plan.block, plan.lanes, plan.classes > plan.depth
    smooths = job.smoothing != 0
    for line in range(height):
        lane, first = 0, start + line * stride
        is_streamed = streams and elements_to_boundary(target, first) == 0
        weight = _weight_of(job, tile, low + line) if smooths else 0.0
        while lane < count:
            label, power = load(labels, lane), load(tile, line * block + lane)
            if holds_logits:
                power = exp(power - load(state, _TOP + lane))
            # An ignored position may hold NaN, which a zero scale would not cancel.
            is_set = (label == low + line) | (label < 0)
            scaled = power * load(state, _SCALE + lane)
            if smooths:
                scaled -= load(state, _CUT + lane) * weight
            value = where(is_set, load(state, _AT_TARGET + lane), scaled)
            store_or_stream(target, first + lane, value, is_streamed)
            lane += lanes


def _tile_mover(side: int, transpose: Any) -> Any:
    """Builds the copy between a tile and the logits (side 0) or the gradient (side 1)."""

    @apart
    def move(
        plan: Any, tensor: Pointer, tile: Pointer, first: int, count: int, low: int, height: int
    ) -> None:
        lanes, block = lane_count(zeros(tile)), plan.block
        class_stride = plan.gradient_class_stride if side else plan.logits_class_stride
        step = plan.axes[0, 1 + side]
        done = 0
        while done < count:
            place = locate(plan, first + done)
            start = place[side] + low * class_stride
            end = min(count, done + place[2])
            while class_stride == 1 and done + lanes <= end:
                for line in range(0, height, lanes):
                    length, column = height - line, line * block + done
                    if length <= 2:
                        transpose(tensor, start + line, step, length, tile, column, block, 2)
                    elif length <= 4:
                        transpose(tensor, start + line, step, length, tile, column, block, 4)
                    elif length <= 8:
                        transpose(tensor, start + line, step, length, tile, column, block, 8)
                    else:
                        transpose(tensor, start + line, step, length, tile, column, block, 16)
                start += lanes * step
                done += lanes
            if done < end:
                for line in range(height):
                    in_tensor, in_tile = start + line * class_stride, line * block + done
                    if side:
                        copy_line(tile, in_tile, 1, tensor, in_tensor, step, end - done)
                    else:
                        copy_line(tensor, in_tensor, step, tile, in_tile, 1, end - done)
            done = end

    return move


_read_tile = _tile_mover(0, rows_to_columns)
_write_tile = _tile_mover(1, columns_to_rows)
