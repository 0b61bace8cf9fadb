"""Binds the Triton kernels to PyTorch. Nothing here reads a value back from the device.

A large call writes its gradient during forward, scaled by a guess of the upstream value that
lives on the device. Backward exits at once if the guess was right, and otherwise recomputes.
"""

import struct
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from implementations.arguments import Settings
from implementations.kernels.gpu import entry
from implementations.kernels.gpu.plan import plan_for
from implementations.torch_arguments import LOSS_DTYPES

# Below this many logits, two more launches take longer than the pass over memory that they save.
LEAST_GUESSED_ELEMENTS = 2**23
# One program works through this many tiles sooner than a second kernel could be launched.
_MOST_TILES_ALONE = 4
# Few enough that a backward with nothing to do is over at once.
_MOST_CHECKING_PROGRAMS = 2048

_REDUCTION_FLAGS = {"none": entry.PER_POSITION.value, "sum": 0, "mean": entry.MEAN.value}
_BACKWARD, _GUESSING, _WEIGHTED = entry.BACKWARD.value, entry.GUESSING.value, entry.WEIGHTED.value
_MOST_PROGRAMS, _LEDGER_HEAD = entry.MOST_PROGRAMS.value, entry.LEDGER_HEAD.value


def forward(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    settings: Settings,
    expects_backward: bool,
) -> tuple[Tensor, Any]:
    is_reduced = settings.reduction != "none"
    loss = logits.new_empty(() if is_reduced else labels.shape, dtype=LOSS_DTYPES[logits.dtype])
    if not logits.numel():
        return loss.zero_(), None
    with torch.cuda.device(logits.get_device()):
        gradient = history = None
        if expects_backward and is_reduced and logits.numel() >= LEAST_GUESSED_ELEMENTS:
            gradient = torch.empty_like(logits)
            history = _history(logits.device, logits.shape[1], settings)
            ledger = _opened_ledger(labels, history, settings)
        else:
            ledger = logits.new_empty(_LEDGER_HEAD + 2 * _MOST_PROGRAMS, dtype=torch.float64)
        programs = _launch(logits, labels, weights, settings, loss, gradient, ledger, ledger, 0)
        if is_reduced and programs > 1:
            flags = _REDUCTION_FLAGS[settings.reduction]
            entry.add_up[(1,)](loss, ledger, programs, flags, num_warps=16)
    return loss, (ledger, gradient, history)


def backward(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    settings: Settings,
    upstream: Tensor,
    head_start: Any,
) -> Tensor:
    if not logits.numel():
        return torch.empty_like(logits)
    with torch.cuda.device(logits.get_device()):
        ledger, gradient, history = head_start or (
            _opened_ledger(labels, None, settings),
            None,
            None,
        )
        flags = _BACKWARD | _GUESSING
        if gradient is None:
            gradient, history, flags = torch.empty_like(logits), ledger, _BACKWARD
        upstream = upstream.contiguous()
        _launch(logits, labels, weights, settings, upstream, gradient, ledger, history, flags)
    return gradient


_histories: dict[Any, Tensor] = {}


def _history(device: torch.device, classes: int, settings: Settings) -> Tensor:
    """A call site's guess. It is never freed, because a CUDA graph may hold its address."""
    site = (device, classes, settings.reduction, settings.ignore_index)
    if site in _histories:
        return _histories[site]
    history = torch.ones(2, dtype=torch.float64, device=device)
    if history.is_cuda and torch.cuda.is_current_stream_capturing():
        return history  # its memory belongs to the graph
    return _histories.setdefault(site, history)


def _opened_ledger(labels: Tensor, history: Tensor | None, settings: Settings) -> Tensor:
    ledger = labels.new_zeros(_LEDGER_HEAD + 2 * _MOST_PROGRAMS, dtype=torch.float64)
    positions = labels.numel() if settings.reduction == "mean" else 0
    programs = min(positions // 4096 + 1, 1024)
    guess = ledger if history is None else history
    entry.count_kept[(programs,)](labels, ledger, guess, positions, settings.ignore_index)
    return ledger


@lru_cache(maxsize=64)
def _bits(gamma: float) -> int:
    """Triton would round a float argument to float32."""
    return struct.unpack("q", struct.pack("d", gamma))[0]


def _launch(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    settings: Settings,
    values: Tensor,
    gradient: Tensor | None,
    ledger: Tensor,
    history: Tensor,
    flags: int,
) -> int:
    """Runs the main kernel, and returns the number of its programs."""
    written = logits if gradient is None else gradient
    plan = plan_for(logits.shape, logits.stride(), written.stride())
    if plan is None:  # such as a volume cropped on every side: work on dense copies
        dense = None if gradient is None else gradient.contiguous()
        programs = _launch(
            logits.contiguous(), labels, weights, settings, values, dense, ledger, history, flags
        )
        if dense is not None:
            written.copy_(dense)
        return programs

    most = _MOST_CHECKING_PROGRAMS if flags & _GUESSING else _MOST_PROGRAMS
    is_tiny = plan.tile_count <= _MOST_TILES_ALONE and logits.numel() <= 2**15
    programs = 1 if is_tiny else min(plan.tile_count, most)
    flags |= _REDUCTION_FLAGS[settings.reduction] | (0 if weights is None else _WEIGHTED)
    entry.focal_loss[(programs,)](
        logits, labels, values if weights is None else weights, values, written, ledger, history,
        flags, settings.ignore_index, _bits(settings.gamma), *plan.arguments, gradient is not None,
        num_warps=plan.warps, sanitize_overflow=False, enable_fp_fusion=True,
    )  # fmt: skip
    return programs
