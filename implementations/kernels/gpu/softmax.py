"""The kernel that is launched for the focal loss and cross-entropy."""

import triton
import triton.language as tl

from implementations.kernels.gpu import tiles, wide_rows
from implementations.kernels.gpu.focal import position_terms, smoothed_terms
from implementations.kernels.gpu.ledger import (
    BACKWARD,
    BY_WEIGHT,
    PER_POSITION,
    WEIGHTED,
    float_from,
    gradient_scale,
    post,
)

_SIZES = ["flags", "ignore_index", "gamma_bits", "smoothing_bits", "run", "middle", "tile_count"]
_STRIDES = [
    f"{tensor}_{axis}"
    for tensor in ("logits", "gradient")
    for axis in ("class_stride", "step", "middle_stride", "outer_stride")
]


@triton.jit
def _check_weights(weights: tl.tensor, CLASSES: tl.constexpr) -> None:
    for low in range(tl.program_id(0) * 256, CLASSES, tl.num_programs(0) * 256):
        classes = low + tl.arange(0, 256)
        weight = tl.load(weights + classes, mask=classes < CLASSES, other=0)
        is_valid = (weight >= 0) & (weight < float("inf"))
        tl.device_assert(is_valid, "class weights must be finite and at least 0")


@triton.jit(
    debug=True,  # without it, asserts are left out
    do_not_specialize=_SIZES + _STRIDES,
    do_not_specialize_on_alignment=["weights", "values"],
)
def softmax_loss(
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
    smoothing_bits: tl.int64,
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
    SMOOTHS: tl.constexpr,
    WITH_GRADIENT: tl.constexpr,
) -> None:
    """See `plan.Plan` for the sizes, strides and constants."""
    COMPUTE: tl.constexpr = values.dtype.element_ty
    program = tl.program_id(0)
    gamma, smoothing = float_from(gamma_bits, COMPUTE), float_from(smoothing_bits, tl.float64)
    share, is_weighted = (smoothing / CLASSES).to(COMPUTE), (flags & WEIGHTED) != 0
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
        common_scale, writes = gradient_scale(values, ledger, history, flags)
        work = tl.where(is_forward | writes, tile_count, 0)
    if is_forward & is_weighted:
        _check_weights(weights, CLASSES)

    loss_sums = tl.zeros([WIDTH], tl.float64)
    kept_sums = tl.zeros([WIDTH], tl.float64)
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
        own_weight = weight * (1 - smoothing).to(COMPUTE) if SMOOTHS else weight
        losses, scale, at_target = position_terms(picked, top, rest, own_weight, gamma)
        if SMOOTHS:
            spread, weight_sum = tiles.spread_blocks(
                rows, class_stride, is_inside, top, weights, is_weighted, CLASSES, DEPTH
            )
            more_losses, more_scale, more_at_target = smoothed_terms(
                picked, top, rest, weight, spread, weight_sum, share
            )
            losses += more_losses
            scale += more_scale
            at_target += more_at_target
        losses = tl.where(is_kept, losses, 0)
        loss_sums += losses.to(tl.float64)
        counted = tl.where((lane_flags & BY_WEIGHT) != 0, weight, 1)
        kept_sums += tl.where(is_kept, counted, 0).to(tl.float64)
        is_own_value = is_inside & ((lane_flags & PER_POSITION) != 0)

        if not WITH_GRADIENT:
            tl.store(values + positions, losses, mask=is_own_value)
        elif writes:
            upstream = tl.load(values + positions, mask=is_own_value, other=1)
            upstream *= common_scale.to(COMPUTE)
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
                    powers, label, is_inside, top, scale, at_target, share * upstream, weights,
                    is_weighted, CLASSES, DEPTH, SMOOTHS,
                )  # fmt: skip

    if is_forward & ((flags & PER_POSITION) == 0):
        post(values, ledger, tl.sum(loss_sums, 0), tl.sum(kept_sums, 0), flags)
