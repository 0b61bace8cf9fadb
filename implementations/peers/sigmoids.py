"""Other sigmoid focal losses for PyTorch, with our alpha. Each library loads on first use."""

from collections.abc import Callable
from importlib import import_module

from torch import Tensor

from implementations.peers.forms import widened

_MODULES = {"fvcore": "fvcore.nn.focal_loss", "torchvision": "torchvision.ops"}


def __getattr__(name: str) -> Callable[..., Tensor]:
    if name not in _MODULES:
        raise AttributeError(name)
    theirs = import_module(_MODULES[name]).sigmoid_focal_loss

    def sigmoid_focal_loss(
        logits: Tensor, target: Tensor, *, alpha: float | None, gamma: float, reduction: str
    ) -> Tensor:
        logits = widened(logits)
        return theirs(
            logits, target.to(logits.dtype), -1 if alpha is None else alpha, gamma, reduction
        )

    return sigmoid_focal_loss
