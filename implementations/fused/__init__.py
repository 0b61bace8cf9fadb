"""PyTorch losses on our own kernels: Numba on the CPU, Triton on a GPU."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from implementations import modules, torch_arguments, torch_composed
from implementations.arguments import (
    Alpha,
    AnySettings,
    Settings,
    checked_settings,
    cross_entropy_settings,
    sigmoid_settings,
)
from implementations.fused import backends, eager, registered
from implementations.torch_module import LossModule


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
    return _softmax_loss(logits, target, alpha, checked_settings(gamma, reduction, ignore_index))


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    weight: Alpha = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    """PyTorch's `cross_entropy` for class indices, except that nothing kept gives 0, not NaN.

    Shapes and dtypes are as for `focal_loss`. `weight` is `None` or one weight per class, and the
    mean divides by the sum of the kept positions' weights.
    """
    settings = cross_entropy_settings(reduction, ignore_index, label_smoothing)
    return _softmax_loss(logits, target, weight, settings)


def sigmoid_focal_loss(
    logits: Tensor,
    target: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = None,
    reduction: str = "mean",
) -> Tensor:
    """Sigmoid focal loss, for detection and multi-label work (Lin et al. 2017).

    With `p = sigmoid(logit)` and a target `t`, an element's loss is
    `w * (t * (1 - p) + (1 - t) * p)**gamma * BCE(p, t)`.

    Args:
        logits: any shape.
        target: the same shape, with values from 0 to 1.
        gamma: any finite number from 0, which gives binary cross-entropy.
        alpha: `None` for `w = 1`, or from 0 to 1 for `w = alpha * t + (1 - alpha) * (1 - t)`.
            It weighs the positives, whereas the single alpha of `focal_loss` weighs class 0.
        reduction: `"none"`, `"sum"`, or `"mean"` over all elements.
    """
    number, tensor = torch_composed.split_sigmoid_alpha(alpha)
    settings = sigmoid_settings(gamma, number, reduction)
    target = torch_arguments.checked_dense_target(logits, target)
    if tensor is not None or target.requires_grad or not _kernels_can_read(logits, target):
        return torch_composed.sigmoid_loss(logits, target, tensor, settings)
    if torch.compiler.is_compiling() or logits.is_contiguous():
        return _run(logits.contiguous(), target.contiguous(), None, settings)
    # The order of the elements is free, so channels-last tensors need no copy.
    order = sorted(range(logits.ndim), key=logits.stride, reverse=True)
    loss = _run(
        logits.permute(order).contiguous(), target.permute(order).contiguous(), None, settings
    )
    return loss.movedim(list(range(loss.ndim)), order) if reduction == "none" else loss


class FocalLoss(modules.FocalSettings, LossModule):
    """`focal_loss` as a module: `FocalLoss(gamma=2.0, alpha=None)(logits, target)`."""

    function = staticmethod(focal_loss)


class CrossEntropyLoss(modules.CrossEntropySettings, LossModule):
    """`cross_entropy` as a module."""

    function = staticmethod(cross_entropy)


class SigmoidFocalLoss(modules.SigmoidFocalSettings, LossModule):
    """`sigmoid_focal_loss` as a module."""

    function = staticmethod(sigmoid_focal_loss)


def _softmax_loss(logits: Tensor, target: Tensor, alpha: Alpha, settings: Settings) -> Tensor:
    labels = torch_arguments.checked_labels(logits, target)
    if not _kernels_can_read(logits, labels):
        return torch_composed.softmax_loss(logits, labels, alpha, settings)
    if alpha is None:
        return _run(logits, labels, None, settings)
    weights = torch_arguments.class_weights(alpha, logits, settings.weights_name)
    if not weights.requires_grad:
        return _run(logits, labels, weights, settings)
    if settings.smoothing:
        return torch_composed.softmax_loss(logits, labels, weights, settings)
    torch_arguments.check_values(labels, weights, logits.shape[1], settings)
    losses = _run(logits, labels, None, settings._replace(reduction="none"))
    return torch_composed.weigh_and_reduce(losses, labels, weights, settings)


def _kernels_can_read(logits: Tensor, labels: Tensor) -> bool:
    """False on a device without a kernel, and for tensors that are more than their memory."""
    if not (logits.is_cpu or (logits.is_cuda and backends.HAS_TRITON)):
        return False
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return False
    return torch.compiler.is_compiling() or (
        eager.is_plain(logits) and eager.is_plain(labels) and not torch._C._is_tracing()
    )


def _run(logits: Tensor, labels: Tensor, weights: Tensor | None, settings: AnySettings) -> Tensor:
    # A registered op costs more per call than the whole of a small loss, so it serves only
    # those who need to see the call.
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return registered.OPERATORS[type(settings)](logits, labels, weights, *settings)
    return eager.loss(logits, labels, weights, settings)
