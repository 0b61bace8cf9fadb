"""Checks PyTorch arguments and brings them to one form, without waiting for a device."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from implementations import arguments
from implementations.arguments import Alpha, Settings

LOSS_DTYPES = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float32,
    torch.float64: torch.float64,
}
_LABEL_DTYPES = (
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)


def check_tensors(logits: Tensor, target: Tensor) -> None:
    if not isinstance(logits, Tensor):
        raise arguments.tensor_error("logits", logits, "PyTorch")
    if not isinstance(target, Tensor):
        raise arguments.tensor_error("target", target, "PyTorch")
    if logits.dtype not in LOSS_DTYPES:
        raise arguments.logits_dtype_error(logits.dtype)
    if not (logits.is_cpu and target.is_cpu) and target.device != logits.device:
        raise arguments.device_error("target", target.device, logits.device)


def checked_dense_target(logits: Tensor, target: Tensor) -> Tensor:
    """A sigmoid loss's target in the logits' dtype or the loss's. Its values are not read."""
    check_tensors(logits, target)
    arguments.check_same_shape(logits.shape, target.shape)
    if target.dtype is logits.dtype:
        return target
    return target.to(LOSS_DTYPES[logits.dtype] if target.is_floating_point() else logits.dtype)


def checked_labels(logits: Tensor, target: Tensor) -> Tensor:
    """The target as contiguous int64, shaped like the positions. Its values are not read."""
    check_tensors(logits, target)
    if target.dtype is not torch.int64:
        if target.dtype not in _LABEL_DTYPES:
            raise arguments.target_dtype_error(target.dtype)
        target = target.long()
    shape, target_shape = logits.shape, target.shape
    is_usual = (
        len(shape) == 2 and len(target_shape) == 1 and shape[0] == target_shape[0] and shape[1] > 0
    )
    if not is_usual and len(arguments.position_shape(shape, target_shape)) != len(target_shape):
        target = target.squeeze(1)
    return target.contiguous()


def class_weights(alpha: Alpha, logits: Tensor, name: str = "alpha") -> Tensor:
    """Alpha as one weight per class, on the logits' device and in the loss's dtype.

    The values of a per-class tensor are not read: `check_values` or a kernel does that.
    """
    classes, dtype = logits.shape[1], LOSS_DTYPES[logits.dtype]
    if isinstance(alpha, np.ndarray) and alpha.ndim and alpha.dtype.kind in "fiu":
        alpha = torch.from_numpy(alpha.astype(np.float64))
    if not isinstance(alpha, Tensor):
        alpha = _host_weights(alpha, logits, name)
    elif not alpha.is_cpu and alpha.device != logits.device:
        raise arguments.device_error(name, alpha.device, logits.device)
    elif alpha.ndim == 0 and name == "alpha":
        alpha = _spread_single(alpha, classes)
    arguments.check_alpha_shape(alpha.shape, classes, name)
    if alpha.dtype is not dtype:
        alpha = alpha.to(dtype)
    if not logits.is_cpu:
        alpha = alpha.to(logits.device, non_blocking=logits.is_cuda)
    return alpha.contiguous()


def check_values(labels: Tensor, weights: Tensor | None, classes: int, settings: Settings) -> None:
    """Refuses labels and weights out of range: at once on the CPU, else by a device assert."""
    ignore_index = settings.ignore_index
    outside = ((labels < 0) | (labels >= classes)) & (labels != ignore_index)
    if is_readable(labels):
        if outside.any():
            raise arguments.label_error(int(labels[outside][0]), classes, ignore_index)
    else:
        torch._assert_async(~outside.any(), "target holds a label outside 0..C-1")
    if weights is not None:
        valid = ((weights >= 0) & (weights < torch.inf)).all()
        if not is_readable(weights):
            torch._assert_async(valid, "class weights must be finite and at least 0")
        elif not valid:
            arguments.check_weights(weights.tolist(), settings.weights_name)


def check_dense_values(target: Tensor) -> None:
    is_valid = (target >= 0) & (target <= 1)
    if not is_readable(target):
        torch._assert_async(is_valid.all(), "target must lie from 0 to 1")
    elif not is_valid.all():
        raise arguments.target_range_error(float(target[~is_valid][0]))


def is_readable(tensor: Tensor) -> bool:
    """Whether Python may branch on the values: they are not on a GPU, traced or batched."""
    return not (
        torch.compiler.is_compiling()
        or tensor.is_cuda
        or tensor.is_meta
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()
    )


def _spread_single(alpha: Tensor, classes: int) -> Tensor:
    if is_readable(alpha):
        arguments.checked_alpha(alpha)
    else:
        torch._assert_async((alpha > 0) & (alpha < 1), "a single alpha must be between 0 and 1")
    return torch.cat([alpha[None], (1 - alpha).expand(classes - 1)])


def _host_weights(alpha: Alpha, logits: Tensor, name: str) -> Tensor:
    classes, dtype = logits.shape[1], LOSS_DTYPES[logits.dtype]
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        resolved = arguments.checked_alpha(alpha, name)
        if isinstance(resolved, tuple):
            return torch.tensor(resolved, dtype=dtype, device=logits.device)
        first = torch.arange(classes, device=logits.device) == 0
        return first.to(dtype) * resolved + (~first).to(dtype) * (1 - resolved)
    if isinstance(alpha, list | tuple) and {float, int}.issuperset(map(type, alpha)):
        alpha = tuple(alpha)
    elif type(alpha) is not float:  # only plain numbers cannot change behind the cache's back
        alpha = arguments.checked_alpha(alpha, name)
    return _remembered_weights(alpha, name, classes, dtype, logits.is_cuda)


@lru_cache(maxsize=64)
def _remembered_weights(
    alpha: Alpha, name: str, classes: int, dtype: torch.dtype, pinned: bool
) -> Tensor:
    # Pinned memory is copied without a wait and can be captured in a CUDA graph.
    # A tensor made in inference mode could not be saved for backward by a later call.
    with torch.inference_mode(False):
        weights = arguments.weights_per_class(alpha, classes, name)
        return torch.tensor(weights, dtype=dtype, device="cpu", pin_memory=pinned)
