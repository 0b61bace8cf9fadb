"""The focal loss and its gradient for a block of positions, from their softmax sums."""

import triton
import triton.language as tl


@triton.jit
def power(miss: tl.tensor, gamma: tl.tensor) -> tl.tensor:
    """`miss**gamma`, for `miss` from 0 to 1."""
    if gamma == 2:
        factor = miss * miss
    elif gamma == 0:
        factor = tl.full(miss.shape, 1, miss.dtype)
    else:  # the GPU's division is approximate, and can leave `miss` just above 1
        factor = tl.exp(gamma * tl.log(tl.minimum(miss, 1)))
    return factor


@triton.jit
def log_of_one_plus(excess: tl.tensor, total: tl.tensor) -> tl.tensor:
    """`log(total)`, with the digits that rounding `1 + excess` to `total` lost."""
    return tl.log(total) + (excess - (total - 1)) / total


@triton.jit
def smoothed_terms(
    picked: tl.tensor,
    top: tl.tensor,
    rest: tl.tensor,
    weight: tl.tensor,
    spread: tl.tensor,
    weight_sum: tl.tensor,
    share: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """What a uniform target adds to `position_terms`, where each class gets `share` of it.

    `spread` is the sum of `weight * (top - logit)`.
    """
    own = tl.exp(picked - top)
    total = rest + own
    losses = share * (spread + weight_sum * log_of_one_plus(rest + (own - 1), total))
    scale = share * weight_sum / total
    return losses, scale, scale * own - share * weight


@triton.jit
def position_terms(
    picked: tl.tensor, top: tl.tensor, rest: tl.tensor, weight: tl.tensor, gamma: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each position's loss, the factor on `exp(logit - top)` in its gradient, and its target's.

    `picked` is the target's logit, `top` the largest, and `rest` the sum of `exp(logit - top)`
    without the target, which keeps the digits of `1 - p` where p is nearly 1.
    """
    own = tl.exp(picked - top)
    total = rest + own
    inverse = 1 / total
    p = own * inverse
    miss = rest * inverse
    surprise = (top - picked) + log_of_one_plus(rest + (own - 1), total)

    factor = power(miss, gamma) * weight
    # p * -log(p) / (1 - p) tends to 1 as p does, and to 0 as p does.
    ratio = tl.where(miss < 1e-30, 1, tl.where(p == 0, 0, p * surprise / miss))
    slope = factor * (1 + gamma * ratio)
    return factor * surprise, slope * inverse, -slope * miss


@triton.jit
def shift_for(top: tl.tensor) -> tl.tensor:
    """What to subtract from logits whose largest so far is `top`: -inf would make them NaN."""
    return tl.where(top == -float("inf"), 0, top)


@triton.jit
def gradient_of(
    others: tl.tensor, classes: tl.tensor, label: tl.tensor, at_target: tl.tensor
) -> tl.tensor:
    # An ignored position, whose label is -1, may hold NaN, which a zero scale would not cancel.
    return tl.where(label < 0, 0, tl.where(classes == label, at_target, others))
