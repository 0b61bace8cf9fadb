"""Several positions per program, with a block of their classes in registers."""

import triton
import triton.language as tl

from implementations.kernels.gpu.focal import gradient_of, shift_for


@triton.jit
def load_block(
    rows: tl.tensor,
    class_stride: tl.tensor,
    classes: tl.tensor,
    is_inside: tl.tensor,
    CLASSES: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> tl.tensor:
    mask = is_inside[:, None] & (classes[None, :] < CLASSES)
    addresses = rows[:, None] + classes[None, :] * class_stride
    return tl.load(addresses, mask=mask, other=-float("inf")).to(COMPUTE)


@triton.jit
def sum_blocks(
    rows: tl.tensor,
    class_stride: tl.tensor,
    label: tl.tensor,
    is_inside: tl.tensor,
    CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The largest logit, the sum of `exp(logit - largest)` without the target, and its terms.

    The terms are those of the first block: all that there are, if the classes fit in one.
    """
    classes = tl.arange(0, DEPTH)
    block = load_block(rows, class_stride, classes, is_inside, CLASSES, COMPUTE)
    top = tl.max(block, 1)
    powers = tl.exp(block - shift_for(top)[:, None])
    rest = tl.sum(tl.where(classes[None, :] == label[:, None], 0, powers), 1)
    if CLASSES > DEPTH:
        for low in range(DEPTH, CLASSES, DEPTH):
            block = load_block(rows, class_stride, low + classes, is_inside, CLASSES, COMPUTE)
            new_top = tl.maximum(top, tl.max(block, 1))
            added = tl.exp(block - shift_for(new_top)[:, None])
            added = tl.where(low + classes[None, :] == label[:, None], 0, added)
            rest = rest * tl.exp(top - shift_for(new_top)) + tl.sum(added, 1)
            top = new_top
    return top, rest, powers


@triton.jit
def _load_weights(
    weights: tl.tensor, is_weighted: tl.tensor, classes: tl.tensor, CLASSES: tl.constexpr
) -> tl.tensor:
    weight = tl.load(weights + classes, mask=classes < tl.where(is_weighted, CLASSES, 0), other=1)
    return tl.where(classes < CLASSES, weight, 0)


@triton.jit
def spread_blocks(
    rows: tl.tensor,
    class_stride: tl.tensor,
    is_inside: tl.tensor,
    top: tl.tensor,
    weights: tl.tensor,
    is_weighted: tl.tensor,
    CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The sums of `weight * (top - logit)` and of the weights, for label smoothing."""
    spread, weight_sum = tl.zeros_like(top), tl.zeros_like(top)
    for low in range(0, CLASSES, DEPTH):
        classes = low + tl.arange(0, DEPTH)
        block = load_block(rows, class_stride, classes, is_inside, CLASSES, top.dtype)
        weight = _load_weights(weights, is_weighted, classes, CLASSES)
        gaps = tl.where(classes[None, :] < CLASSES, top[:, None] - block, 0)
        spread += tl.sum(gaps * weight[None, :], 1)
        weight_sum += tl.sum(weight, 0)
    return spread, weight_sum


@triton.jit
def write_blocks(
    rows: tl.tensor,
    class_stride: tl.tensor,
    gradient_rows: tl.tensor,
    gradient_class_stride: tl.tensor,
    powers: tl.tensor,
    label: tl.tensor,
    is_inside: tl.tensor,
    top: tl.tensor,
    scale: tl.tensor,
    at_target: tl.tensor,
    cut: tl.tensor,
    weights: tl.tensor,
    is_weighted: tl.tensor,
    CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
    SMOOTHS: tl.constexpr,
) -> None:
    for low in range(0, CLASSES, DEPTH):
        classes = low + tl.arange(0, DEPTH)
        if CLASSES > DEPTH:
            block = load_block(rows, class_stride, classes, is_inside, CLASSES, top.dtype)
            powers = tl.exp(block - top[:, None])
        others = powers * scale[:, None]
        if SMOOTHS:
            others -= cut[:, None] * _load_weights(weights, is_weighted, classes, CLASSES)[None, :]
        values = gradient_of(others, classes[None, :], label[:, None], at_target[:, None])
        addresses = gradient_rows[:, None] + classes[None, :] * gradient_class_stride
        tl.store(addresses, values, mask=is_inside[:, None] & (classes[None, :] < CLASSES))


@triton.jit
def write_flat(
    logits: tl.tensor,
    gradient: tl.tensor,
    count: tl.tensor,
    label: tl.tensor,
    top: tl.tensor,
    scale: tl.tensor,
    at_target: tl.tensor,
    CLASSES: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Writes `count` dense rows of a few odd classes as one run, so that the stores coalesce."""
    elements = tl.arange(0, WIDTH * DEPTH)
    mask = elements < count * CLASSES
    row = tl.minimum(elements // CLASSES, WIDTH - 1)
    block = tl.load(logits + elements, mask=mask, other=0).to(top.dtype)
    values = gradient_of(
        tl.exp(block - tl.gather(top, row, 0)) * tl.gather(scale, row, 0),
        elements % CLASSES,
        tl.gather(label, row, 0),
        tl.gather(at_target, row, 0),
    )
    tl.store(gradient + elements, values, mask=mask)
