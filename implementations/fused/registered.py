"""The kernels as registered operators, for `torch.compile`, `torch.export` and dispatch modes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from implementations.arguments import Settings, SigmoidSettings
from implementations.fused import backends, eager
from implementations.torch_arguments import (
    LOSS_DTYPES,
    checked_dense_target,
    checked_labels,
    class_weights,
)

_library = torch.library.Library("lossbench", "DEF")
# The gradient's strides follow the logits', so a compiler must not lay those out anew.
_TAGS = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)

Tensors = tuple[Tensor, Tensor, Tensor | None]


def _softmax_tensors(logits: Tensor, target: Tensor, weights: Tensor | None) -> Tensors:
    labels = checked_labels(logits, target)
    return logits, labels, None if weights is None else class_weights(weights, logits)


def _sigmoid_tensors(logits: Tensor, target: Tensor, weights: Tensor | None) -> Tensors:
    return logits.contiguous(), checked_dense_target(logits, target).contiguous(), None


def _register(name: str, kind: Any, checked: Callable[..., Tensors]) -> Any:
    """Defines `name(logits, target, weights, *settings)` and its backward operator.

    Anyone can call an operator, and the kernels trust their shapes, so `checked` sees them first.
    """
    fields = ", ".join(f"{type_.__name__} {field}" for field, type_ in kind.__annotations__.items())
    arguments = f"Tensor logits, Tensor target, Tensor? weights, {fields}"
    _library.define(f"{name}({arguments}) -> Tensor", tags=_TAGS)
    _library.define(f"{name}_backward(Tensor upstream, {arguments}) -> Tensor", tags=_TAGS)
    operator = getattr(torch.ops.lossbench, name).default
    backward_operator = getattr(torch.ops.lossbench, f"{name}_backward").default

    def forward(*given: Any) -> Tensor:
        backend = backends.for_tensor(given[0])
        return backend.forward(*checked(*given[:3]), kind(*given[3:]), False)[0]

    def backward(upstream: Tensor, *given: Any) -> Tensor:
        (logits, target, weights), settings = checked(*given[:3]), kind(*given[3:])
        shape = target.shape if settings.reduction == "none" else ()
        upstream = upstream.to(logits.device, LOSS_DTYPES[logits.dtype]).expand(shape)
        return backends.for_tensor(logits).backward(
            logits, target, weights, settings, upstream, None
        )

    def fake_forward(logits: Tensor, target: Tensor, weights: Any, *settings: Any) -> Tensor:
        shape = target.shape if kind(*settings).reduction == "none" else ()
        return logits.new_empty(shape, dtype=LOSS_DTYPES[logits.dtype])

    def fake_backward(upstream: Tensor, logits: Tensor, *rest: Any) -> Tensor:
        return torch.empty_like(logits)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.settings = kind(*inputs[3:])

    def differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        logits, target, weights = ctx.saved_tensors
        if torch.is_grad_enabled():
            gradient = eager.composed_gradient(logits, target, weights, ctx.settings, upstream)
        else:
            gradient = backward_operator(upstream, logits, target, weights, *ctx.settings)
        return gradient, *[None] * (2 + len(ctx.settings))

    for device in ("CPU", "CUDA"):
        _library.impl(operator, forward, device)
        _library.impl(backward_operator, backward, device)
    torch.library.register_fake(operator, fake_forward, lib=_library)
    torch.library.register_fake(backward_operator, fake_backward, lib=_library)
    torch.library.register_autograd(operator, differentiate, setup_context=save, lib=_library)
    return operator


OPERATORS = {
    Settings: _register("softmax_loss", Settings, _softmax_tensors),
    SigmoidSettings: _register("sigmoid_loss", SigmoidSettings, _sigmoid_tensors),
}
