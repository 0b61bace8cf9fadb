"""PyTorch for the harness."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from harness.frameworks.base import Framework

_FASTEST_GPU_HERTZ = 3e9


class Adapter(Framework):
    name = "torch"

    def obstacle(self) -> str | None:
        if self.device == "cpu" or torch.cuda.is_available():
            return None
        if torch.version.cuda is None and torch.version.hip is None:
            return f"no GPU: torch {torch.__version__} is built without CUDA"
        return "no GPU: PyTorch finds no CUDA device"

    def set_threads(self, count: int) -> None:
        torch.set_num_threads(count)

    def tensor(self, values: np.ndarray, dtype: str | None = None) -> Tensor:
        return torch.tensor(
            values, dtype=getattr(torch, dtype) if dtype else None, device=self.device
        )

    def array(self, tensor: Tensor) -> np.ndarray:
        host = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return (host.float() if host.dtype in (torch.float16, torch.bfloat16) else host).numpy()

    def is_plain_tensor(self, value: object) -> bool:
        return type(value) is Tensor

    def as_leaf(self, tensor: Tensor) -> Tensor:
        return tensor.detach().requires_grad_()

    def overwrite(self, tensor: Tensor, source: Tensor) -> None:
        tensor.data.copy_(source.detach())

    def in_layout(self, tensor: Tensor, layout: str) -> Tensor:
        match layout:
            case "classes-last":
                return tensor.movedim(1, -1).contiguous().clone().movedim(-1, 1)
            case "sliced":
                return torch.cat([tensor, tensor[:, :1]], 1)[:, :-1]
            case "every-other":
                return torch.stack([tensor, -tensor.detach()], -1)[..., 0]
        return tensor.clone()

    def log_softmax(self, logits: Tensor, axis: int) -> Tensor:
        return logits.log_softmax(axis)

    def takes_gradient(self, tensor: Tensor) -> bool:
        return tensor.requires_grad

    def clear_gradient(self, leaf: Tensor) -> None:
        leaf.grad = None

    def no_grad(self) -> AbstractContextManager[Any]:
        return torch.no_grad()

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def device_peak_bytes(self, call: Callable[[], object]) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before

    def device_seconds(self, call: Callable[[], object], wall_seconds: float) -> float | None:
        if self.device != "cuda":
            return None
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # While the GPU idles in this kernel, Python queues all the launches behind it.
        torch.cuda._sleep(int(min(wall_seconds, 0.05) * _FASTEST_GPU_HERTZ))
        start.record()
        call()
        end.record()
        self.wait()
        return start.elapsed_time(end) / 1000

    def describe_device(self) -> dict[str, Any]:
        found = torch.cuda.get_device_properties(torch.cuda.current_device())
        return {
            "name": found.name,
            "memory_bytes": found.total_memory,
            "cache_bytes": found.L2_cache_size,
            "count": torch.cuda.device_count(),
            "cuda": torch.version.cuda,
        }

    def place(self, built: object) -> None:
        if isinstance(built, torch.nn.Module):
            built.to(self.device)

    @contextmanager
    def hosting(self) -> Iterator[None]:
        if self.device == "cuda":
            yield
            return

        def stay(held: Any, *_: Any, **__: Any) -> Any:
            return held

        with (
            mock.patch.object(Tensor, "cuda", stay),
            mock.patch.object(torch.nn.Module, "cuda", stay),
        ):
            yield
