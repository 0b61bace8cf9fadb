"""Measures how often the timer and the regression gate are right. It takes 40 minutes.

python -m benchmarks.calibrate reports/calibration.json [EXPERIMENT[:RUNS] ...]

It continues a file that exists.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from harness import api, files, git, machine
from harness.regression.gate import regress
from harness.request import Request

ONE_CELL = ("512x100",)

# Waiting for a share of its own time plants the same slowdown in any cell, on any machine.
# Unchanged code runs the same lines with a share of 0.
_LOSS = """
import time

import torch
import torch.nn.functional as F

EXTRA = {extra}


def _wait_since(start):
    end = start + (time.perf_counter() - start) * (1 + EXTRA)
    while time.perf_counter() < end:
        pass


def focal_loss(logits, target, gamma=2.0):
    start = time.perf_counter()
    surprise = F.cross_entropy(logits, target, reduction="none")
    loss = ((1 - torch.exp(-surprise)) ** gamma * surprise).mean()
    _wait_since(start)
    return loss
"""
# The same call and cells for asv, with its default sampling.
_ASV_SUITE = """
import os, runpy, sys
sys.path += {libraries}  # asv's own environment borrows them
import torch

class Focal:
    params = {params}

    def setup(self, batch, classes):
        loss_file = os.path.join(os.environ["ASV_ENV_DIR"], "project", "loss.py")
        self.loss = runpy.run_path(loss_file)["focal_loss"]
        self.inputs = torch.randn(batch, classes), torch.randint(classes, (batch,))

    def time_forward(self, batch, classes):
        self.loss(*self.inputs)
"""
_ASV_CONFIG = {
    "version": 1,
    "project": "scratch",
    "repo": ".",
    "branches": ["HEAD"],
    "environment_type": "virtualenv",
    **{f"{step}_command": [] for step in ("build", "install", "uninstall")},
}


@contextmanager
def scratch_repository() -> Iterator[None]:
    """Three tagged commits: `base`, an `unchanged` copy of it, and one that is 10% `slower`."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        git.run("init")
        for tag, extra in (("base", 0.0), ("unchanged", 0.0), ("slower", 0.1)):
            Path("loss.py").write_text(f"# {tag}" + _LOSS.format(extra=extra))
            git.run("add", ".")
            git.run("-c", "user.name=calibration", "-c", "user.email=", "commit", "-m", tag)
            git.run("tag", tag)
        yield


def against_itself(seed: int) -> dict[str, Any]:
    twin = "implementations.gather:focal_loss"
    same = "implementations.gather:FocalLoss.function"
    result = api.compare(twin, same, shapes=ONE_CELL, dtypes=["float32"], seed=seed)
    (row,) = [
        row
        for row in result.document["timings"]
        if (row["implementation"], row["pass"]) == (same, "forward+backward")
    ]
    low, high = row["ratio_ci"]
    is_close = abs(row["ratio"] - 1) <= 0.02
    return {"ratio": row["ratio"], "within_2_percent": is_close, "covers_1": low <= 1 <= high}


def gate(head: str, shapes: tuple[str, ...], seed: int) -> dict[str, Any]:
    request = Request(["loss.py"], shapes=shapes, dtypes=["float32"], devices=["cpu"], seed=seed)
    result = regress(request, f"base..{head}")
    changes = result.document["changes"]
    return {
        "alarm": result.exit_status == 1,
        "undecided": result.exit_status == 2,
        "problems": [problem["text"] for problem in result.document["problems"]],
        "verdicts": Counter(f"{change['pass']} {change['verdict']}" for change in changes),
        "ratios": [round(change["ratio"], 4) for change in changes],
    }


def gate_beside_a_busy_core(seed: int) -> dict[str, Any]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return gate("unchanged", ONE_CELL, seed)
        finally:
            busy.kill()


def asv_continuous(head: str, seed: int) -> dict[str, Any]:
    Path("benchmarks").mkdir(exist_ok=True)
    Path("benchmarks/__init__.py").touch()
    Path("benchmarks/suite.py").write_text(
        _ASV_SUITE.format(params=([512], [100]), libraries=[sysconfig.get_path("purelib")])
    )
    Path("asv.conf.json").write_text(json.dumps(_ASV_CONFIG))
    variables = {**os.environ, "HOME": str(Path.cwd())}
    asv = partial(subprocess.run, env=variables, capture_output=True, text=True)
    asv([sys.executable, "-m", "asv", "machine", "--yes"], check=True)
    output = asv([sys.executable, "-m", "asv", "continuous", "base", head]).stdout
    assert "time_forward" in output and "failed" not in output, output
    return {"alarm": "PERFORMANCE DECREASED" in output}


EXPERIMENTS: dict[str, tuple[Callable[[int], dict[str, Any]], int]] = {
    "itself": (against_itself, 25),
    "slower": (partial(gate, "slower", ONE_CELL), 20),
    "unchanged-nine-cells": (partial(gate, "unchanged", ()), 20),
    "unchanged-busy": (gate_beside_a_busy_core, 20),
    "asv-slower": (partial(asv_continuous, "slower"), 20),
    "asv-unchanged": (partial(asv_continuous, "unchanged"), 20),
}


def main(output: Path, wanted: list[str]) -> None:
    record = json.loads(output.read_text()) if output.exists() else {}
    record["environment"] = machine.environment(None, machine.usable_cores(), 0)
    with scratch_repository():
        for name, _, count in (item.partition(":") for item in wanted or EXPERIMENTS):
            experiment, usual_count = EXPERIMENTS[name]
            runs = record.setdefault(name, [])
            for seed in range(len(runs), int(count or usual_count)):
                start = time.monotonic()
                runs.append(experiment(seed) | {"seconds": round(time.monotonic() - start, 1)})
                print(name, seed, json.dumps(runs[-1]), flush=True)
                files.write_text(output, json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
