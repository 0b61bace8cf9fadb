"""The kernel that is launched for the sigmoid focal loss, on dense tensors."""

import triton
import triton.language as tl

from implementations.kernels.gpu.focal import log_of_one_plus, power
from implementations.kernels.gpu.ledger import (
    BACKWARD,
    PER_POSITION,
    float_from,
    gradient_scale,
    post,
)

BLOCK = tl.constexpr(2048)


@triton.jit
def _terms(logit: tl.tensor, target: tl.tensor, gamma: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The losses and their slopes, seen from the side that the logit leans to."""
    is_positive = logit >= 0
    size = tl.abs(logit)
    against = tl.where(is_positive, 1 - target, target)  # the target's share on the other side
    toward = tl.where(is_positive, target, 1 - target)
    odds = tl.exp(-size)
    likely = 1 / (1 + odds)
    unlikely = odds * likely
    surprise = log_of_one_plus(odds, 1 + odds) + tl.where(against == 0, 0, size * against)
    miss = against * likely + toward * unlikely
    factor = power(miss, gamma)
    # The slope of miss**gamma is gamma * lower * miss'. A vanishing term beats an infinite one.
    lower = miss
    if gamma != 2:
        lower = tl.where(miss < 1e-37, 0, factor / miss)
    pull = tl.where(odds == 0, 0, (against - toward) * (likely * unlikely) * surprise)
    slope = gamma * pull * lower + factor * (against * likely - toward * unlikely)
    return factor * surprise, tl.where(is_positive, slope, -slope)


@triton.jit(
    debug=True,  # without it, asserts are left out
    do_not_specialize=[
        "flags",
        "elements",
        "gamma_bits",
        "positive_bits",
        "negative_bits",
        "share_bits",
    ],
    do_not_specialize_on_alignment=["values"],
)
def sigmoid_loss(
    logits: tl.tensor,
    targets: tl.tensor,
    values: tl.tensor,  # forward writes the loss here, and backward reads the upstream gradient
    gradient: tl.tensor,
    ledger: tl.tensor,
    history: tl.tensor,
    flags: tl.int32,
    elements: tl.int64,
    gamma_bits: tl.int64,
    positive_bits: tl.int64,
    negative_bits: tl.int64,
    share_bits: tl.int64,  # each element's share of the result
    UNIT: tl.constexpr,  # `elements` counts in these, which shows the compiler its alignment
    WITH_GRADIENT: tl.constexpr,
) -> None:
    COMPUTE: tl.constexpr = values.dtype.element_ty
    gamma, share = float_from(gamma_bits, COMPUTE), float_from(share_bits, tl.float64)
    positive, negative = float_from(positive_bits, COMPUTE), float_from(negative_bits, COMPUTE)
    is_forward, is_per_element = (flags & BACKWARD) == 0, (flags & PER_POSITION) != 0
    count = elements * UNIT
    work = count
    if WITH_GRADIENT:
        common_scale, writes = gradient_scale(values, ledger, history, flags)
        work = tl.where(is_forward | writes, count, 0)

    sums = tl.zeros([BLOCK], COMPUTE)
    for block in range(
        tl.program_id(0).to(tl.int64), (work + BLOCK - 1) // BLOCK, tl.num_programs(0)
    ):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        is_inside = offsets < count
        logit = tl.load(logits + offsets, mask=is_inside, other=0).to(COMPUTE)
        target = tl.load(targets + offsets, mask=is_inside, other=0).to(COMPUTE)
        tl.device_assert((target >= 0) & (target <= 1), "target must lie from 0 to 1")
        weight = positive * target + negative * (1 - target)
        losses, slopes = _terms(logit, target, gamma)
        sums += tl.where(is_inside, losses * weight, 0)
        if not WITH_GRADIENT:
            if is_per_element:
                tl.store(values + offsets, losses * weight, mask=is_inside)
        elif writes:
            slopes *= weight * (common_scale * share).to(COMPUTE)
            if is_per_element:
                slopes *= tl.load(values + offsets, mask=is_inside, other=0)
            tl.store(gradient + offsets, slopes, mask=is_inside)

    if is_forward & ((flags & PER_POSITION) == 0):
        total = tl.sum(sums.to(tl.float64), 0) * share
        post(values, ledger, total, tl.full([], 0, tl.float64), flags)
