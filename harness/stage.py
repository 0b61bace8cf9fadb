"""The steps that `check`, `compare` and `regress` share: find the devices, then check the code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness import frameworks, losses, machine
from harness.agreement.checking import Checked, check_row
from harness.errors import UsageError
from harness.request import DTYPES, Request
from harness.results import Result
from harness.runner import jobs
from harness.runner.client import Nursery, Runner, RunnerFailed
from harness.subjects import resolving
from harness.subjects.source import Overrides, Source
from harness.timing.measuring import time_limit

_OVERWRITES = "it overwrites its logits by design; they are restored outside the timed span"

Progress = Callable[[str, int, int], None]
"""Told what is being done, how many steps are finished, and how many there are."""


def silent(step: str, done: int, total: int) -> None:
    pass


@dataclass
class Stage:
    """A request's running nursery, and the devices that it will use."""

    request: Request
    nursery: Nursery
    gpu: dict[str, Any] | None
    devices: Sequence[str]

    @property
    def cache_bytes(self) -> dict[str, int]:
        on_gpu = {"cuda": self.gpu["cache_bytes"]} if self.gpu else {}
        return {"cpu": machine.cache_bytes(), **on_gpu}

    @property
    def free_bytes(self) -> dict[str, int]:
        on_gpu = {"cuda": self.gpu["memory_bytes"]} if self.gpu else {}
        return {"cpu": self.nursery.memory_bytes, **on_gpu}

    def new_result(self, command: str) -> Result:
        environment = machine.environment(self.gpu, self.nursery.threads, self.request.seed)
        return Result.start(command, environment)

    def loss(self, new_runner: Callable[[], Runner] | None = None) -> Any:
        """The one loss of a comparison: as stated, or else as its code shows."""
        stated, unregistered = loss_by_request(self.request)
        found = {}
        for source in unregistered:
            with new_runner() if new_runner else Runner(self.nursery) as runner:
                try:
                    seconds = time_limit(source, self.request.timeout)
                    found[runner.call(jobs.loss_of, source, self.devices[0], seconds=seconds)] = (
                        source.name
                    )
                except UsageError as error:
                    if "--loss" in str(error):
                        raise
                except RunnerFailed:
                    pass  # its check reports that
        if len(found) > 1:
            mixed = ", ".join(f"{name} is {loss}" for loss, name in found.items())
            raise UsageError(f"these are different losses ({mixed}): say which with --loss")
        return next(iter(found), stated)

    def check(
        self,
        source: Source,
        loss: Any,
        device: str,
        with_cells: bool = False,
        new_runner: Callable[[], Runner] | None = None,
    ) -> Checked:
        """Checks it in a runner of its own. What stops the runner becomes one marked row.

        Without a `loss`, the code shows which it is.
        """
        request = self.request

        def marked(step: str, status: str, detail: str) -> Checked:
            keys = source.name, losses.named(loss or losses.DEFAULT).name, device, None, step
            severity = "ordinary" if status == "error" else None
            return Checked([check_row(*keys, status, severity=severity, detail=detail)])

        if obstacle := source.obstacle(device):
            return marked("loading", "unsupported", obstacle)
        if source.is_("compiles_per_shape"):
            detail = "it compiles for each shape, so `compare` checks it on each timed input"
            return marked("loading", "unsupported", detail)
        with new_runner() if new_runner else Runner(self.nursery) as runner:
            try:
                seconds = time_limit(source, request.timeout)
                try:
                    loss = loss or runner.call(jobs.loss_of, source, device, seconds=seconds)
                except UsageError as error:
                    return marked("finding", "unsupported", str(error))
                if not source.registration:
                    source = replace(source, overrides=request.overrides(losses.named(loss)))
                cells = request.checked_cells(loss, device) if with_cells else []
                seconds = time_limit(
                    source, request.timeout, max((c.elements for c in cells), default=0)
                )
                arguments = source, loss, device, request.dtypes or DTYPES, request.seed, cells
                try:
                    return runner.call(jobs.check, *arguments, seconds=seconds)
                except UsageError as error:
                    return marked("finding", "unsupported", str(error))
            except RunnerFailed as failure:
                return marked(runner.step or "loading", "error", str(failure))


@contextmanager
def staged(request: Request, folder: Path | None = None) -> Iterator[Stage]:
    for needed in request.require:
        for module in {"cuda": (), "peers": ("kornia", "monai")}.get(needed, (needed,)):
            if find_spec(module) is None:
                raise UsageError(f"--require {needed}: {module} is not installed")
    with Nursery(request.thread_count, request.memory_bytes, folder) as nursery:
        gpu = None
        # With a cluster, it is the workers that need a GPU.
        if "cuda" in (*(request.devices or ["cuda"]), *request.require) and not request.scheduler:
            with Runner(nursery) as runner:
                found = _ask(runner, jobs.gpu)
                if isinstance(found, dict):
                    gpu = found
                elif "cuda" in (*request.devices, *request.require):
                    raise UsageError(f"cuda was asked for, but there is {found}")
        devices = tuple(dict.fromkeys(request.devices)) or (("cpu", "cuda") if gpu else ("cpu",))
        for device in devices if "paddle" in request.require else ():
            with Runner(nursery) as runner:
                if obstacle := _ask(runner, jobs.obstacle, "paddle", device):
                    raise UsageError(f"--require paddle: {obstacle}")
        yield Stage(request, nursery, gpu, devices)


def _ask(runner: Runner, job: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return runner.call(job, *arguments, seconds=time_limit(None, None))
    except RunnerFailed as failure:
        return f"no answer from the framework: {failure}"


def loss_by_request(request: Request) -> tuple[Any, list[Source]]:
    """The loss that a request states or its names imply, and the code that may know better."""
    if stated := request.stated_loss:
        return stated, []
    names = {item for item in request.implementations if isinstance(item, str)}
    counts = {
        loss: len(names & {source.name for source in resolving.registered(loss)})
        for loss in losses.NAMES
    }
    loss = max(counts, key=counts.__getitem__)
    overrides = Overrides(request.arguments, request.input, request.framework)
    sources = resolving.resolve(request.implementations, resolving.registered(loss), overrides)
    return loss, [source for source in sources if not source.registration]


def sources_for(request: Request, loss: Any, overrides: Overrides | None = None) -> list[Source]:
    definition = losses.named(loss)
    known, overrides = (
        resolving.registered(definition.name),
        overrides or request.overrides(definition),
    )
    sources = resolving.resolve(request.implementations, known, overrides, request.peers)
    if request.baseline and request.baseline not in [source.name for source in sources]:
        sources = resolving.resolve([request.baseline], known, overrides) + sources
    if not sources:
        raise UsageError("name the code that the reference is to judge")
    return sources


def record(result: Result, request: Request, source: Source, checked: Checked) -> None:
    document = result.document
    document["checks"] += checked.rows
    document["findings"] += checked.findings
    entry = next((e for e in document["implementations"] if e["name"] == source.name), None)
    if entry is None:
        entry = {"name": source.name, "peer": source.is_("peer"), "rival": source.is_("rival")}
        entry |= {"named": _is_named(request, source), "calling": None, "convention": None}
        entry["note"] = _OVERWRITES if source.is_("overwrites_logits") else None
        document["implementations"].append(entry)
    entry["calling"] = checked.calling or entry["calling"]
    entry["framework"] = checked.framework or entry.get("framework")
    if checked.convention:
        meanings = losses.named(checked.rows[0]["loss"]).conventions
        entry["convention"] = {name: meanings[name] for name in checked.convention}


def _is_named(request: Request, source: Source) -> bool:
    return not source.registration or source.name in request.implementations


def device_obstacles() -> dict[tuple[str, str], str]:
    """Why a framework cannot use the GPU here, in a few words."""
    with staged(Request()) as stage:
        if stage.gpu is None:
            return dict.fromkeys(((name, "cuda") for name in frameworks.NAMES), "no GPU")
        with Runner(stage.nursery) as runner:
            obstacle = find_spec("paddle") and _ask(runner, jobs.obstacle, "paddle", "cuda")
    return {("paddle", "cuda"): obstacle} if obstacle else {}
