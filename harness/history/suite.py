"""Builds asv benchmark classes on the harness's own inputs and timed call.

Importing this must not touch CUDA, because asv forks its benchmarks from one process.
"""

import hashlib
import os
import re
import statistics
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from harness import frameworks, losses, machine
from harness.api import make_request
from harness.cells import Cell
from harness.errors import Unsupported
from harness.stage import sources_for
from harness.subjects.source import Source
from harness.timing import memory
from harness.timing.measuring import calls_per_block
from harness.timing.quiet import wait_for_threads_to_sleep
from harness.timing.standalone import prepare
from harness.timing.timed_call import BOTH, FORWARD
from harness.timing.yardsticks import Control

BATCH_SIZES, CLASS_COUNTS = (256, 4096), (10, 1000)
_RATIO_ROUNDS = 15


def loss_suite(
    *code: Any,
    batch_sizes: Sequence[int] = BATCH_SIZES,
    classes: Sequence[int] = CLASS_COUNTS,
    folder: Path = Path(),
    **options: Any,
) -> type:
    """Time, ratio to a fixed control, and memory, for these implementations or the registered.

    Subclass the result in a benchmark file. `options` are those of `lossbench.compare`. Paths
    start from the commit that asv has checked out, or else from the repository's `folder`.
    """
    request = make_request(code, options)
    loss = request.stated_loss or losses.DEFAULT
    sources = {source.name: source for source in sources_for(request, loss)}
    _preload(sources.values())
    settings = request.settings(losses.named(loss))
    dtype = next(iter(request.dtypes), "float32")
    sample = Cell(loss, (4, max(classes)), dtype, settings=settings)
    # asv would restart the history whenever this source changes. Only the work should count.
    work = repr(sorted(sample.keys()["settings"].items())) + dtype
    version = hashlib.sha256(sample.case().logits.flat[:4].tobytes() + work.encode()).hexdigest()

    def benchmark(unit: str | None = None) -> Callable[[Any], Any]:
        def mark(method: Any) -> Any:
            method.version = version
            if unit:
                method.unit = unit
            return method

        return mark

    class Suite:
        param_names = ("implementation", "batch_size", "classes", "device")
        params = (list(sources), list(batch_sizes), list(classes), ["cpu", "cuda"])
        timeout = 300  # kernels may have to be compiled
        repeat = (5, 10, 2.0)
        rounds = 1

        def setup(self, implementation: str, batch_size: int, count: int, device: str) -> None:
            if not hasattr(self, "timed"):  # asv sets up again before each repeat
                os.chdir(_checkout(folder))
                self.cell = Cell(loss, (batch_size, count), dtype, device, settings)
                try:
                    self.timed = prepare(sources[implementation], self.cell)
                except Unsupported as reason:
                    raise SkipNotImplemented(str(reason)) from None
                self.hosting = self.timed.framework.hosting()
                self.hosting.__enter__()  # for the rest of this process
                self.timed.run(BOTH)

        @benchmark()
        def time_forward(self, *_: Any) -> None:
            self.timed.run(FORWARD)

        @benchmark()
        def time_forward_backward(self, *_: Any) -> None:
            self.timed.run(BOTH)

        @benchmark("x control")
        def track_ratio_forward(self, *_: Any) -> float:
            return _ratio_to_control(self.timed, self.cell, FORWARD)

        @benchmark("x control")
        def track_ratio_forward_backward(self, *_: Any) -> float:
            return _ratio_to_control(self.timed, self.cell, BOTH)

        @benchmark("bytes")
        def track_peak_memory(self, *_: Any) -> int:
            self.timed.release()
            call = partial(self.timed.run_and_release, BOTH)
            return memory.peak_bytes([(self.timed.framework, call)])[0]

    return Suite


def environment_suite() -> type:
    """Records the libraries' versions and the hardware as numbers, which is all that asv stores."""

    class Suite:
        param_names = ("of",)
        params = (["torch", "numba", "triton", "paddlepaddle", "numpy", "hardware"],)

        def track_version(self, library: str) -> int:
            if library == "hardware":
                gpu = frameworks.named("torch", "cuda")
                found = machine.hardware(None if gpu.obstacle() else gpu.describe_device())
                return zlib.crc32(machine.label(found).encode())
            try:
                numbers = re.findall(r"\d+", metadata.version(library))
            except metadata.PackageNotFoundError:
                return 0
            return int("".join(f"{int(number) % 1000:03}" for number in [*numbers, 0, 0][:3]))

        track_version.unit = "version"  # type: ignore[attr-defined]
        track_version.version = "1"  # type: ignore[attr-defined]

    return Suite


def _preload(sources: Iterable[Source]) -> None:
    """Imports once what each forked benchmark would import again. Paddle for a GPU may start it."""
    modules = ["torch", "numba", "scipy.linalg"]
    uses_paddle = any(source.registration.get("framework") == "paddle" for source in sources)
    if uses_paddle and "paddlepaddle" in machine.versions():
        modules.append("paddle")
    for module in modules:
        import_module(module)


def _checkout(folder: Path) -> Path:
    """asv's own copy of the commit, which `--python=same` does not make."""
    return Path(os.environ["ASV_ENV_DIR"], "project") if "ASV_ENV_DIR" in os.environ else folder


def _ratio_to_control(timed: Any, cell: Cell, pass_: str) -> float:
    both = [timed, Control(frameworks.named("torch", cell.device), cell.case())]
    calls = [calls_per_block(side.block(pass_, 1).wall) for side in both]
    ratios = []
    for round_ in range(_RATIO_ROUNDS):
        walls = {}
        for side in (round_ % 2, 1 - round_ % 2):
            wait_for_threads_to_sleep()
            block = both[side].block(pass_, calls[side])
            assert not block.wrong, block.wrong
            walls[side] = block.wall
        ratios.append(walls[0] / walls[1])
    return statistics.median(ratios)
