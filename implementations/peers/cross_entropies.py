"""Other cross-entropies for PyTorch."""

from torch import Tensor
from torch.nn import functional

from implementations.arguments import Alpha
from implementations.peers.forms import as_labels, widened
from implementations.torch_arguments import class_weights


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    weight: Alpha = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    return functional.cross_entropy(
        widened(logits),
        as_labels(logits, target),
        None if weight is None else class_weights(weight, logits),
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


def liger(logits: Tensor, target: Tensor, *, weight: Alpha = None, **settings: object) -> Tensor:
    from liger_kernel.transformers.functional import liger_cross_entropy

    rows = logits.movedim(1, -1).reshape(-1, logits.shape[1])
    weights = None if weight is None else class_weights(weight, logits)
    losses = liger_cross_entropy(rows, as_labels(logits, target).flatten(), weights, **settings)
    return losses.view_as(target) if losses.ndim else losses
