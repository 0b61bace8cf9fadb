"""What the harness asks of a framework. Adapters are the only code that touches its tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

Tensor = Any


class Framework(ABC):
    """One framework on one device."""

    name: str

    def __init__(self, device: str) -> None:
        self.device = device

    @abstractmethod
    def obstacle(self) -> str | None:
        """Why the device cannot be used."""

    @abstractmethod
    def set_threads(self, count: int) -> None: ...

    @abstractmethod
    def tensor(self, values: np.ndarray, dtype: str | None = None) -> Tensor:
        """A copy on the device."""

    @abstractmethod
    def array(self, tensor: Tensor) -> np.ndarray:
        """A contiguous copy on the host, with 16-bit floats as float32."""

    @abstractmethod
    def is_plain_tensor(self, value: object) -> bool:
        """False for subclasses too, which could put their work off until they are read."""

    def dtype(self, tensor: Tensor) -> str:
        return str(tensor.dtype).rpartition(".")[2]

    @abstractmethod
    def as_leaf(self, tensor: Tensor) -> Tensor:
        """The same memory, taking a gradient."""

    def leaf(self, tensor: Tensor) -> Tensor:
        return self.as_leaf(tensor.detach().clone())

    @abstractmethod
    def overwrite(self, tensor: Tensor, source: Tensor) -> None:
        """Changes the values in place, unseen by autograd."""

    def halved(self, tensor: Tensor) -> Tensor:
        return tensor * 0.5

    @abstractmethod
    def in_layout(self, tensor: Tensor, layout: str) -> Tensor:
        """A differentiable copy with other strides: an op's output, as a model's logits are."""

    @abstractmethod
    def log_softmax(self, logits: Tensor, axis: int) -> Tensor: ...

    @abstractmethod
    def takes_gradient(self, tensor: Tensor) -> bool: ...

    @abstractmethod
    def clear_gradient(self, leaf: Tensor) -> None: ...

    @abstractmethod
    def no_grad(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def wait(self) -> None:
        """Returns once the device has finished, on every stream."""

    @abstractmethod
    def device_peak_bytes(self, call: Callable[[], object]) -> int:
        """The most GPU memory that a call holds at once, beyond what was held before it."""

    def device_seconds(self, call: Callable[[], object], wall_seconds: float) -> float | None:
        """The GPU's own time for work that takes `wall_seconds`, without the cost of launches."""
        return None

    def describe_device(self) -> dict[str, Any]:
        """A GPU's `name`, `memory_bytes` and `cache_bytes`."""
        raise NotImplementedError

    def place(self, built: object) -> None:  # noqa: B027
        """Moves a module's own tensors to the device."""

    def hosting(self) -> AbstractContextManager[Any]:
        """Lets code that was written for a GPU run on this device."""
        return nullcontext()
