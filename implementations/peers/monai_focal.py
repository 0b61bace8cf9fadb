"""MONAI's softmax focal loss, with our alpha, ignored labels and mean."""

from functools import lru_cache

import monai.losses
import torch
from torch import Tensor

from implementations.arguments import Alpha
from implementations.peers.forms import as_labels, reduced
from implementations.torch_arguments import class_weights


@lru_cache(maxsize=16)
def _module(gamma: float) -> torch.nn.Module:
    return monai.losses.FocalLoss(gamma=gamma, use_softmax=True, reduction="none")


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
    labels = labels * kept
    # It multiplies by the dense target, so that can carry the mask and the weights for free.
    marks = kept.float() if alpha is None else kept * class_weights(alpha, logits)[labels]
    dense = torch.zeros_like(logits, dtype=torch.float32)
    dense.scatter_(1, labels.unsqueeze(1), marks.unsqueeze(1))
    losses = _module(gamma)(logits, dense)
    return losses.sum(1) if reduction == "none" else reduced(losses, kept, reduction)
