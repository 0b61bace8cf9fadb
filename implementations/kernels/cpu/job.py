"""The record that tells the threads what to do, and the plan that fits it to a shape."""

from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.extending import intrinsic

from implementations.kernels.cpu.simd import VECTOR_BYTES, Lowering, inlined
from implementations.kernels.layout import position_axes

Job = Any
"""In annotations of compiled code: a `JOB` record."""

MOST_TASKS = 512
MOST_CLASSES = 2**31 - 1  # labels are compared in 32-bit lanes
SCRATCH_BYTES = 32768
"""A thread's working set: it stays in the first-level cache, and on the stack."""
MOST_TILE_POSITIONS = 256
MOST_PIECES = 1024
ELEMENT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}

_MOST_AXES = 63
_TASK_ELEMENTS = 8192  # less than this is not worth waking a thread for
_WIDEST_TRANSPOSED = 40
_FEW_ROWS = 32
_FRESH_BYTES = 2**25  # from here the pages are new, and in the cache from having been zeroed
LEAST_STREAMED_BYTES = 2**23  # a smaller gradient is better left in the cache for its reader

PLAN = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("positions", "classes", "logits_class_stride", "gradient_class_stride"),
            "along_classes",  # whether lanes hold the classes of one row, not one class of many
            "block",  # positions that are worked on together
            "depth",  # classes that the scratch memory holds for each of them
            "lanes",  # as a loop's step, it keeps LLVM from unrolling loops that are short
            "powers_in_gradient",
            "streams",  # whether the gradient is written past the cache
            "task_positions",
            "segments",  # tasks that share one row
            "segment_classes",
            "tasks",
            "axis_count",
        )
    ]
    + [("axes", np.int64, (_MOST_AXES, 3))]
)
JOB = np.dtype(
    [
        (name, np.int64)
        for name in (
            # Addresses. `weights`, `upstream`, `losses` and `gradient` may be 0.
            *("plan", "logits", "labels", "weights", "upstream", "losses", "gradient"),
            *("task_losses", "segment_sums"),
            "ignore_index",
            "summing_segments",  # the first of two rounds, when tasks share a row
            *("shares", "next_share", "refused"),
            "weighs_mean",  # whether the mean divides by the kept weights
            *("elements", "streams"),  # of the sigmoid loss, which has no plan
        )
    ]
    + [
        (name, np.float64)
        for name in (
            *("gamma", "scale", "positive_weight", "negative_weight"),
            "smoothing",
            "smoothing_share",  # each class's part of it
            "weight_sum",
        )
    ]
)


def _record_at(dtype: np.dtype) -> Any:
    record = from_dtype(dtype)

    @intrinsic
    def view(typing: Any, address: Any) -> Lowering:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(record))

        return record(types.intp), lower

    return view


job_at = _record_at(JOB)
plan_at = _record_at(PLAN)


@inlined
def locate(plan: Any, position: int) -> tuple[int, int, int]:
    """A position's offsets in the logits and the gradient, and how many follow it evenly."""
    axes = plan.axes
    in_logits = in_gradient = 0
    run = axes[0, 0] - position
    for axis in range(plan.axis_count - 1):
        outer = position // axes[axis, 0]
        index = position - outer * axes[axis, 0]
        in_logits += index * axes[axis, 1]
        in_gradient += index * axes[axis, 2]
        if axis == 0:
            run = axes[0, 0] - index
        position = outer
    last = plan.axis_count - 1
    return in_logits + position * axes[last, 1], in_gradient + position * axes[last, 2], run


def plan_for(
    shape: tuple[int, ...],
    logits_strides: tuple[int, ...],
    gradient_strides: tuple[int, ...],
    dtype: str,
) -> np.ndarray:
    """A `PLAN` record as bytes.

    It does not depend on the number of threads, so neither do the result's bits.
    """
    classes = shape[1]
    if classes > MOST_CLASSES:
        raise ValueError(f"logits may have at most {MOST_CLASSES:,} classes, got {classes:,}")
    axes = position_axes(shape, logits_strides, gradient_strides)
    positions = int(np.prod([axis.size for axis in axes]))
    element_bytes = ELEMENT_BYTES[dtype]
    width = max(element_bytes, 4)
    lanes, room = VECTOR_BYTES // width, SCRATCH_BYTES // width

    run, step = axes[0].size, axes[0].logits_stride
    is_planar = step < logits_strides[1] and positions >= lanes // 2
    along_classes = classes > _WIDEST_TRANSPOSED and not is_planar
    segments = 1
    if along_classes:
        depth = min(_round_up(classes, lanes), room // 2)
        block = min(lanes, room // 2 // depth)
        if positions < _FEW_ROWS:
            segments = min(-(-classes // room), MOST_TASKS // max(positions, 1))
    else:
        # Long lines stream best, but a tile that holds every class saves computing it again.
        block = room // _round_up(classes, lanes) // (2 * lanes) * (2 * lanes)
        block = min(MOST_TILE_POSITIONS, block if block >= 4 * lanes else 16 * lanes)
        if run % lanes == 0 and run < min(positions, 4 * block):  # no tile straddles two runs
            block = max(size for size in range(lanes, block + 1, lanes) if run % size == 0)
        block = min(block, _round_up(max(positions, 1), lanes))
        depth = room // block // lanes * lanes  # a transposition fills `lanes` lines
    task_positions = _round_up(
        max(-(-_TASK_ELEMENTS // (classes + 4)), -(-positions // MOST_TASKS)), block
    )

    size = positions * classes * element_bytes
    has_packed_rows = (
        classes <= depth
        and [axis.gradient_stride for axis in axes] == [classes]
        and gradient_strides[1] == 1
    )
    plan = np.zeros(1, PLAN)
    for name, value in {
        "positions": positions,
        "classes": classes,
        "logits_class_stride": logits_strides[1],
        "gradient_class_stride": gradient_strides[1],
        "along_classes": along_classes,
        "block": block,
        "depth": depth,
        "lanes": lanes,
        "powers_in_gradient": (
            depth < classes <= depth * MOST_PIECES
            and (segments, gradient_strides[1]) == (1, 1)
            and dtype in ("float32", "float64")
        ),
        "streams": size >= LEAST_STREAMED_BYTES
        and (not along_classes or (has_packed_rows and size < _FRESH_BYTES)),
        "task_positions": task_positions,
        "segments": segments,
        "segment_classes": _round_up(-(-classes // segments), lanes),
        "tasks": -(-positions // task_positions) * segments,
        "axis_count": len(axes),
        "axes": axes + [(0, 0, 0)] * (_MOST_AXES - len(axes)),
    }.items():
        plan[name] = value
    return plan.view(np.uint8)


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
