"""The fused CPU kernels as differentiable Paddle functions and layers.

On a GPU, and for weights that take a gradient, stock ops do the work.
"""

from typing import Any

import paddle
from paddle import Tensor
from paddle.base import libpaddle

from implementations import modules, paddle_arguments, paddle_ops
from implementations.arguments import (
    Alpha,
    AnySettings,
    Settings,
    checked_settings,
    cross_entropy_settings,
    sigmoid_settings,
)
from implementations.kernels.cpu.binding import CpuBinding
from implementations.paddle_arguments import LOSS_DTYPES, is_learned
from implementations.paddle_layer import LossLayer

_DTYPE_NAMES = {dtype: str(dtype).removeprefix("paddle.") for dtype in LOSS_DTYPES}
_CPU = paddle.CPUPlace()


def focal_loss(
    logits: Tensor,
    target: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """Softmax focal loss, with the arguments of `lossbench.focal_loss`."""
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
    """Cross-entropy, with the arguments of `lossbench.cross_entropy`."""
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
    """Sigmoid focal loss, with the arguments of `lossbench.sigmoid_focal_loss`."""
    target = paddle_arguments.checked_dense_target(logits, target)
    if isinstance(alpha, Tensor) or is_learned(target) or not _has_kernel(logits):
        return paddle_ops.sigmoid_focal_loss(
            logits, target, gamma=gamma, alpha=alpha, reduction=reduction
        )
    settings = sigmoid_settings(gamma, alpha, reduction)
    dense = logits if logits.is_contiguous() else logits.clone()
    return _run(dense.contiguous(), target.contiguous(), None, settings)


class FocalLoss(modules.FocalSettings, LossLayer):
    function = staticmethod(focal_loss)


class CrossEntropyLoss(modules.CrossEntropySettings, LossLayer):
    function = staticmethod(cross_entropy)


class SigmoidFocalLoss(modules.SigmoidFocalSettings, LossLayer):
    function = staticmethod(sigmoid_focal_loss)


def _has_kernel(logits: Tensor) -> bool:
    return logits.place.is_cpu_place() and 0 not in logits.shape


def _softmax_loss(logits: Tensor, target: Tensor, alpha: Alpha, settings: Settings) -> Tensor:
    labels, weights = paddle_arguments.checked_labels(logits, target), None
    if is_learned(alpha) or not _has_kernel(logits):
        return paddle_ops.softmax_loss(logits, labels, alpha, settings)
    if alpha is not None:
        weights = paddle_arguments.class_weights(alpha, logits, settings.weights_name)
    return _run(logits, labels, weights, settings)


def _run(logits: Tensor, labels: Tensor, weights: Tensor | None, settings: AnySettings) -> Tensor:
    if logits.stop_gradient or not paddle.is_grad_enabled():
        return _binding.forward(logits, labels, weights, settings, False)[0]
    rest = _Rest(labels, weights, settings)
    loss = _FusedLoss.apply(logits, rest)
    loss._register_grad_hook(rest.refuse_second_backward)
    return loss


class _PaddleBinding(CpuBinding):
    def new_loss(self, logits: Tensor, shape: Any) -> Tensor:
        return paddle._C_ops.empty(list(shape), LOSS_DTYPES[logits.dtype], _CPU)

    def new_gradient(self, logits: Tensor) -> Tensor:
        return paddle._C_ops.empty(logits.shape, logits.dtype, _CPU)

    def dtype_name(self, tensor: Tensor) -> str:
        return _DTYPE_NAMES[tensor.dtype]

    def layout(self, logits: Tensor, gradient: Tensor) -> tuple[Any, Any, Any, str]:
        strides = tuple(logits.strides), tuple(gradient.strides)
        return tuple(logits.shape), *strides, _DTYPE_NAMES[logits.dtype]

    def thread_count(self) -> int:
        return self.team.size()


_binding = _PaddleBinding(libpaddle.__file__)


class _Rest:
    """The arguments that take no gradient, out of `PyLayer`'s sight."""

    def __init__(self, labels: Tensor, weights: Tensor | None, settings: AnySettings) -> None:
        self.labels, self.weights, self.settings = labels, weights, settings
        self.has_run_backward = False

    def refuse_second_backward(self, upstream: Tensor) -> Tensor:
        """Paddle 3.3 crashes the interpreter on a second backward pass through any `PyLayer`."""
        if self.has_run_backward:
            raise RuntimeError(
                "Paddle cannot run backward twice through a fused loss: "
                "compute the loss again, or take it from implementations.paddle_ops"
            )
        return upstream


class _FusedLoss(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, rest: _Rest) -> Tensor:
        loss, ctx.head_start = _binding.forward(
            logits, rest.labels, rest.weights, rest.settings, True
        )
        ctx.save_for_backward(logits)
        ctx.rest, ctx.versions = rest, (logits.inplace_version, rest.labels.inplace_version)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        (logits,), rest = ctx.saved_tensor(), ctx.rest
        if ctx.versions != (logits.inplace_version, rest.labels.inplace_version):
            raise RuntimeError("logits or target was modified in place before backward")
        head_start, ctx.head_start, rest.has_run_backward = ctx.head_start, None, True
        return _binding.backward(
            logits, rest.labels, rest.weights, rest.settings, upstream, head_start
        )
