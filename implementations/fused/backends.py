"""Finds the kernels for a tensor's device, and imports them on first use."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol

from torch import Tensor

from implementations.arguments import AnySettings

HAS_TRITON = find_spec("triton") is not None


class Backend(Protocol):
    """A module of kernel bindings.

    `labels` is contiguous int64, shaped like the positions. `weights` is contiguous, one per
    class and in the loss's dtype. The backend refuses values of either that are out of range.
    For the sigmoid loss, `labels` is the dense target, and both tensors are contiguous.
    """

    def forward(
        self,
        logits: Tensor,
        labels: Tensor,
        weights: Tensor | None,
        settings: AnySettings,
        expects_backward: bool,
    ) -> tuple[Tensor, Any]:
        """The loss, and a head start for `backward` or None, such as an early gradient."""

    def backward(
        self,
        logits: Tensor,
        labels: Tensor,
        weights: Tensor | None,
        settings: AnySettings,
        upstream: Tensor,
        head_start: Any,
    ) -> Tensor:
        """The gradient, laid out as `torch.empty_like(logits)`.

        A head start is used once at most. It changes the speed and never the bits.
        """


def for_tensor(logits: Tensor) -> Backend:
    return _load("cpu" if logits.is_cpu else "cuda")


@cache
def _load(device: str) -> Any:
    return import_module(f"implementations.fused.{device}")
