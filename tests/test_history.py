"""The report on asv's history."""

import json

import numpy as np
import pytest

from harness.history import page, reading, steps
from tests.asv_results import RATIO, TIME, write_config, write_run
from tests.conftest import ROOT, loss_file, python

pytest.importorskip("asv")


def analysed(project):
    history = reading.read(project.folder / "asv.conf.json")
    return history, steps.analyse(history)


def test_changes_come_in_order_and_the_filter_works(project, open_page):
    write_config(project.folder)
    rng, commits = np.random.default_rng(0), []
    for number in range(16):
        commits.append(project.commit(f"change <b>{number}</b>"))
        ratios = {"steady": 1, "worse": 1 + 0.3 * (number >= 5), "worst": 1 + (number >= 9)}
        ratios |= {"better": 2 - (number >= 7), "fails": 1, "dropped": 1}
        times = {name: ratio * 1e-3 * rng.normal(1, 0.01) for name, ratio in ratios.items()}
        if number >= 14:
            times["fails"] = None
            del times["dropped"]
        values = {TIME: times, RATIO: ratios}
        write_run(
            project.folder, number, commits[-1], values, torch="2.14" if number >= 9 else "2.13"
        )
    project.write("results/host-0/broken.json", '{"version": 2, "resu')
    project.run("report", "--html", "history.html")

    shown = open_page(project.folder / "history.html", width=390)
    sections = ["Failing or no longer run", "Regressions", "Improvements", "Unreadable", "History"]
    assert shown.locator("h2").all_inner_texts() == sections
    stopped, worse, better, unreadable = (
        t.locator("tbody tr").all_inner_texts() for t in shown.locator("table").all()
    )
    assert "broken.json" in unreadable[0] and len(stopped) == 2
    assert [row.split()[0] for row in (*worse, *better)] == ["worst", "worse", "better"]
    for part in (f"{commits[8][:8]}..{commits[9][:8]}", "change <b>9</b>", "torch 2.13 to 2.14"):
        assert part in worse[0]
    assert shown.evaluate("document.documentElement.scrollWidth") <= 390
    assert shown.locator("figure:visible").count() == 12
    shown.select_option("[name=implementation]", "worst")
    assert shown.locator("figure:visible").count() == 2
    assert shown.locator("figure:visible .worse").count() == 2


@pytest.mark.parametrize("difference", [{"cpu": "Slower"}, {"version": "2"}])
def test_other_hardware_or_other_work_is_never_joined(project, difference):
    write_config(project.folder)
    for number in range(12):
        is_later = number >= 6
        values = {TIME: {"fused": 1.0 + is_later}}
        write_run(
            project.folder, number, f"{number:08}", values, **(difference if is_later else {})
        )
    history, changes = analysed(project)
    assert not changes.regressions
    assert len(history.lines) == (2 if "cpu" in difference else 1)


def test_too_little_history_is_not_all_clear(project):
    write_config(project.folder)
    assert "no history" in project.run("report", status=2)
    write_run(project.folder, 0, "a" * 8, {TIME: {"fused": 1.0}})
    assert page.verdict(*analysed(project)).startswith("Too little history")


def test_init_then_its_test_and_real_asv_runs_name_the_slow_commit(project):
    project.write("mine.py", loss_file(inside="time.sleep(0.002)"))
    project.write("asv.conf.json", "mine")
    project.commit("start")
    assert "Kept your asv.conf.json" in project.run("init", "mine.py:focal_loss", "--source", ROOT)
    assert (project.folder / "asv.conf.json").read_text() == "mine"
    (project.folder / "asv.conf.json").unlink()
    project.run("init", "mine.py:focal_loss", "--source", ROOT)
    assert "convention=['standard']" in (project.folder / "tests/test_mine_agrees.py").read_text()
    assert python("-m", "pytest", folder=project.folder).returncode == 0
    assert (
        ROOT.as_uri()
        in json.loads((project.folder / "asv.conf.json").read_text())["install_command"][0]
    )

    home = {"HOME": str(project.folder / ".asv")}
    one_cell = "--bench", r"time_forward\(.*256, 10, 'cpu'"
    project.write(".gitignore", "__pycache__\nreports")
    for number in range(12):
        if number == 6:
            project.write("mine.py", loss_file(inside="time.sleep(0.02)"))
        project.commit(f"step {number}")
        project.run("record", *one_cell, **home)
    assert "step 6." in project.run("report").partition("Regressions")[0]

    project.write("mine.py", loss_file(result="2 * loss"))
    project.commit("wrong")
    assert (
        python("-m", "harness", "record", *one_cell, folder=project.folder, **home).returncode == 1
    )
    assert "fail or are no longer run" in project.run("report", "--loss", "focal")
    assert "fail" not in project.run("report", "--loss", "cross-entropy")
    assert "Focal" not in project.run("record", "--loss", "cross-entropy", **home)


def test_a_missing_device_is_skipped_unless_required(monkeypatch):
    from harness.cells import Cell
    from harness.errors import Unsupported
    from harness.subjects import resolving
    from harness.timing.standalone import Missing, prepare

    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    arguments = resolving.registered("focal")[0], Cell("focal", (4, 3), device="cuda")
    with pytest.raises(Unsupported, match="no GPU"):
        prepare(*arguments)
    monkeypatch.setenv("LOSSBENCH_REQUIRE", "cuda")
    with pytest.raises(Missing, match="is required"):
        prepare(*arguments)
