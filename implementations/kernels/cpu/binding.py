"""Forward and backward on the CPU kernels, for any framework that shows its tensors' memory."""

import math
from abc import ABC, abstractmethod
from typing import Any

from implementations.arguments import AnySettings, SigmoidSettings
from implementations.kernels.cpu.launcher import kernel_for, sigmoid_kernel_for
from implementations.kernels.cpu.threads import Team

Tensor = Any


class CpuBinding(ABC):
    """Writes the gradient during forward, already scaled by a guess of the upstream gradient.

    In training that is nearly always the last step's, so backward has nothing left to do. After a
    wrong guess backward runs the same code again, so a guess changes the speed and never the bits.
    """

    def __init__(self, library: str) -> None:
        self.team = Team(library)
        self._last_upstreams: dict[Any, float] = {}
        self._guesses: dict[Any, float | None] = {}

    @abstractmethod
    def new_loss(self, logits: Tensor, shape: Any) -> Tensor: ...

    @abstractmethod
    def new_gradient(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def dtype_name(self, tensor: Tensor) -> str: ...

    @abstractmethod
    def layout(self, logits: Tensor, gradient: Tensor) -> tuple[Any, Any, Any, str]:
        """The shape, both tensors' strides in elements, and the dtype's name."""

    @abstractmethod
    def thread_count(self) -> int: ...

    def forward(
        self,
        logits: Tensor,
        labels: Tensor,
        weights: Tensor | None,
        settings: AnySettings,
        expects_backward: bool,
    ) -> tuple[Tensor, Any]:
        is_reduced = settings.reduction != "none"
        loss = self.new_loss(logits, () if is_reduced else labels.shape)
        if expects_backward and is_reduced:
            guess = self._guesses.get(settings, 1.0)
            if guess is not None:
                gradient = self.new_gradient(logits)
                self._run(logits, labels, weights, settings, loss.data_ptr(), gradient, 0, guess)
                return loss, (gradient, guess)
        self._run(logits, labels, weights, settings, loss.data_ptr(), None, 0, 1.0)
        return loss, None

    def backward(
        self,
        logits: Tensor,
        labels: Tensor,
        weights: Tensor | None,
        settings: AnySettings,
        upstream: Tensor,
        head_start: Any,
    ) -> Tensor:
        gradient, guess = head_start or (self.new_gradient(logits), None)
        if settings.reduction == "none":
            upstream = upstream.contiguous()
            self._run(logits, labels, weights, settings, 0, gradient, upstream.data_ptr(), 1.0)
            return gradient
        scale = upstream.item()
        # 0.0 equals -0.0, but would give other bits.
        if scale != guess or not scale:
            self._learn(settings, scale)
            self._run(logits, labels, weights, settings, 0, gradient, 0, scale)
        return gradient

    def _learn(self, site: Any, scale: float) -> None:
        """Guesses only a value that came twice in a row, so that a changing one wastes nothing."""
        if len(self._guesses) > 1024:  # gamma may follow a schedule
            self._guesses.clear()
            self._last_upstreams.clear()
        self._guesses[site] = scale if self._last_upstreams.get(site, scale) == scale else None
        self._last_upstreams[site] = scale

    def _run(
        self,
        logits: Tensor,
        labels: Tensor,
        weights: Tensor | None,
        settings: AnySettings,
        loss: int,
        gradient: Tensor | None,
        upstream: int,
        scale: float,
    ) -> None:
        kernel: Any
        if type(settings) is SigmoidSettings:
            dtypes = self.dtype_name(logits), self.dtype_name(labels)
            kernel = sigmoid_kernel_for(math.prod(logits.shape), *dtypes)
        else:
            kernel = kernel_for(*self.layout(logits, logits if gradient is None else gradient))
        kernel.run(
            self.team,
            self.thread_count(),
            settings,
            logits.data_ptr(),
            labels.data_ptr(),
            0 if weights is None else weights.data_ptr(),
            loss,
            0 if gradient is None else gradient.data_ptr(),
            upstream,
            scale,
        )
