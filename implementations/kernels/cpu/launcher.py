"""Calls the CPU kernels on a framework's memory."""

import ctypes
import mmap
from functools import lru_cache
from typing import Any

import numpy as np

from implementations import arguments
from implementations.arguments import Settings
from implementations.kernels.cpu import compiled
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
        self._count = compiled.label_counter().address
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
        gamma, reduction, ignore_index = settings
        if gradient and self._gradient_bytes >= 2 * _HUGE_PAGE_BYTES:
            _ask_for_huge_pages(gradient, self._gradient_bytes)
        losses, total = (loss, 0) if reduction == "none" else (0, loss)
        refusal = self._drive(
            self._plan, self._work, self._count, team.launcher, threads,
            logits, labels, weights, upstream, losses, total, gradient,
            ignore_index, reduction == "mean", gamma, scale,
        )  # fmt: skip
        if refusal == compiled.BAD_WEIGHT:
            arguments.check_weights(_view(weights, self._classes, self._loss_dtype).tolist())
        if refusal:
            values = _view(labels, self._positions, "int64")
            outside = ((values < 0) | (values >= self._classes)) & (values != ignore_index)
            raise arguments.label_error(int(values[outside][0]), self._classes, ignore_index)


kernel_for = lru_cache(maxsize=1024)(Kernel)


def _view(address: int, count: int, dtype: str) -> Any:
    memory = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memory, dtype)


def _ask_for_huge_pages(address: int, size: int) -> None:
    """Faulting a fresh gradient in, 4 KiB at a time, would cost more than computing it."""
    if _madvise is not None:
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        _madvise(start, length, mmap.MADV_HUGEPAGE)
