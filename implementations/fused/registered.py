"""The kernels as registered operators, for `torch.compile`, `torch.export` and dispatch modes."""

from typing import Any

import torch
from torch import Tensor

from implementations.arguments import Settings
from implementations.fused import backends, eager
from implementations.torch_arguments import LOSS_DTYPES, checked_labels, class_weights

_ARGUMENTS = (
    "Tensor logits, Tensor labels, Tensor? weights, float gamma, str reduction, int ignore_index"
)
_library = torch.library.Library("lossbench", "DEF")
# The gradient's strides follow the logits', so a compiler must not lay those out anew.
_TAGS = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)
_library.define(f"focal_loss({_ARGUMENTS}) -> Tensor", tags=_TAGS)
_library.define(f"focal_loss_backward(Tensor upstream, {_ARGUMENTS}) -> Tensor", tags=_TAGS)

focal_loss = torch.ops.lossbench.focal_loss.default
focal_loss_backward = torch.ops.lossbench.focal_loss_backward.default


def _checked(
    logits: Tensor, labels: Tensor, weights: Tensor | None, *settings: Any
) -> tuple[Tensor, Tensor, Tensor | None, Settings]:
    """Anyone can call an operator, and the kernels trust the shapes that they are given."""
    labels = checked_labels(logits, labels)
    weights = None if weights is None else class_weights(weights, logits)
    return logits, labels, weights, Settings(*settings)


def _forward(logits: Tensor, *rest: Any) -> Tensor:
    return backends.for_tensor(logits).forward(*_checked(logits, *rest), False)[0]


def _backward(upstream: Tensor, logits: Tensor, *rest: Any) -> Tensor:
    return backends.for_tensor(logits).backward(*_checked(logits, *rest), upstream, None)


def _fake_forward(
    logits: Tensor, labels: Tensor, weights: Any, gamma: float, reduction: str, ignore_index: int
) -> Tensor:
    shape = labels.shape if reduction == "none" else ()
    return logits.new_empty(shape, dtype=LOSS_DTYPES[logits.dtype])


def _fake_backward(upstream: Tensor, logits: Tensor, *rest: Any) -> Tensor:
    return torch.empty_like(logits)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.settings = Settings(*inputs[3:])


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    logits, labels, weights = ctx.saved_tensors
    if torch.is_grad_enabled():
        gradient = eager.composed_gradient(logits, labels, weights, ctx.settings, upstream)
    else:
        gradient = focal_loss_backward(upstream, logits, labels, weights, *ctx.settings)
    return gradient, None, None, None, None, None


for _device in ("CPU", "CUDA"):
    _library.impl("focal_loss", _forward, _device)
    _library.impl("focal_loss_backward", _backward, _device)
torch.library.register_fake(focal_loss, _fake_forward, lib=_library)
torch.library.register_fake(focal_loss_backward, _fake_backward, lib=_library)
torch.library.register_autograd(focal_loss, _differentiate, setup_context=_save, lib=_library)
