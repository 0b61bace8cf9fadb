"""A request: what the user asked for, checked and turned into sources and cells."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from harness import frameworks, losses, machine
from harness.agreement.diagnosing import GENERAL_FAULTS
from harness.cases import LAYOUTS, Case, shape_text
from harness.cells import Cell
from harness.data import read_data
from harness.errors import UsageError
from harness.losses.base import SuiteCell
from harness.losses.by_reference import Reference
from harness.precision import ELEMENT_BYTES
from harness.subjects.source import INPUT_KINDS, Overrides

DEVICES = ("cpu", "cuda")
DTYPES = ("float32", "bfloat16", "float16", "float64")
MOST_CELLS = 100_000

_BATCH_SIZES, _CLASS_COUNTS, _TIMED_DTYPES = (64, 512, 4096), (10, 100, 1000), DTYPES[:2]
_GPU_BATCH_SIZES = (256, 4096, 65536)


@dataclass(frozen=True)
class Request:
    """The options of `check`, `compare` and `regress`; docs/commands.md describes each."""

    implementations: Sequence[Any] = ()
    loss: str | None = None
    shapes: Sequence[str | Sequence[int]] = ()
    batch_sizes: Sequence[int] = ()
    classes: Sequence[int] = ()
    suite: str | None = None
    data: str | Path | None = None
    devices: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    layouts: Sequence[str] = ()
    gamma: float | None = None
    alpha: Any = None
    label_smoothing: float | None = None
    ignore_index: int | None = None
    ignored: float | None = None
    reduction: str | None = None
    upstream: float | None = None
    seed: int = 0
    peers: bool = False
    require: Sequence[str] = ()
    baseline: str | None = None
    reference: Any = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    input: str | None = None
    framework: str | None = None
    convention: Sequence[str] = ()
    allow: Sequence[str] = ()
    threads: int | None = None
    seconds: float | None = None
    timeout: float | None = None
    memory_gib: float | None = None
    scheduler: str | None = None
    workers: int | None = None
    journal: str | Path | None = None
    resume: bool = False

    def __post_init__(self) -> None:
        for name in (
            *("implementations", "shapes", "batch_sizes", "classes", "devices", "dtypes"),
            *("layouts", "require", "convention", "allow"),
        ):
            given = getattr(self, name)
            is_many = isinstance(given, list | tuple | range)
            object.__setattr__(self, name, tuple(given) if is_many else (given,))
        for option, given, known in (
            ("device", self.devices, DEVICES),
            ("dtype", self.dtypes, DTYPES),
            ("layout", self.layouts, LAYOUTS),
            ("require", self.require, ("cuda", *frameworks.NAMES, "peers")),
            ("loss", [self.loss], (None, *losses.NAMES)),
            ("input", [self.input], (None, *INPUT_KINDS)),
            ("framework", [self.framework], (None, *frameworks.NAMES)),
        ):
            _check_choice(option, given, known)
        for name in ("threads", "seconds", "timeout", "memory_gib", "workers"):
            if (number := getattr(self, name)) is not None and not 0 < number < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be above 0, got {number}")
        if self.seed < 0:
            raise UsageError(f"--seed must be at least 0, got {self.seed}")
        if self.upstream is not None and not math.isfinite(self.upstream):
            raise UsageError(f"--upstream must be finite, got {self.upstream}")
        if self.ignored is not None and not 0 <= self.ignored <= 1:
            raise UsageError(f"--ignored is a share from 0 to 1, got {self.ignored}")
        if self.data and (self.suite or self.shapes or self.batch_sizes or self.classes):
            raise UsageError("--data has its own shape: leave out --shape, --suite and the sizes")
        if self.scheduler and self.workers:
            raise UsageError(
                "--workers starts a cluster and --scheduler joins one: give one of them"
            )
        if self.reference and self.loss:
            raise UsageError("--reference defines the loss, so leave out --loss")

    @property
    def stated_loss(self) -> Any:
        """A loss's name, a `Reference`, or None if the code is to show which loss it is."""
        if not self.reference:
            return self.loss
        name = (
            self.reference
            if isinstance(self.reference, str)
            else getattr(self.reference, "__name__", "reference")
        )
        return Reference(name, self.reference, self.input or "logits")

    @property
    def thread_count(self) -> int:
        return self.threads or machine.usable_cores()

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_gib * 2**30) if self.memory_gib else machine.memory_budget()

    def overrides(self, loss: losses.Loss) -> Overrides:
        _check_choice("convention", self.convention, ("standard", *loss.conventions))
        faults = {fault.name: None for fault in (*loss.faults.values(), *GENERAL_FAULTS.values())}
        _check_choice("allow", self.allow, tuple(faults))
        pinned = None
        if self.convention:
            wanted = set(self.convention) - {"standard"}
            pinned = next((c for c in loss.possible_conventions() if set(c) == wanted), None)
            if pinned is None:
                raise UsageError(f"the conventions {' and '.join(sorted(wanted))} do not combine")
        takes = self.input or ("logits" if self.reference else None)
        return Overrides(self.arguments, takes, self.framework, pinned, tuple(self.allow))

    def settings(self, loss: losses.Loss) -> dict[str, Any]:
        alpha = self.alpha.tolist() if hasattr(self.alpha, "tolist") else self.alpha
        given = {
            "gamma": self.gamma,
            loss.weights_setting or "alpha": list(alpha) if isinstance(alpha, tuple) else alpha,
            "label_smoothing": self.label_smoothing,
            "ignore_index": self.ignore_index,
            "reduction": self.reduction,
        }
        settings = {name: value for name, value in given.items() if value is not None}
        if unknown := [name for name in settings if name not in loss.defaults]:
            raise UsageError(f"the {loss.name} loss has no {unknown[0]}")
        return settings

    @property
    def names_cells(self) -> bool:
        """Whether it asks for any particular input or setting."""
        settings = (self.gamma, self.alpha, self.label_smoothing, self.ignore_index, self.reduction)
        is_set = any(value is not None for value in (*settings, self.upstream, self.ignored))
        return is_set or bool(self.data or self.suite or self._named_shapes("cpu") or self.layouts)

    def checked_cells(self, loss: Any, device: str) -> list[Cell]:
        """Those that `check` adds to its own cases."""
        return self.cells(loss, device, ["float32"]) if self.names_cells else []

    def cells(self, loss_key: Any, device: str, default_dtypes: Sequence[str] = ()) -> list[Cell]:
        loss = losses.named(loss_key)
        settings, data = self.settings(loss), None
        if self.data:
            data = read_data(Path(self.data), self.memory_bytes)
            plans = [SuiteCell(data.logits.shape, dtype) for dtype in self.dtypes or [data.dtype]]
        else:
            plans = self._plans(loss, device, settings, default_dtypes or _TIMED_DTYPES)
        ignored = self.ignored
        if ignored is None and self.ignore_index is not None and not data:
            ignored = 0.1
        if ignored and "ignore_index" not in loss.defaults:
            raise UsageError(f"the {loss.name} loss has no ignored labels")
        cells = [
            Cell(
                loss_key,
                plan.shape,
                plan.dtype,
                device,
                {**plan.settings, **settings},
                plan.upstream if self.upstream is None else self.upstream,
                plan.ignored if ignored is None else ignored,
                layout,
                self.seed,
                data and (data.logits, data.target),
            )
            for plan, layout in product(plans, dict.fromkeys(self.layouts or LAYOUTS[:1]))
        ]
        for cell in cells:
            self._validate(loss, cell)
        return cells

    def _plans(
        self, loss: losses.Loss, device: str, settings: Mapping[str, Any], dtypes: Sequence[str]
    ) -> list[SuiteCell]:
        plans: list[SuiteCell] = []
        if self.suite:
            _check_choice("suite", [self.suite], tuple({name: 0 for name, _ in loss.suites}))
            for plan in loss.suites[self.suite, device]:
                plans += [plan._replace(dtype=dtype) for dtype in self.dtypes or [plan.dtype]]
        shapes, dtypes = self._named_shapes(device), self.dtypes or dtypes
        weights = settings.get(loss.weights_setting or "")
        if shapes or plans:
            dtypes = self.dtypes or DTYPES[:1]
        else:
            classes = [len(weights)] if isinstance(weights, list) else _CLASS_COUNTS
            shapes = list(product(_default_batch_sizes(device), classes))
        if len(shapes) * len(dtypes) > MOST_CELLS:
            raise UsageError(f"a run may have at most {MOST_CELLS:,} cells")
        return plans + [
            SuiteCell(s, d) for d in dict.fromkeys(dtypes) for s in dict.fromkeys(shapes)
        ]

    def _named_shapes(self, device: str) -> list[tuple[int, ...]]:
        shapes: list[Any] = list(self.shapes)
        if self.batch_sizes or self.classes:
            batch_sizes = self.batch_sizes or _default_batch_sizes(device)
            shapes += product(batch_sizes, self.classes or _CLASS_COUNTS)
        return [_parsed_shape(shape) for shape in shapes]

    def _validate(self, loss: losses.Loss, cell: Cell) -> None:
        check_fits(cell, 1, {"cpu": self.memory_bytes})
        if cell.data:
            case = Case("", *cell.data, settings=cell.settings)
        else:
            logits = np.broadcast_to(np.float32(0), (1, cell.shape[1]))
            target = np.zeros(1, np.int64) if loss.takes_labels else logits
            case = Case("", logits, target, settings=cell.settings)
        try:
            loss.validate(case)
        except (TypeError, ValueError) as error:
            text = str(error).replace("pass ignore_index=", "pass --ignore-index ")
            raise UsageError(f"{self.data}: {text}" if cell.data else text) from error


def check_fits(cell: Cell, implementations: int, free: Mapping[str, int]) -> None:
    for device, needed in cell.least_memory(implementations).items():
        if needed > free.get(device, needed):
            size = cell.elements * ELEMENT_BYTES[cell.dtype]
            raise UsageError(
                f"the shape {shape_text(cell.shape)} does not fit in memory: its {cell.dtype} "
                f"logits take {size / 2**30:,.1f} GiB, checking and timing them needs about "
                f"{needed / 2**30:,.1f} GiB, and {free[device] / 2**30:,.1f} GiB is free ({device})"
            )


def _default_batch_sizes(device: str) -> Sequence[int]:
    return _BATCH_SIZES if device == "cpu" else _GPU_BATCH_SIZES


def _parsed_shape(shape: str | Sequence[int]) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple):
        shape = re.split(r"\s*[xX\u00d7*]\s*", str(shape).strip())  # type: ignore[assignment]
    sizes = [str(size) for size in shape]
    if len(sizes) < 2 or not all(re.fullmatch(r"0*[1-9]\d{0,17}", size) for size in sizes):
        raise UsageError(
            "a shape is two or more sizes above 0, such as 4096x1000 or 8x19x256x256, "
            f"got {'x'.join(sizes)!r}"
        )
    return tuple(map(int, sizes))


def _check_choice(option: str, given: Iterable[Any], known: Sequence[Any]) -> None:
    for value in given:
        if value not in known:
            choices = ", ".join(filter(None, known)) or "nothing for this loss"
            raise UsageError(f"--{option} {value!r} is unknown; choose from {choices}")
