"""Reads asv's results into one line for each benchmark cell on each kind of hardware."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from harness import git
from harness.errors import UsageError

_VERSIONS_BENCHMARK = "track_version"


class Run(NamedTuple):
    commit: str
    subject: str
    libraries: dict[str, str]


@dataclass
class Line:
    """`values` has one entry for each of the machine's runs: None if it failed, NaN if not run."""

    machine: str
    benchmark: str
    parameters: dict[str, str]
    unit: str
    runs: list[Run]
    values: list[float | None]

    @property
    def shape(self) -> str:
        sizes = [self.parameters.get(name) for name in ("batch_size", "classes")]
        return "x".join(map(str, sizes)) if all(sizes) else self.parameters.get("shape", "")

    @property
    def cell(self) -> str:
        if not self.shape:
            return " ".join(self.parameters.values())
        rest = [
            v for k, v in self.parameters.items() if k not in ("batch_size", "classes", "shape")
        ]
        return " ".join([*rest[:1], self.shape, *rest[1:]])


@dataclass
class History:
    lines: list[Line] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def read(config_path: Path) -> History:
    try:
        from asv import config, util
    except ImportError:
        raise UsageError("reading asv's history needs asv: install lossbench[asv]") from None
    if not config_path.is_file():
        raise UsageError(f"there is no {config_path}: give result files, or run where asv runs")
    try:
        settings = config.Config.load(str(config_path))
    except (util.UserError, ValueError) as error:
        raise UsageError(f"cannot read {config_path}: {error}") from error
    folder = config_path.parent / settings.results_dir
    history = History()
    results = list(_load_results(folder, history.unreadable))
    if not results:
        damaged = "".join(f" {text}." for text in history.unreadable)
        raise UsageError(
            f"there is no history in {folder} yet: `lossbench record` adds to it.{damaged}"
        )

    described: dict[str, Any] = {}
    with suppress(util.UserError, OSError):
        described = util.load_json(str(folder / "benchmarks.json"))
    subjects: dict[str, str] = {}
    with suppress(UsageError):
        subjects = git.subjects(config_path.parent)
    # Commits made within a second have no order but git's.
    order = {commit: index for index, commit in enumerate(subjects)}
    is_known = all(result.commit_hash in order for result in results)
    results.sort(
        key=lambda r: (0 if is_known else r.date or 0, order.get(r.commit_hash, 0), _started(r))
    )

    by_machine = defaultdict(list)
    for result in results:
        by_machine[_hardware(result)].append(result)
    labels = [label for label, _ in by_machine]
    for (label, fingerprint), found in by_machine.items():
        name = f"{label} ({fingerprint})" if labels.count(label) > 1 else label
        history.lines += _lines(name, found, described, subjects)
    return history


def _load_results(folder: Path, unreadable: list[str]) -> Iterator[Any]:
    from asv import results, util

    for path in sorted(folder.glob("*/*.json")):
        if path.name != "machine.json":
            try:
                yield results.Results.load(str(path))
            except (util.UserError, ValueError, TypeError, AttributeError) as error:
                reason = "it has a newer format" if "newer" in str(error) else "it is damaged"
                unreadable.append(f"{path.parent.name}/{path.name} was left out: {reason}")


def _started(result: Any) -> int:
    return max(filter(None, result.started_at.values()), default=0)


def _cells(result: Any, benchmark: str) -> Iterator[tuple[tuple[str, ...], float | None]]:
    parameters = result.get_result_params(benchmark) or []
    values = result.get_result_value(benchmark, parameters)
    yield from zip(product(*parameters), values or [], strict=False)


def _recorded_versions(result: Any) -> dict[str, int]:
    return {
        names[0].strip("'"): int(value)
        for benchmark in result.get_all_result_keys()
        if benchmark.endswith(_VERSIONS_BENCHMARK)
        for names, value in _cells(result, benchmark)
        if value and not math.isnan(value)
    }


def _hardware(result: Any) -> tuple[str, str]:
    """Never the machine's name, which hosted CI changes at every run."""
    found = result.params
    parts = (
        found.get("cpu"),
        found.get("arch"),
        found.get("num_cpu") and f"{found['num_cpu']} CPUs",
    )
    label = ", ".join(map(str, filter(None, (*parts, found.get("gpu"))))) or found.get(
        "machine", ""
    )
    return label, f"{_recorded_versions(result).get('hardware', 0):08x}"


def _libraries(result: Any) -> dict[str, str]:
    machine_keys = ("machine", "os", "arch", "cpu", "num_cpu", "ram", "gpu")
    found = {
        k.removeprefix("pip+"): str(v)
        for k, v in result.params.items()
        if v and k not in machine_keys
    }
    return found | {
        name: f"{number // 10**6}.{number // 1000 % 1000}.{number % 1000}"
        for name, number in _recorded_versions(result).items()
        if name != "hardware"
    }


def _lines(
    machine: str, results: list[Any], described: dict[str, Any], subjects: dict[str, str]
) -> Iterator[Line]:
    latest = {result.commit_hash: result for result in results}
    runs = [Run(commit, subjects.get(commit, ""), _libraries(r)) for commit, r in latest.items()]
    series: dict[tuple[str, tuple[str, ...]], list[float | None]] = {}
    places = {commit: place for place, commit in enumerate(latest)}
    versions = {name: version for r in results for name, version in r.benchmark_version.items()}
    for result in results:
        for benchmark in result.get_all_result_keys():
            # Another version measured other work, so the history starts again.
            is_current = result.benchmark_version.get(benchmark) in (None, versions[benchmark])
            if is_current and not benchmark.endswith(_VERSIONS_BENCHMARK):
                for names, value in _cells(result, benchmark):
                    if (benchmark, names) not in series:
                        series[benchmark, names] = [math.nan] * len(runs)
                    series[benchmark, names][places[result.commit_hash]] = value

    for (benchmark, names), values in series.items():
        if all(value is not None and math.isnan(value) for value in values):
            continue  # skipped throughout, such as a GPU cell on a CPU
        about = described.get(benchmark, {})
        keys = [*about.get("param_names", []), *(f"parameter {n + 1}" for n in range(len(names)))]
        parameters = {key: name.strip("'\"") for key, name in zip(keys, names, strict=False)}
        unit = about.get("unit", "seconds" if ".time_" in benchmark else "")
        yield Line(machine, benchmark, parameters, unit, runs, values)
