"""The hardware and software of a run, with nothing that identifies its host or user."""

import math
import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from harness import git
from harness.errors import UsageError

LIBRARIES = (
    *("lossbench", "torch", "paddlepaddle", "paddlepaddle-gpu", "numba", "triton", "numpy"),
    *("kornia", "monai", "fvcore", "torchvision", "liger-kernel"),
)
_USUAL_CACHE_BYTES = 32 * 2**20
# A virtual machine reports its host's whole cache, but shares it with others.
_MOST_CACHE_BYTES = 64 * 2**20


def _read(path: str | Path) -> str:
    with suppress(OSError):
        return Path(path).read_text()
    return ""


def usable_cores() -> int:
    """Physical cores, within what this process and its container are allowed."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    if quota := re.match(r"(\d+) (\d+)", _read("/sys/fs/cgroup/cpu.max")):
        limits.append(math.ceil(int(quota[1]) / int(quota[2])))
    return min(limits)


def core_shares(cores: Sequence[int], count: int) -> list[list[int]]:
    """Equal shares of these logical cores, with the threads of one physical core kept together."""
    physical: dict[str, list[int]] = {}
    for core in cores:
        siblings = _read(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        physical.setdefault(siblings or str(core), []).append(core)
    groups, size = list(physical.values()), len(physical) // count
    return [sum(groups[index * size : (index + 1) * size], []) for index in range(count)]  # noqa: RUF017


def memory_budget() -> int:
    limit = _read("/sys/fs/cgroup/memory.max").strip()
    available = psutil.virtual_memory().available
    return int(0.9 * (min(available, int(limit)) if limit.isdigit() else available))


def cache_bytes() -> int:
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    sizes = [int(size[1]) * 1024 for file in files if (size := re.match(r"(\d+)K", _read(file)))]
    return min(max(sizes, default=_USUAL_CACHE_BYTES), _MOST_CACHE_BYTES)


def cpu_name() -> str:
    info = _read("/proc/cpuinfo")
    name, family, model = (
        re.search(rf"^{key}\s*: (.+)$", info, re.M) for key in ("model name", "cpu family", "model")
    )
    if not name:
        return platform.processor() or platform.machine()
    # Cloud providers give several generations one name.
    return f"{name[1]} (family {family[1]}, model {model[1]})" if family and model else name[1]


def hardware(gpu: dict[str, Any] | None) -> dict[str, Any]:
    return {
        "cpu": cpu_name(),
        "architecture": platform.machine(),
        "cores": usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpu": gpu and gpu["name"],
    }


def label(found: dict[str, Any]) -> str:
    """Equal for machines whose times may be compared."""
    return ", ".join(
        filter(None, (found.get("cpu"), f"{found.get('cores')} cores", found.get("gpu")))
    )


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return found


def environment(gpu: dict[str, Any] | None, threads: int, seed: int) -> dict[str, Any]:
    huge_pages = re.search(r"\[(\w+)\]", _read("/sys/kernel/mm/transparent_hugepage/enabled"))
    return {
        "hardware": hardware(gpu),
        "system": platform.system(),
        "threads": threads,
        "huge_pages": huge_pages and huge_pages[1],
        "torch_huge_pages": os.environ.get("THP_MEM_ALLOC_ENABLE", "0") not in ("", "0"),
        "versions": versions() | ({"cuda": gpu["cuda"]} if gpu else {}),
        "commit": _commit(),
        "seed": seed,
    }


def _commit() -> str | None:
    with suppress(UsageError):
        return git.commit("HEAD")
    return None
