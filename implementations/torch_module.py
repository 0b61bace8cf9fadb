"""The base of the PyTorch modules."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from implementations.arguments import Alpha
from implementations.modules import Holder


class LossModule(Holder, torch.nn.Module):
    """Per-class weights follow the module's device, keep their precision under `.half()` and stay
    out of `state_dict`. Weights that require a gradient are kept as they are given.
    """

    def hold_weights(self, name: str, given: Alpha) -> None:
        self._initial_weights = resolved = self.resolve_weights(name, given)
        if isinstance(given, Tensor) and given.requires_grad:
            setattr(self, name, given)
        elif isinstance(resolved, tuple):
            weights = _exact_weights(resolved, given.device if isinstance(given, Tensor) else None)
            self.register_buffer(name, weights, persistent=False)
        else:
            setattr(self, name, resolved)

    def values_of(self, name: str) -> Any:
        is_meta = getattr(getattr(self, name), "is_meta", False)
        return self._initial_weights if is_meta else super().values_of(name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Lets `.to()`, `.half()` and `.to_empty()` choose the weights' device and nothing else."""
        moved = {
            name: _exact_weights(self.values_of(name), fn(weights.new_empty(0).float()).device)
            for name, weights in self.named_buffers()
        }
        self._buffers.update(dict.fromkeys(moved))
        super()._apply(fn, recurse)
        self._buffers.update(moved)
        return self


def _exact_weights(values: Alpha, device: torch.device | None) -> Tensor:
    has_float64 = device is None or device.type != "mps"
    return torch.tensor(values, dtype=torch.float64 if has_float64 else None, device=device)
