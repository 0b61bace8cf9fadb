"""PyTorch focal loss on our own kernels: Numba on the CPU, Triton on a GPU."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from implementations import gather, torch_arguments, torch_composed
from implementations.arguments import Alpha, Settings, checked_settings
from implementations.fused import backends, eager, registered
from implementations.torch_module import FocalLossModule

__all__ = ["FocalLoss", "focal_loss"]


def focal_loss(
    logits: Tensor,
    target: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """Softmax focal loss (Lin et al. 2017, arXiv:1708.02002).

    With `p = softmax(logits, axis 1)[target]`, a position's loss is
    `-alpha[target] * (1 - p)**gamma * log(p)`.

    Args:
        logits: `(N, C)` or `(N, C, d1, ...)`, with any strides.
        target: class indices of any integer dtype, `(N,)` or `(N, d1, ...)`. A class axis of
            size 1 is accepted.
        gamma: any finite number from 0, which gives cross-entropy.
        alpha: `None`, one weight per class, or one number `a` strictly between 0 and 1. That
            number weighs class 0, not the positives: every other class gets `1 - a`.
        reduction: `"none"`, `"sum"`, or `"mean"` over the positions that are not ignored.
        ignore_index: the label of positions that get no loss and no gradient.

    Returns:
        The loss, in float64 for float64 logits and otherwise in float32. It is 0 when no position
        is kept.
    """
    settings = checked_settings(gamma, reduction, ignore_index)
    labels = torch_arguments.checked_labels(logits, target)
    if not _kernels_can_read(logits, labels):
        return gather.focal_loss(logits, labels, alpha=alpha, **settings._asdict())
    weights = None if alpha is None else torch_arguments.class_weights(alpha, logits)
    if weights is not None and weights.requires_grad:
        torch_arguments.check_values(labels, weights, logits.shape[1], settings.ignore_index)
        losses = _run(logits, labels, None, settings._replace(reduction="none"))
        return torch_composed.weigh_and_reduce(losses, labels, weights, settings)
    return _run(logits, labels, weights, settings)


class FocalLoss(FocalLossModule):
    """`focal_loss` as a module: `FocalLoss(gamma=2.0, alpha=None)(logits, target)`."""

    function = staticmethod(focal_loss)


def _kernels_can_read(logits: Tensor, labels: Tensor) -> bool:
    """False on a device without a kernel, and for tensors that are more than their memory."""
    if not (logits.is_cpu or (logits.is_cuda and backends.HAS_TRITON)):
        return False
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return False
    return torch.compiler.is_compiling() or (
        eager.is_plain(logits) and eager.is_plain(labels) and not torch._C._is_tracing()
    )


def _run(logits: Tensor, labels: Tensor, weights: Tensor | None, settings: Settings) -> Tensor:
    # A registered op costs more per call than the whole of a small loss, so it serves only
    # those who need to see the call.
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return registered.focal_loss(logits, labels, weights, *settings)
    return eager.focal_loss(logits, labels, weights, settings)
