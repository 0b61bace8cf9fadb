"""The losses for Paddle: fused kernels on the CPU, and stock ops on a GPU."""

from implementations.paddle_fused import (
    CrossEntropyLoss,
    FocalLoss,
    SigmoidFocalLoss,
    cross_entropy,
    focal_loss,
    sigmoid_focal_loss,
)
from implementations.paddle_ops import focal_loss_from_probs

__all__ = [
    "CrossEntropyLoss",
    "FocalLoss",
    "SigmoidFocalLoss",
    "cross_entropy",
    "focal_loss",
    "focal_loss_from_probs",
    "sigmoid_focal_loss",
]
