"""Paddle for the harness."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import numpy as np
import paddle
from paddle import Tensor

from harness.frameworks.base import Framework

_LIBRARY = ctypes.CDLL(paddle.base.libpaddle.__file__)


class Adapter(Framework):
    name = "paddle"

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._place = "gpu" if device == "cuda" else "cpu"

    def obstacle(self) -> str | None:
        if self.device == "cpu" or (
            paddle.device.is_compiled_with_cuda() and paddle.device.cuda.device_count()
        ):
            return None
        return f"no GPU for Paddle {paddle.__version__}: that needs paddlepaddle-gpu"

    def set_threads(self, count: int) -> None:
        paddle.base.core.set_num_threads(count)
        # Beside PyTorch, that call can reach PyTorch's OpenMP runtime and leave Paddle's own at 1.
        if hasattr(_LIBRARY, "omp_set_num_threads"):
            _LIBRARY.omp_set_num_threads(count)

    def tensor(self, values: np.ndarray, dtype: str | None = None) -> Tensor:
        paddle.set_device(self._place)  # for the tensors that the loss itself makes
        tensor = paddle.to_tensor(np.asarray(values, order="C"))
        return tensor.astype(dtype) if dtype else tensor

    def array(self, tensor: Tensor) -> np.ndarray:
        is_half = tensor.dtype in (paddle.float16, paddle.bfloat16)
        return np.array((tensor.astype("float32") if is_half else tensor).numpy(), order="C")

    def is_plain_tensor(self, value: object) -> bool:
        return type(value) is Tensor

    def as_leaf(self, tensor: Tensor) -> Tensor:
        leaf = tensor.detach()
        leaf.stop_gradient = False
        return leaf

    def overwrite(self, tensor: Tensor, source: Tensor) -> None:
        paddle.assign(source.detach(), tensor.detach())

    def halved(self, tensor: Tensor) -> Tensor:
        is_half = tensor.dtype in (paddle.float16, paddle.bfloat16)
        return (tensor.astype("float32") * 0.5).astype(tensor.dtype) if is_half else tensor * 0.5

    def in_layout(self, tensor: Tensor, layout: str) -> Tensor:
        if layout == "contiguous":
            return tensor.clone()
        wide = tensor.astype("float64")  # few of Paddle's CPU ops take 16-bit floats
        if layout == "classes-last":
            return wide.moveaxis(1, -1).contiguous().astype(tensor.dtype).moveaxis(-1, 1)
        if layout == "sliced":
            return paddle.concat([wide, wide[:, :1]], 1).astype(tensor.dtype)[:, :-1]
        return paddle.stack([wide, -wide.detach()], -1).astype(tensor.dtype)[..., 0]

    def log_softmax(self, logits: Tensor, axis: int) -> Tensor:
        # Paddle's own caps a logit at 64 below the largest.
        shifted = logits - logits.detach().max(axis=axis, keepdim=True)
        return shifted - shifted.exp().sum(axis=axis, keepdim=True).log()

    def takes_gradient(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient

    def clear_gradient(self, leaf: Tensor) -> None:
        leaf.clear_gradient(False)

    def no_grad(self) -> AbstractContextManager[Any]:
        return paddle.no_grad()

    def wait(self) -> None:
        if self.device == "cuda":
            paddle.device.synchronize()

    def device_peak_bytes(self, call: Callable[[], object]) -> int:
        paddle.device.cuda.reset_max_memory_allocated()
        before = paddle.device.cuda.memory_allocated()
        call()
        return paddle.device.cuda.max_memory_allocated() - before

    def hosting(self) -> AbstractContextManager[Any]:
        if self.device == "cuda":
            return nullcontext()
        return mock.patch.object(Tensor, "cuda", lambda held, *_, **__: held)
