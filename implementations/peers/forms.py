"""Three ways to write the focal loss in a few stock ops, as lean as a careful user would."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from implementations.arguments import Alpha
from implementations.torch_arguments import class_weights


def widened(logits: Tensor) -> Tensor:
    return logits.float() if logits.element_size() == 2 else logits


def as_labels(logits: Tensor, target: Tensor) -> Tensor:
    return (target.squeeze(1) if target.ndim == logits.ndim else target).long()


def reduced(losses: Tensor, kept: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / kept.sum().clamp_min(1)


def _form(surprise_of: Callable[[Tensor, Tensor, Tensor, int], Tensor]) -> Callable[..., Tensor]:
    """Completes a function that gives `-log(p)`, and 0 where the label is ignored."""

    def focal_loss(
        logits: Tensor,
        target: Tensor,
        *,
        gamma: float = 2.0,
        alpha: Alpha = None,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> Tensor:
        labels = as_labels(logits, target)
        kept = labels != ignore_index
        surprise = surprise_of(widened(logits), labels, kept, ignore_index)
        miss = 1 - torch.exp(-surprise)
        if gamma < 1:  # 0**gamma has an infinite slope
            miss = miss.clamp_min(torch.finfo(miss.dtype).tiny)
        losses = miss**gamma * surprise
        if alpha is not None:
            losses = losses * class_weights(alpha, logits)[labels * kept]
        return reduced(losses, kept, reduction)

    # torch.compile keeps its graphs, and tries their guards in turn, by code object.
    focal_loss.__code__ = focal_loss.__code__.replace(co_name=surprise_of.__name__)
    return focal_loss


@_form
def log_softmax(logits: Tensor, labels: Tensor, kept: Tensor, ignore_index: int) -> Tensor:
    log_p = logits.log_softmax(1).gather(1, (labels * kept).unsqueeze(1)).squeeze(1)
    return torch.where(kept, -log_p, 0)


@_form
def cross_entropy(logits: Tensor, labels: Tensor, kept: Tensor, ignore_index: int) -> Tensor:
    return functional.cross_entropy(logits, labels, reduction="none", ignore_index=ignore_index)


@_form
def logsumexp(logits: Tensor, labels: Tensor, kept: Tensor, ignore_index: int) -> Tensor:
    classes = torch.arange(logits.shape[1], device=logits.device)
    is_target = classes.view(-1, *[1] * (logits.ndim - 2)) == labels.unsqueeze(1)
    return torch.where(kept, logits.logsumexp(1) - torch.where(is_target, logits, 0).sum(1), 0)
