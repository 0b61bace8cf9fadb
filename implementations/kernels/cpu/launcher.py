"""Calls the CPU kernels on a framework's memory."""

import ctypes
import mmap
from functools import lru_cache
from typing import Any

import numpy as np

from implementations import arguments
from implementations.arguments import Settings, SigmoidSettings
from implementations.kernels.cpu import compiled, sigmoid
from implementations.kernels.cpu.job import ELEMENT_BYTES, PLAN, plan_for
from implementations.kernels.cpu.threads import Team

_HUGE_PAGE_BYTES = 2**21
_madvise = ctypes.CDLL(None).madvise if hasattr(mmap, "MADV_HUGEPAGE") else None


class Kernel:
    """The compiled code and the plan for one shape, layout and dtype."""

    def __init__(
        self,
        shape: tuple[int, ...],
        logits_strides: tuple[int, ...],
        gradient_strides: tuple[int, ...],
        dtype: str,
    ) -> None:
        self._plan = plan_for(shape, logits_strides, gradient_strides, dtype)
        (plan,) = self._plan.view(PLAN)
        self._classes, self._positions = int(plan["classes"]), int(plan["positions"])
        self._loss_dtype = "float64" if dtype == "float64" else "float32"
        self._gradient_bytes = self._classes * self._positions * ELEMENT_BYTES[dtype]
        self._work = compiled.worker(dtype, bool(plan["along_classes"])).address
        self._count = compiled.label_counter(self._loss_dtype).address
        self._drive = compiled.driver(self._loss_dtype)

    def run(
        self,
        team: Team,
        threads: int,
        settings: Settings,
        logits: int,
        labels: int,
        weights: int,
        loss: int,
        gradient: int,
        upstream: int,
        scale: float,
    ) -> None:
        """Writes the loss, the gradient or both. An address is 0 for what is absent.

        The gradient is dense. It is multiplied by `scale`, and by one `upstream` per position.
        """
        gamma, reduction, ignore_index, smoothing, is_cross_entropy = settings
        if gradient and self._gradient_bytes >= 2 * _HUGE_PAGE_BYTES:
            _ask_for_huge_pages(gradient, self._gradient_bytes)
        losses, total = (loss, 0) if reduction == "none" else (0, loss)
        refusal = self._drive(
            self._plan, self._work, self._count, team.launcher, threads,
            logits, labels, weights, upstream, losses, total, gradient,
            ignore_index, reduction == "mean", is_cross_entropy, gamma, smoothing, scale,
        )  # fmt: skip
        if refusal == compiled.BAD_WEIGHT:
            arguments.check_weights(
                _view(weights, self._classes, self._loss_dtype).tolist(), settings.weights_name
            )
        if refusal:
            values = _view(labels, self._positions, "int64")
            outside = ((values < 0) | (values >= self._classes)) & (values != ignore_index)
            raise arguments.label_error(int(values[outside][0]), self._classes, ignore_index)


class SigmoidKernel:
    """The same for the sigmoid loss, whose tensors are all dense and alike."""

    def __init__(self, elements: int, dtype: str, target_dtype: str) -> None:
        self._elements, self._target_dtype = elements, target_dtype
        self._gradient_bytes = elements * ELEMENT_BYTES[dtype]
        self._work = sigmoid.worker(dtype, target_dtype).address
        self._drive = sigmoid.driver("float64" if dtype == "float64" else "float32")

    def run(
        self,
        team: Team,
        threads: int,
        settings: SigmoidSettings,
        logits: int,
        target: int,
        weights: int,
        loss: int,
        gradient: int,
        upstream: int,
        scale: float,
    ) -> None:
        gamma, reduction, positive, negative = settings
        if gradient and self._gradient_bytes >= 2 * _HUGE_PAGE_BYTES:
            _ask_for_huge_pages(gradient, self._gradient_bytes)
        losses, total = (loss, 0) if reduction == "none" else (0, loss)
        share = 1 / max(self._elements, 1) if reduction == "mean" else 1.0
        is_refused = self._drive(
            self._work, team.launcher, threads, self._elements, self._gradient_bytes,
            logits, target, upstream, losses, total, gradient,
            gamma, positive, negative, scale, share,
        )  # fmt: skip
        if is_refused:
            values = _view(target, self._elements, self._target_dtype)
            raise arguments.target_range_error(float(values[~((values >= 0) & (values <= 1))][0]))


kernel_for = lru_cache(maxsize=1024)(Kernel)
sigmoid_kernel_for = lru_cache(maxsize=1024)(SigmoidKernel)


def _view(address: int, count: int, dtype: str) -> Any:
    if dtype == "bfloat16":  # the upper half of a float32
        return (_view(address, count, "uint16").astype(np.uint32) << 16).view(np.float32)
    memory = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype)


def _ask_for_huge_pages(address: int, size: int) -> None:
    """Faulting a fresh gradient in, 4 KiB at a time, would cost more than computing it."""
    if _madvise is not None:
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        _madvise(start, length, mmap.MADV_HUGEPAGE)
