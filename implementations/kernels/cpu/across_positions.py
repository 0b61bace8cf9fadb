"""The kernel for few classes and for `(N, C, H, W)`: each lane holds one position.

A tile of positions is copied into scratch memory, one line per class, whatever the layout.
"""

from typing import Any

from implementations.kernels.cpu.elementary import constant, exp
from implementations.kernels.cpu.focal import labels_at, position_terms
from implementations.kernels.cpu.job import MOST_TILE_POSITIONS, Job, locate
from implementations.kernels.cpu.memory import (
    Pointer,
    copy_line,
    load,
    pointer,
    prefetch,
    stack_bytes,
    store,
    zeros,
)
from implementations.kernels.cpu.simd import (
    full,
    inlined,
    lane_count,
    lane_numbers,
    lane_sum,
    maximum,
    multiply_add,
    to_float64,
    where,
)
from implementations.kernels.cpu.transpose import columns_to_rows, rows_to_columns

_LINE_BYTES = MOST_TILE_POSITIONS * 8


@inlined
def run(
    job: Job, plan: Any, logits: Pointer, gradient: Pointer, tile: Pointer, start: int, stop: int
) -> float:
    """Handles the positions from `start` to `stop`, and returns the sum of their losses."""
    zero = zeros(logits)
    lanes = lane_count(zero)
    classes, block, depth = plan.classes, plan.block, plan.depth
    labels = pointer(stack_bytes(_LINE_BYTES), lane_numbers(zero))
    tops, rests = pointer(stack_bytes(_LINE_BYTES), zero), pointer(stack_bytes(_LINE_BYTES), zero)
    picks, scales = pointer(stack_bytes(_LINE_BYTES), zero), pointer(stack_bytes(_LINE_BYTES), zero)
    # The next tile is fetched while this one's exponentials keep the processor busy.
    position_stride = plan.axes[0, 1]
    fetch_step = lanes if plan.logits_class_stride == 1 else plan.logits_class_stride
    writes_alike = job.gradient != 0 and plan.gradient_class_stride == plan.logits_class_stride
    summed = to_float64(zero)

    for first in range(start, stop, block):
        count = min(block, stop - first)
        in_logits, in_gradient, _ = locate(plan, first)
        for low in range(0, classes, depth):
            height = min(depth, classes - low)
            _read_tile(plan, logits, tile, first, count, low, height)
            for lane in range(0, count, lanes):
                if low == 0:
                    label = labels_at(job, first + lane, count - lane, zero)
                    store(labels, lane, label)
                    top, rest, picked = full(zero, constant(zero, "lowest")), zero, zero
                else:
                    label, picked = load(labels, lane), load(picks, lane)
                    top, rest = load(tops, lane), load(rests, lane)
                earlier_top = top
                for line in range(height):
                    top = maximum(load(tile, line * block + lane), top)
                added = zero
                ahead = low * fetch_step + lane * position_stride
                for line in range(height):
                    prefetch(logits, in_logits + ahead + block * position_stride)
                    if writes_alike:
                        prefetch(gradient, in_gradient + ahead)
                    ahead += fetch_step
                    logit = load(tile, line * block + lane)
                    is_target = label == low + line
                    picked = where(is_target, logit, picked)
                    power = exp(logit - top)
                    store(tile, line * block + lane, power)
                    added = where(is_target, added, added + power)
                if low > 0:
                    added = multiply_add(rest, exp(earlier_top - top), added)
                store(tops, lane, top)
                store(rests, lane, added)
                store(picks, lane, picked)

        for lane in range(0, count, lanes):
            losses, scale, at_target = position_terms(
                job,
                first + lane,
                count - lane,
                load(labels, lane),
                load(picks, lane),
                load(tops, lane),
                load(rests, lane),
            )
            summed += to_float64(losses)
            store(scales, lane, scale)
            store(picks, lane, at_target)
        if not job.gradient:
            continue

        for low in range(0, classes, depth):
            height = min(depth, classes - low)
            if classes > depth:
                _read_tile(plan, logits, tile, first, count, low, height)
            for lane in range(0, count, lanes):
                label, top = load(labels, lane), load(tops, lane)
                scale, at_target = load(scales, lane), load(picks, lane)
                for line in range(height):
                    power = load(tile, line * block + lane)
                    if classes > depth:
                        power = exp(power - top)
                    # An ignored position may hold NaN, which a zero scale would not cancel.
                    is_set = (label == low + line) | (label < 0)
                    store(tile, line * block + lane, where(is_set, at_target, power * scale))
            _write_tile(plan, gradient, tile, first, count, low, height)
    return lane_sum(summed)


def _tile_mover(side: int, transpose: Any) -> Any:
    """Builds the copy between a tile and the logits (side 0) or the gradient (side 1)."""

    @inlined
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
