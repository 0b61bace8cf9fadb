"""Checks Paddle arguments and brings them to one form."""

import paddle
from paddle import Tensor

from implementations import arguments
from implementations.arguments import Alpha

LOSS_DTYPES = {
    paddle.float16: paddle.float32,
    paddle.bfloat16: paddle.float32,
    paddle.float32: paddle.float32,
    paddle.float64: paddle.float64,
}
_LABEL_DTYPES = (paddle.uint8, paddle.int8, paddle.int16, paddle.int32, paddle.int64)


def _check_tensors(logits: Tensor, target: Tensor) -> None:
    for name, value in (("logits", logits), ("target", target)):
        if not isinstance(value, Tensor):
            raise arguments.tensor_error(name, value, "Paddle")
    if logits.dtype not in LOSS_DTYPES:
        raise arguments.logits_dtype_error(logits.dtype)
    if not target.place._equals(logits.place):
        raise arguments.device_error("target", target.place, logits.place)


def checked_dense_target(logits: Tensor, target: Tensor) -> Tensor:
    """A sigmoid loss's target in the logits' dtype or the loss's. Its values are not read."""
    _check_tensors(logits, target)
    arguments.check_same_shape(logits.shape, target.shape)
    return target if target.dtype == logits.dtype else target.astype(LOSS_DTYPES[logits.dtype])


def is_learned(value: object) -> bool:
    return isinstance(value, Tensor) and not value.stop_gradient


def checked_labels(logits: Tensor, target: Tensor) -> Tensor:
    """The target as contiguous int64, shaped like the positions. Its values are not read."""
    _check_tensors(logits, target)
    if target.dtype not in _LABEL_DTYPES:
        raise arguments.target_dtype_error(target.dtype)
    if len(arguments.position_shape(logits.shape, target.shape)) != target.ndim:
        target = target.squeeze(1)
    return (target if target.dtype == paddle.int64 else target.astype("int64")).contiguous()


def class_weights(alpha: Alpha, logits: Tensor, name: str) -> Tensor:
    """Alpha as one checked weight per class, on the logits' device and in the loss's dtype."""
    classes, dtype = logits.shape[1], LOSS_DTYPES[logits.dtype]
    if not isinstance(alpha, Tensor):
        weights = arguments.weights_per_class(alpha, classes, name)
        return paddle.to_tensor(weights, dtype=dtype, place=logits.place)
    alpha = alpha.astype(dtype)
    if alpha.ndim == 0 and name == "alpha":
        arguments.checked_alpha(alpha.item())
        alpha = paddle.where(paddle.arange(classes) == 0, alpha, 1 - alpha)
    arguments.check_alpha_shape(alpha.shape, classes, name)
    values = alpha.numpy()
    if not 0 <= values.min() <= values.max() < float("inf"):
        arguments.check_weights(values.tolist(), name)
    return (alpha if alpha.place._equals(logits.place) else alpha.to(logits.place)).contiguous()


def check_labels(labels: Tensor, classes: int, ignore_index: int) -> None:
    """Refuses labels out of range. Paddle has no device assert, so on a GPU this waits."""
    outside = ((labels < 0) | (labels >= classes)) & (labels != ignore_index)
    if outside.any():
        raise arguments.label_error(int(labels[outside][0]), classes, ignore_index)
