"""One row per program, streamed twice: once for its sums and once for its gradient.

The unaligned ends of the row are peeled off, so that the rest moves 16 bytes at a time.
"""

import triton
import triton.language as tl

from implementations.kernels.gpu.focal import gradient_of, shift_for

_ALIGNMENT = tl.constexpr(8)


@triton.jit
def _peel(
    row: tl.tensor, CLASSES: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The body's offset, its first class and its length, and the classes at the two ends."""
    start = (row + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
    head = (start - row).to(tl.int32)
    length = (CLASSES - head) // _ALIGNMENT * _ALIGNMENT
    ends = tl.arange(0, 2 * _ALIGNMENT)
    return start, head, length, tl.where(ends < head, ends, ends + length)


@triton.jit
def sum_row(
    logits: tl.tensor,
    row: tl.tensor,
    label: tl.tensor,
    CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
    COMPUTE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The largest logit, and the sum of `exp(logit - largest)` without the target."""
    start, head, length, ends = _peel(row, CLASSES)
    edge = tl.load(logits + row + ends, mask=ends < CLASSES, other=-float("inf")).to(COMPUTE)
    top = tl.max(edge, 0)
    rest = tl.sum(tl.where(ends == label, 0, tl.exp(edge - shift_for(top))), 0)
    for low in range(0, CLASSES, DEPTH):
        offsets = low + tl.arange(0, DEPTH)
        block = tl.load(
            logits + start + offsets,
            mask=offsets < length,
            other=-float("inf"),
            eviction_policy="evict_last",
        ).to(COMPUTE)
        new_top = tl.maximum(top, tl.max(block, 0))
        added = tl.where(offsets == label - head, 0, tl.exp(block - shift_for(new_top)))
        rest = rest * tl.exp(top - shift_for(new_top)) + tl.sum(added, 0)
        top = new_top
    return top, rest


@triton.jit
def write_row(
    logits: tl.tensor,
    row: tl.tensor,
    gradient: tl.tensor,
    gradient_row: tl.tensor,
    label: tl.tensor,
    top: tl.tensor,
    scale: tl.tensor,
    at_target: tl.tensor,
    CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
    SAME_STRIDES: tl.constexpr,
) -> None:
    start, head, length, ends = _peel(row, CLASSES)
    gradient_start = start if SAME_STRIDES else gradient_row + head
    last: tl.constexpr = (CLASSES - 1) // DEPTH * DEPTH
    # Backwards, because the end of the row is the likeliest to be still in the cache.
    for done in range(0, CLASSES, DEPTH):
        offsets = last - done + tl.arange(0, DEPTH)
        mask = offsets < length
        block = tl.load(logits + start + offsets, mask=mask, other=0, eviction_policy="evict_first")
        powers = tl.exp(block.to(top.dtype) - top)
        values = gradient_of(powers * scale, offsets + head, label, at_target)
        tl.store(gradient + gradient_start + offsets, values, mask=mask)
    edge = tl.load(logits + row + ends, mask=ends < CLASSES, other=0).to(top.dtype)
    edge_values = gradient_of(tl.exp(edge - top) * scale, ends, label, at_target)
    tl.store(gradient + gradient_row + ends, edge_values, mask=ends < CLASSES)
