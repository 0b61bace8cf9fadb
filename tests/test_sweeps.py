"""Runs that are interrupted, killed and resumed, here and on a Dask cluster on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec

import psutil
import pytest

from tests.conftest import ROOT, loss_file

SWEEP = ("compare", "mine.py", "--batch-sizes", "21,22,23,24,25,26", "--classes", "9")
SWEEP += ("--device", "cpu", "--dtype", "float32", "--seconds", "0.2")
ROWS = list(range(21, 27))
needs_cluster = pytest.mark.skipif(
    not find_spec("distributed") or os.cpu_count() < 2, reason="needs Dask and two cores"
)


def started(project, cells, *more):
    """The running sweep, once that many cells are in its journal."""
    command = [sys.executable, "-m", "harness", *SWEEP, *more, "--json", "result.json"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    process = psutil.Popen(command, cwd=project.folder, env=environment, stdout=subprocess.DEVNULL)
    while len(journal(project)) < cells:
        assert process.poll() is None
        time.sleep(0.02)
    return process


def journal(project):
    path = project.folder / "result.json.journal"
    return (
        [json.loads(line) for line in path.read_text().split("\n")[1:-1]] if path.exists() else []
    )


def timed_rows(result):
    return [row["shape"][0] for row in result["timings"] if row["pass"] == "forward"]


def test_ctrl_c_keeps_the_finished_cells(project):
    project.write("mine.py", loss_file())
    process = started(project, 2)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    result = json.loads((project.folder / "result.json").read_text())
    assert result["interrupted"] and timed_rows(result)[:2] == ROWS[:2]


def test_a_killed_run_resumes_unless_something_changed(project):
    project.write("helper.py", "")
    project.write("mine.py", loss_file("import helper"))
    process = started(project, 2)
    children = process.children(recursive=True)
    process.kill()
    process.wait()
    alive = psutil.wait_procs(children, timeout=5)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    finished = [row for _, _, timings in journal(project) for row in timings]

    resume = (*SWEEP, "--resume", "--json", "result.json")
    assert "the settings changed" in project.run(*resume, "--gamma", 1, status=2)
    project.write("helper.py", "# edited")
    assert "the code changed" in project.run(*resume, status=2)
    project.write("helper.py", "")
    result = project.result(*SWEEP, "--resume")
    assert timed_rows(result) == ROWS
    assert result["timings"][: len(finished)] == finished
    assert not journal(project)


@needs_cluster
def test_a_cluster_on_loopback_gives_the_same_checks_and_outlives_a_worker(project):
    project.write("helper.py", "")
    project.write("mine.py", loss_file("import helper"))
    local = project.result(*SWEEP)
    process = started(project, 1, "--workers", "2")
    family = [process, *process.children(recursive=True)]
    addresses = set()
    for member in family:
        if member.is_running():
            for connection in member.net_connections():
                addresses |= {end.ip for end in (connection.laddr, connection.raddr) if end}
    assert addresses == {"127.0.0.1"}
    next(
        m for m in family if "serve_nursery" in " ".join(m.cmdline()) and m.parent() != process
    ).parent().kill()
    assert process.wait(200) == 0

    result = json.loads((project.folder / "result.json").read_text())
    assert timed_rows(result) == ROWS
    assert all(row["machine"] for row in result["timings"])
    assert [{**row, "machine": None} for row in result["checks"]] == [
        {**row, "machine": None} for row in local["checks"]
    ]


@needs_cluster
def test_a_cell_that_kills_its_worker_twice_is_an_error(project):
    kill = "logits.shape == (23, 9) and (psutil.Process().parent().parent().kill(), time.sleep(9))"
    project.write("mine.py", loss_file("import psutil", kill))
    result = project.result(*SWEEP, "--workers", 2, status=1)
    assert timed_rows(result) == [21, 22, 24, 25, 26]
    assert "its worker died twice" in project.text
