"""The fused CPU kernels as a differentiable Paddle function and layer."""

from typing import Any

import paddle
from paddle import Tensor
from paddle.base import libpaddle

from implementations import paddle_arguments, paddle_ops
from implementations.arguments import Alpha, Settings, checked_settings
from implementations.kernels.cpu.binding import CpuBinding
from implementations.paddle_arguments import LOSS_DTYPES
from implementations.paddle_layer import FocalLossLayer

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
    """Softmax focal loss, with the arguments of `lossbench.focal_loss`.

    On a GPU, and for an alpha that takes a gradient, stock ops do the work.
    """
    settings = checked_settings(gamma, reduction, ignore_index)
    labels = paddle_arguments.checked_labels(logits, target)
    learns_alpha = isinstance(alpha, Tensor) and not alpha.stop_gradient
    if learns_alpha or labels.size == 0 or not logits.place.is_cpu_place():
        return paddle_ops.focal_loss(logits, labels, alpha=alpha, **settings._asdict())
    weights = None if alpha is None else paddle_arguments.class_weights(alpha, logits)
    if logits.stop_gradient or not paddle.is_grad_enabled():
        return _binding.forward(logits, labels, weights, settings, False)[0]
    return _FusedFocalLoss.apply(logits, _Rest(labels, weights, settings))


class FocalLoss(FocalLossLayer):
    function = staticmethod(focal_loss)


class _PaddleBinding(CpuBinding):
    def new_loss(self, logits: Tensor, shape: Any) -> Tensor:
        return paddle._C_ops.empty(list(shape), LOSS_DTYPES[logits.dtype], _CPU)

    def new_gradient(self, logits: Tensor) -> Tensor:
        return paddle._C_ops.empty(logits.shape, logits.dtype, _CPU)

    def layout(self, logits: Tensor, gradient: Tensor) -> tuple[Any, Any, Any, str]:
        strides = tuple(logits.strides), tuple(gradient.strides)
        return tuple(logits.shape), *strides, _DTYPE_NAMES[logits.dtype]

    def thread_count(self) -> int:
        return self.team.size()


_binding = _PaddleBinding(libpaddle.__file__)


class _Rest:
    """The arguments that take no gradient, out of `PyLayer`'s sight."""

    def __init__(self, labels: Tensor, weights: Tensor | None, settings: Settings) -> None:
        self.labels, self.weights, self.settings = labels, weights, settings


class _FusedFocalLoss(paddle.autograd.PyLayer):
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
        head_start, ctx.head_start = ctx.head_start, None
        return _binding.backward(
            logits, rest.labels, rest.weights, rest.settings, upstream, head_start
        )
