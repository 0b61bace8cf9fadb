"""Binds the Triton kernels to PyTorch. Nothing here reads a value back from the device.

A large call writes its gradient during forward, scaled by a guess of the upstream value that
lives on the device. Backward exits at once if the guess was right, and otherwise recomputes.
"""

import math
import struct
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from implementations.arguments import AnySettings, Settings, SigmoidSettings
from implementations.kernels.gpu import ledger as books
from implementations.kernels.gpu import sigmoid, softmax
from implementations.kernels.gpu.plan import plan_for
from implementations.torch_arguments import LOSS_DTYPES

# Below this many logits, two more launches take longer than the pass over memory that they save.
LEAST_GUESSED_ELEMENTS = 2**23
# One program works through this much sooner than a second kernel could be launched.
_MOST_TILES_ALONE, _MOST_ELEMENTS_ALONE = 4, 2**15
# Few enough that a backward with nothing to do is over at once.
_MOST_CHECKING_PROGRAMS = 2048
_OPTIONS = {"sanitize_overflow": False, "enable_fp_fusion": True}

_BACKWARD, _GUESSING, _MEAN = books.BACKWARD.value, books.GUESSING.value, books.MEAN.value
_MOST_PROGRAMS = books.MOST_PROGRAMS.value
_LEDGER_SIZE = books.LEDGER_HEAD.value + 2 * _MOST_PROGRAMS


class _Call(NamedTuple):
    logits: Tensor
    labels: Tensor
    weights: Tensor | None
    settings: AnySettings

    @property
    def flags(self) -> int:
        settings = self.settings
        flags = books.PER_POSITION.value if settings.reduction == "none" else 0
        if isinstance(settings, Settings):  # the sigmoid loss's divisor is known on the host
            flags |= _MEAN if settings.reduction == "mean" else 0
            if self.weights is not None:
                flags |= books.WEIGHTED.value | settings.is_cross_entropy * books.BY_WEIGHT.value
        return flags

    def new_ledger(self) -> Tensor:
        return self.logits.new_empty(_LEDGER_SIZE, dtype=torch.float64)


def forward(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    settings: AnySettings,
    expects_backward: bool,
) -> tuple[Tensor, Any]:
    call, is_reduced = _Call(logits, labels, weights, settings), settings.reduction != "none"
    loss = logits.new_empty(() if is_reduced else labels.shape, dtype=LOSS_DTYPES[logits.dtype])
    if not logits.numel():
        return loss.zero_(), None
    with torch.cuda.device(logits.get_device()):
        ledger, gradient, history, flags = call.new_ledger(), None, None, call.flags
        if expects_backward and is_reduced and logits.numel() >= LEAST_GUESSED_ELEMENTS:
            gradient, history = torch.empty_like(logits), _history(logits, settings)
            _open(call, ledger, history)
            flags |= _GUESSING
        programs = _launch(call, loss, gradient, ledger, ledger, flags)
        if is_reduced and programs > 1:
            books.add_up[(1,)](loss, ledger, programs, flags, num_warps=16, **_OPTIONS)
    return loss, (ledger, gradient, history)


def backward(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    settings: AnySettings,
    upstream: Tensor,
    head_start: Any,
) -> Tensor:
    if not logits.numel():
        return torch.empty_like(logits)
    call = _Call(logits, labels, weights, settings)
    flags = call.flags | _BACKWARD
    with torch.cuda.device(logits.get_device()):
        ledger, gradient, history = head_start or (call.new_ledger(), None, None)
        if head_start is None and flags & _MEAN:
            _open(call, ledger, ledger)
        if gradient is None or history is None:
            gradient, history = torch.empty_like(logits), ledger
        else:
            flags |= _GUESSING
        _launch(call, upstream.contiguous(), gradient, ledger, history, flags)
    return gradient


_histories: dict[Any, Tensor] = {}


def _history(logits: Tensor, settings: AnySettings) -> Tensor:
    """A call site's guess. It is never freed, because a CUDA graph may hold its address."""
    is_softmax = isinstance(settings, Settings)
    site = (
        logits.device,
        logits.shape[1] if is_softmax else None,
        settings.reduction,
        not settings.gamma,
    )
    if site in _histories:
        return _histories[site]
    history = torch.ones(2, dtype=torch.float64, device=logits.device)
    if history.is_cuda and torch.cuda.is_current_stream_capturing():
        return history  # its memory belongs to the graph
    return _histories.setdefault(site, history)


def _open(call: _Call, ledger: Tensor, history: Tensor) -> None:
    logits, labels, weights, settings = call
    if not (isinstance(settings, Settings) and settings.reduction == "mean"):
        ledger[1:2].copy_(history[:1])
        return
    programs, unused = min(labels.numel() // 4096 + 1, 1024), ledger[-1:]
    books.open_ledger[(programs,)](
        labels, ledger if weights is None else weights, unused, ledger, history,
        labels.numel(), logits.shape[1], settings.ignore_index, call.flags, **_OPTIONS,
    )  # fmt: skip
    if programs > 1:
        books.add_up[(1,)](unused, ledger, programs, call.flags, num_warps=16, **_OPTIONS)


@lru_cache(maxsize=256)
def _bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


def _program_count(tiles: int, elements: int, flags: int) -> int:
    if tiles <= _MOST_TILES_ALONE and elements <= _MOST_ELEMENTS_ALONE:
        return 1
    is_checking = flags & _GUESSING and flags & _BACKWARD
    return min(tiles, _MOST_CHECKING_PROGRAMS if is_checking else _MOST_PROGRAMS)


def _launch(
    call: _Call,
    values: Tensor,
    gradient: Tensor | None,
    ledger: Tensor,
    history: Tensor,
    flags: int,
) -> int:
    """Runs the main kernel, and returns the number of its programs."""
    logits, labels, weights, settings = call
    written, elements = logits if gradient is None else gradient, logits.numel()
    if isinstance(settings, SigmoidSettings):
        programs = _program_count(-(-elements // sigmoid.BLOCK.value), elements, flags)
        share, unit = 1 / elements if settings.reduction == "mean" else 1.0, math.gcd(8, elements)
        sigmoid.sigmoid_loss[(programs,)](
            logits, labels, values, written, ledger, history, flags, elements // unit,
            *map(_bits, (settings.gamma, *settings[2:], share)), unit, gradient is not None,
            num_warps=8, **_OPTIONS,
        )  # fmt: skip
        return programs

    plan = plan_for(logits.shape, logits.stride(), written.stride(), settings.smoothing > 0)
    if plan is None:  # such as a volume cropped on every side: work on dense copies
        dense = None if gradient is None else gradient.contiguous()
        dense_call = call._replace(logits=logits.contiguous())
        programs = _launch(dense_call, values, dense, ledger, history, flags)
        if dense is not None:
            written.copy_(dense)
        return programs
    programs = _program_count(plan.tile_count, elements, flags)
    softmax.softmax_loss[(programs,)](
        logits, labels, values if weights is None else weights, values, written, ledger, history,
        flags, settings.ignore_index, _bits(settings.gamma), _bits(settings.smoothing),
        *plan.arguments, gradient is not None, num_warps=plan.warps, **_OPTIONS,
    )  # fmt: skip
    return programs
