"""Binds the CPU kernels to PyTorch's tensors and threads."""

from typing import Any

import torch
from torch import Tensor

from implementations.kernels.cpu.binding import CpuBinding
from implementations.torch_arguments import LOSS_DTYPES

_DTYPE_NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in LOSS_DTYPES}
_SCALARS = {key: torch.empty((), dtype=dtype, device="cpu") for key, dtype in LOSS_DTYPES.items()}


class _TorchBinding(CpuBinding):
    new_gradient: Any = staticmethod(torch.empty_like)
    thread_count = staticmethod(torch.get_num_threads)

    def new_loss(self, logits: Tensor, shape: Any) -> Tensor:
        if shape == ():  # twice as quick as naming the shape, dtype and device
            return torch.empty_like(_SCALARS[logits.dtype])
        return logits.new_empty(shape, dtype=LOSS_DTYPES[logits.dtype])

    def dtype_name(self, tensor: Tensor) -> str:
        return _DTYPE_NAMES[tensor.dtype]

    def layout(self, logits: Tensor, gradient: Tensor) -> tuple[Any, Any, Any, str]:
        return logits.shape, logits.stride(), gradient.stride(), _DTYPE_NAMES[logits.dtype]


_binding = _TorchBinding(torch._C.__file__)
forward, backward = _binding.forward, _binding.backward
