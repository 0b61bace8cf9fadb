"""The sums and the guess that a call's launches pass to each other on the device.

A call has a float64 `ledger`: the mean's divisor, the upstream value that its early gradient is
scaled by, then two sums for each program. A call site has a float64 `history`: its guess of the
next upstream value (NaN while that keeps changing), then the last one.
"""

import triton
import triton.language as tl

LEDGER_HEAD = tl.constexpr(2)
MOST_PROGRAMS = tl.constexpr(8192)

# Bits of `flags`. They are read at run time, so that forward and backward share one binary
# and give the same bits.
WEIGHTED = tl.constexpr(1)
PER_POSITION = tl.constexpr(2)
MEAN = tl.constexpr(4)
BACKWARD = tl.constexpr(8)
GUESSING = tl.constexpr(16)
BY_WEIGHT = tl.constexpr(32)

_BLOCK = tl.constexpr(2048)


@triton.jit
def float_from(bits: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Triton would round a float argument to float32, so float64 bits are passed."""
    return bits.to(tl.int64).to(tl.float64, bitcast=True).to(DTYPE)


@triton.jit
def post(
    values: tl.tensor, ledger: tl.tensor, total: tl.tensor, kept: tl.tensor, flags: tl.tensor
) -> None:
    """Enters a program's sums. A lone program closes the ledger too, and saves a launch."""
    if tl.num_programs(0) == 1:
        _close(values, ledger, total, kept, flags)
    else:
        tl.store(ledger + LEDGER_HEAD + tl.program_id(0), total)
        tl.store(ledger + LEDGER_HEAD + tl.num_programs(0) + tl.program_id(0), kept)


@triton.jit
def _close(
    loss: tl.tensor, ledger: tl.tensor, total: tl.tensor, kept: tl.tensor, flags: tl.tensor
) -> None:
    if (flags & GUESSING) == 0:  # else the early gradient has used the divisor that is there
        tl.store(ledger, kept)
    tl.store(loss, _shared_out(total, kept, flags))


@triton.jit
def _shared_out(amount: tl.tensor, kept: tl.tensor, flags: tl.tensor) -> tl.tensor:
    return tl.where((flags & MEAN) != 0, amount / tl.where(kept == 0, float("inf"), kept), amount)


@triton.jit(do_not_specialize=["programs", "flags"])
def add_up(loss: tl.tensor, ledger: tl.tensor, programs: tl.int32, flags: tl.int32) -> None:
    offsets = tl.arange(0, MOST_PROGRAMS)
    sums = ledger + LEDGER_HEAD + offsets
    total = tl.sum(tl.load(sums, mask=offsets < programs, other=0), 0)
    kept = tl.sum(tl.load(sums + programs, mask=offsets < programs, other=0), 0)
    _close(loss, ledger, total, kept, flags)


@triton.jit(
    do_not_specialize=["positions", "classes", "ignore_index", "flags"],
    do_not_specialize_on_alignment=["weights"],
)
def open_ledger(
    labels: tl.tensor,
    weights: tl.tensor,
    unused_loss: tl.tensor,
    ledger: tl.tensor,
    history: tl.tensor,
    positions: tl.int64,
    classes: tl.int64,
    ignore_index: tl.int64,
    flags: tl.int32,
) -> None:
    """Sums the divisor for an early gradient, and copies the guess, which others may change."""
    program = tl.program_id(0).to(tl.int64)
    weighed_classes = tl.where((flags & BY_WEIGHT) != 0, classes, 0)
    kept = tl.zeros([_BLOCK], tl.float64)
    for first in range(program * _BLOCK, positions, tl.num_programs(0) * _BLOCK):
        offsets = first + tl.arange(0, _BLOCK)
        label = tl.load(labels + offsets, mask=offsets < positions, other=0).to(tl.int64)
        weight = tl.load(weights + label, mask=(label >= 0) & (label < weighed_classes), other=1)
        kept += tl.where((offsets < positions) & (label != ignore_index), weight.to(tl.float64), 0)
    post(unused_loss, ledger, tl.full([], 0, tl.float64), tl.sum(kept, 0), flags)
    if program == 0:
        tl.store(ledger + 1, tl.load(history))


@triton.jit
def gradient_scale(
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
    return _shared_out(upstream, tl.load(ledger), flags), writes
