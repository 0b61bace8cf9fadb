"""A run's finished cells, appended to a file as they come, so that a killed run can go on."""

import fcntl
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import cloudpickle

from harness.cells import Cell
from harness.errors import UsageError
from harness.request import Request
from harness.subjects.source import Source
from harness.sweeping import code
from harness.timing.measuring import Measured


class Journal:
    """One JSON value a line: the run's fingerprint, then each cell's number, checks and timings."""

    def __init__(
        self,
        request: Request,
        sources: Sequence[Source],
        cells: Sequence[Cell],
        environment: Mapping[str, Any],
    ) -> None:
        self.cells: dict[int, Measured] = {}
        self._file: IO[bytes] | None = None
        if request.journal is None:
            if request.resume:
                raise UsageError("to resume, name the run's journal")
            return
        path, fingerprint = (
            Path(request.journal),
            _fingerprint(request, sources, cells, environment),
        )
        if request.resume and not path.is_file():
            raise UsageError(f"there is nothing to resume: {path} does not exist")
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # another run is writing it, so this one goes without
            file.close()
            if request.resume:
                raise UsageError(f"the run in {path} is still going") from None
            return
        self._file = file
        if request.resume:
            self._read(file, path, fingerprint)
        else:
            _set_aside(file, path)
            self._append(fingerprint)

    def add(self, index: int, measured: Measured) -> None:
        self.cells[index] = measured
        self._append([index, *measured])

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _append(self, entry: Any) -> None:
        if self._file:
            self._file.write(json.dumps(entry).encode() + b"\n")
            self._file.flush()
            os.fsync(self._file.fileno())

    def _read(self, file: IO[bytes], path: Path, fingerprint: Mapping[str, str]) -> None:
        file.seek(0)
        whole = file.read().rpartition(b"\n")[0]  # a kill may have cut the last line short
        try:
            written, *entries = map(json.loads, whole.split(b"\n"))
            changed = [part for part, digest in fingerprint.items() if written.get(part) != digest]
            self.cells = {index: Measured(checks, timings) for index, checks, timings in entries}
        except (ValueError, TypeError, AttributeError) as error:
            raise UsageError(f"cannot resume: {path} is damaged") from error
        if changed:
            raise UsageError(
                f"cannot resume: the {' and the '.join(changed)} changed since the run in {path}"
            )
        file.truncate(len(whole) + 1)


def _set_aside(file: IO[bytes], path: Path) -> None:
    """Forgetting --resume must not cost a killed run its cells."""
    file.seek(0)
    if (earlier := file.read()).count(b"\n") > 1:
        path.with_name(f"{path.name}.old").write_bytes(earlier)
    file.truncate(0)


def _fingerprint(
    request: Request,
    sources: Sequence[Source],
    cells: Sequence[Cell],
    environment: Mapping[str, Any],
) -> dict[str, str]:
    def digest(*parts: Any) -> str:
        summed = hashlib.sha256()
        for part in parts:
            summed.update(part if isinstance(part, bytes | memoryview) else repr(part).encode())
        return summed.hexdigest()

    locations = [request.reference, *(source.location for source in sources)]
    files = [*code.own_files(), *code.users_files(locations)]
    callables = [cloudpickle.dumps(location) for location in locations if callable(location)]
    is_local = not (request.scheduler or request.workers)
    return {
        "code": digest(*(file.read_bytes() for file in files), *callables, environment["versions"]),
        "settings": digest(
            [(source.name, source.overrides) for source in sources],
            [cell.keys() for cell in cells],
            (request.seed, request.baseline, request.seconds, request.threads, request.workers),
            environment["torch_huge_pages"],
        ),
        "data": digest(*(array.data for array in cells[0].data or ())),
        "hardware": digest(environment["hardware"] if is_local else None),
    }
