"""The kernels that are launched.

A call has a float64 `ledger`: the number of kept positions, the upstream value that its early
gradient is scaled by, then two sums for each program. A call site has a float64 `history`: its
guess of the next upstream value (NaN while that keeps changing), then the last one.
"""

import triton
import triton.language as tl

from implementations.kernels.gpu import tiles, wide_rows
from implementations.kernels.gpu.focal import position_terms

LEDGER_HEAD = tl.constexpr(2)
MOST_PROGRAMS = tl.constexpr(8192)

# Bits of `flags`. They are read at run time, so that forward and backward share one binary
# and give the same bits.
WEIGHTED = tl.constexpr(1)
PER_POSITION = tl.constexpr(2)
MEAN = tl.constexpr(4)
BACKWARD = tl.constexpr(8)
GUESSING = tl.constexpr(16)

_BLOCK = tl.constexpr(2048)
_SIZES = ["flags", "ignore_index", "gamma_bits", "run", "middle", "tile_count"]
_STRIDES = [
    f"{tensor}_{axis}"
    for tensor in ("logits", "gradient")
    for axis in ("class_stride", "step", "middle_stride", "outer_stride")
]


@triton.jit(do_not_specialize=["positions", "ignore_index"])
def count_kept(
    labels: tl.tensor,
    ledger: tl.tensor,
    history: tl.tensor,
    positions: tl.int64,
    ignore_index: tl.int64,
) -> None:
    """Opens a zeroed ledger. Its copy of the guess stays put while other calls change theirs."""
    program = tl.program_id(0).to(tl.int64)
    kept = tl.zeros([_BLOCK], tl.int32)
    for first in range(program * _BLOCK, positions, tl.num_programs(0) * _BLOCK):
        offsets = first + tl.arange(0, _BLOCK)
        is_inside = offsets < positions
        kept += (is_inside & (tl.load(labels + offsets, mask=is_inside) != ignore_index)).to(
            tl.int32
        )
    # Whole numbers add up exactly, in any order.
    tl.atomic_add(ledger, tl.sum(kept.to(tl.float64), 0))
    if program == 0:
        tl.store(ledger + 1, tl.load(history))


@triton.jit
def _close(
    loss: tl.tensor, ledger: tl.tensor, total: tl.tensor, kept: tl.tensor, flags: tl.tensor
) -> None:
    tl.store(ledger, kept)
    tl.store(loss, tl.where((flags & MEAN) != 0, total / tl.maximum(kept, 1), total))


@triton.jit(do_not_specialize=["programs", "flags"])
def add_up(loss: tl.tensor, ledger: tl.tensor, programs: tl.int32, flags: tl.int32) -> None:
    offsets = tl.arange(0, MOST_PROGRAMS)
    sums = ledger + LEDGER_HEAD + offsets
    total = tl.sum(tl.load(sums, mask=offsets < programs, other=0), 0)
    kept = tl.sum(tl.load(sums + programs, mask=offsets < programs, other=0), 0)
    _close(loss, ledger, total, kept, flags)


@triton.jit
def _check_weights(weights: tl.tensor, CLASSES: tl.constexpr) -> None:
    for low in range(tl.program_id(0) * 256, CLASSES, tl.num_programs(0) * 256):
        classes = low + tl.arange(0, 256)
        weight = tl.load(weights + classes, mask=classes < CLASSES, other=0)
        is_valid = (weight >= 0) & (weight < float("inf"))
        tl.device_assert(is_valid, "alpha must be finite and at least 0")


@triton.jit
def _gradient_scale(
    values: tl.tensor, ledger: tl.tensor, history: tl.tensor, flags: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """What to multiply the gradient by, and whether this launch has to write it."""
    upstream = tl.full([], 1, tl.float64)
    writes = (flags & BACKWARD) != 0
    if (flags & BACKWARD) == 0:
        upstream = tl.load(ledger + 1)
        writes = upstream == upstream
    elif (flags & PER_POSITION) == 0:
        upstream = tl.load(values).to(tl.float64)
        if (flags & GUESSING) != 0:
            # 0.0 equals -0.0, but would give other bits.
            writes = (upstream != tl.load(ledger + 1)) | (upstream == 0)
            if tl.program_id(0) == 0:
                last = tl.load(history + 1)
                tl.debug_barrier()
                tl.store(history, tl.where(last == upstream, upstream, float("nan")))
                tl.store(history + 1, upstream)
    if (flags & MEAN) != 0:
        upstream = upstream / tl.maximum(tl.load(ledger), 1)
    return upstream, writes


@triton.jit(
    debug=True,  # without it, asserts are left out
    do_not_specialize=_SIZES + _STRIDES,
    do_not_specialize_on_alignment=["weights", "values"],
)
def focal_loss(
    logits: tl.tensor,
    labels: tl.tensor,
    weights: tl.tensor,
    values: tl.tensor,  # forward writes the loss here, and backward reads the upstream gradient
    gradient: tl.tensor,
    ledger: tl.tensor,
    history: tl.tensor,
    flags: tl.int32,
    ignore_index: tl.int64,
    gamma_bits: tl.int64,
    run: tl.int64,
    middle: tl.int64,
    tile_count: tl.int64,
    logits_class_stride: tl.int64,
    logits_step: tl.int64,
    logits_middle_stride: tl.int64,
    logits_outer_stride: tl.int64,
    gradient_class_stride: tl.int64,
    gradient_step: tl.int64,
    gradient_middle_stride: tl.int64,
    gradient_outer_stride: tl.int64,
    CLASSES: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    UNIT: tl.constexpr,
    LAYOUT: tl.constexpr,
    SAME_STRIDES: tl.constexpr,
    WITH_GRADIENT: tl.constexpr,
) -> None:
    """See `plan.Plan` for the sizes, strides and constants."""
    COMPUTE: tl.constexpr = values.dtype.element_ty
    program = tl.program_id(0)
    gamma = gamma_bits.to(tl.int64).to(tl.float64, bitcast=True).to(COMPUTE)
    is_forward = (flags & BACKWARD) == 0
    if LAYOUT == "planes":
        class_stride, step = logits_class_stride * UNIT, 1
        out_class_stride, out_step = gradient_class_stride * UNIT, 1
        run_length = run * UNIT
    elif LAYOUT == "scattered":
        class_stride, step = logits_class_stride, logits_step
        out_class_stride, out_step = gradient_class_stride, gradient_step
        run_length = run
    else:
        class_stride, step = 1, logits_step * UNIT
        out_class_stride, out_step = 1, gradient_step * UNIT
        run_length = run

    work = tile_count
    if WITH_GRADIENT:
        gradient_scale, writes = _gradient_scale(values, ledger, history, flags)
        work = tl.where(is_forward | writes, tile_count, 0)
    if is_forward & ((flags & WEIGHTED) != 0):
        _check_weights(weights, CLASSES)

    loss_sums = tl.zeros([WIDTH], tl.float64)
    kept_counts = tl.zeros([WIDTH], tl.int32)
    lane_flags = tl.zeros([WIDTH], tl.int32) + flags
    tiles_per_run = (run_length + WIDTH - 1) // WIDTH
    for tile in range(program.to(tl.int64), work, tl.num_programs(0)):
        line = tile // tiles_per_run
        first = (tile - line * tiles_per_run) * WIDTH
        outer = line // middle
        inner = line - outer * middle
        start = (outer * logits_outer_stride + inner * logits_middle_stride) * UNIT + first * step
        out_start = (outer * gradient_outer_stride + inner * gradient_middle_stride) * UNIT
        out_start += first * out_step
        lanes = tl.arange(0, WIDTH)
        is_inside = first + lanes < run_length
        positions = line * run_length + first + lanes
        rows = logits + start + lanes * step

        given = tl.load(labels + positions, mask=is_inside, other=0)
        is_skipped = ~is_inside | (given == ignore_index)
        is_class = (given >= 0) & (given < CLASSES)
        tl.device_assert(is_skipped | is_class, "target holds a label outside 0..C-1")
        is_kept = is_class & ~is_skipped
        label = tl.where(is_kept, given, -1).to(tl.int32)
        picked = tl.load(rows + label * class_stride, mask=is_kept, other=0).to(COMPUTE)
        weight = tl.load(weights + label, mask=is_kept & ((lane_flags & WEIGHTED) != 0), other=1)

        if LAYOUT == "wide rows":
            row_label = tl.sum(label, 0)
            row_top, row_rest = wide_rows.sum_row(logits, start, row_label, CLASSES, DEPTH, COMPUTE)
            top = tl.zeros([1], COMPUTE) + row_top
            rest = tl.zeros([1], COMPUTE) + row_rest
        else:
            top, rest, powers = tiles.sum_blocks(
                rows, class_stride, label, is_inside, CLASSES, DEPTH, COMPUTE
            )
        losses, scale, at_target = position_terms(picked, top, rest, weight, gamma)
        losses = tl.where(is_kept, losses, 0)
        loss_sums += losses.to(tl.float64)
        kept_counts += is_kept.to(tl.int32)
        is_own_value = is_inside & ((lane_flags & PER_POSITION) != 0)

        if not WITH_GRADIENT:
            tl.store(values + positions, losses, mask=is_own_value)
        elif writes:
            upstream = tl.load(values + positions, mask=is_own_value, other=1)
            upstream *= gradient_scale.to(COMPUTE)
            scale *= upstream
            at_target = tl.where(is_kept, at_target * upstream, 0)
            if LAYOUT == "wide rows":
                wide_rows.write_row(
                    logits, start, gradient, out_start, row_label, row_top, tl.sum(scale, 0),
                    tl.sum(at_target, 0), CLASSES, DEPTH, SAME_STRIDES,
                )  # fmt: skip
            elif LAYOUT == "odd rows":
                count = tl.minimum(run_length - first, WIDTH).to(tl.int32)
                tiles.write_flat(
                    logits + start, gradient + out_start, count, label, top, scale, at_target,
                    CLASSES, WIDTH, DEPTH,
                )  # fmt: skip
            else:
                tiles.write_blocks(
                    rows, class_stride, gradient + out_start + lanes * out_step, out_class_stride,
                    powers, label, is_inside, top, scale, at_target, CLASSES, DEPTH,
                )  # fmt: skip

    if is_forward & ((flags & PER_POSITION) == 0):
        total, kept = tl.sum(loss_sums, 0), tl.sum(kept_counts.to(tl.float64), 0)
        if tl.num_programs(0) == 1:
            _close(values, ledger, total, kept, flags)
        else:
            tl.store(ledger + LEDGER_HEAD + program, total)
            tl.store(ledger + LEDGER_HEAD + tl.num_programs(0) + program, kept)
