"""Connects the kernels to autograd for ordinary, untraced calls."""

from typing import Any

import torch
from torch import Tensor

from implementations import torch_composed
from implementations.arguments import AnySettings
from implementations.fused import backends


def loss(logits: Tensor, labels: Tensor, weights: Tensor | None, settings: AnySettings) -> Tensor:
    if logits.requires_grad and torch.is_grad_enabled():
        return _apply(logits, (labels, weights, settings))
    return backends.for_tensor(logits).forward(logits, labels, weights, settings, False)[0]


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor's values are simply those at its address."""
    return (
        (type(tensor) is Tensor or type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__)
        and torch._C._has_storage(tensor)
        and not tensor.is_neg()
    )


def composed_gradient(
    logits: Tensor, labels: Tensor, weights: Tensor | None, settings: AnySettings, upstream: Tensor
) -> Tensor:
    """The gradient from stock ops, which can itself be differentiated or batched."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Hooks on the logits belong to the outer backward pass, and would fire twice.
        alias = logits.view_as(logits)
        value = torch_composed.any_loss(alias, labels, weights, settings)
    return torch.autograd.grad(value, alias, upstream, create_graph=create_graph)[0]


class FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, rest: tuple[Tensor, Tensor | None, AnySettings]
    ) -> Tensor:
        labels, weights, ctx.settings = rest
        # Checkpointing and offloading set these hooks to save memory: hold no gradient there.
        may_hold_gradient = torch._C._autograd._top_saved_tensors_default_hooks(False) is None
        value, ctx.head_start = backends.for_tensor(logits).forward(
            logits, labels, weights, ctx.settings, may_hold_gradient
        )
        ctx.save_for_backward(logits, labels, weights)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        logits, labels, weights = ctx.saved_tensors
        # Letting go means that autograd can keep the gradient without copying it.
        head_start = ctx.__dict__.pop("head_start", None)
        if torch.is_grad_enabled() or not is_plain(upstream):
            return composed_gradient(logits, labels, weights, ctx.settings, upstream), None
        if head_start is None:  # saved-tensor hooks may hand back other strides
            labels = labels.contiguous()
            weights = None if weights is None else weights.contiguous()
        backend = backends.for_tensor(logits)
        return backend.backward(logits, labels, weights, ctx.settings, upstream, head_start), None


# `Function.apply` only adds the handling of `torch.func` transforms, which never come here.
_apply = super(torch.autograd.Function, FusedLoss).apply
