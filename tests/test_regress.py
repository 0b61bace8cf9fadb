"""The gate, on scratch repositories. benchmarks/calibrate.py measures how sharp it is."""

import shutil

import numpy as np
import pytest

from harness.regression import sampling
from harness.report.gate import Gate
from harness.timing.statistics import Ratio
from tests.conftest import ROOT, loss_file

CELL = ("--shape", "64x100", "--device", "cpu", "--dtype", "float32", "--budget", 8)


def test_a_slowdown_in_an_imported_module_with_the_repository_left_alone(project):
    project.write("src/pack/__init__.py", "")
    project.write("src/pack/pause.py", "SECONDS = 0.001")
    project.write(
        "src/pack/mine.py", loss_file("from pack.pause import SECONDS", "time.sleep(SECONDS)")
    )
    project.commit("fast")
    project.write("src/pack/pause.py", "SECONDS = 0.01")
    project.git("add", ".")
    before = (
        project.git("status", "--porcelain", "--ignored"),
        (project.folder / ".git/index").read_bytes(),
    )
    outside = project.folder.parent / f"{project.folder.name}.md"
    installed = {"PYTHONPATH": f"{ROOT}:{project.folder / 'src'}"}
    project.run(
        "regress",
        "HEAD",
        "pack.mine:focal_loss",
        *CELL,
        "--markdown",
        outside,
        status=1,
        **installed,
    )
    assert "2 slower" in outside.read_text()
    assert before[1] == (project.folder / ".git/index").read_bytes()
    assert before[0] == project.git("status", "--porcelain", "--ignored")

    project.commit("slow")
    result = project.result("regress", "HEAD..HEAD~1", project.folder / "src/pack/mine.py", *CELL)
    assert [change["verdict"] for change in result["changes"]] == ["faster", "faster"]


def test_everything_that_got_worse_is_reported(project):
    changes = {
        "wrong.py": (loss_file(result="loss * 1.01"), "are now 'fail'"),
        "narrow.py": (loss_file(inside="assert gamma >= 1"), "are now 'unsupported'"),
        "fat.py": (loss_file(inside="held = torch.empty(10**6)"), "memory grew"),
        "crashes.py": (loss_file("os.abort()"), "does not run"),
        "divides.py": (loss_file(result="loss / logits.shape[1]"), "convention changed"),
        "gone.py": (None, "is gone"),
    }
    for name in changes:
        project.write(name, loss_file())
    project.commit("right")
    for name, (text, _) in changes.items():
        project.write(name, text) if text else (project.folder / name).unlink()
    project.write("new.py", loss_file())
    result = project.result("regress", "HEAD", *changes, "new.py", *CELL[:-1], 1, status=1)
    for name, (_, message) in changes.items():
        assert any(
            p["implementation"] == name and message in p["text"] for p in result["problems"]
        ), name
    assert any(
        note["implementation"] == "new.py" and "new" in note["text"] for note in result["notes"]
    )


def test_the_gate_is_never_green_without_evidence(project):
    assert "not a git repository" in project.run("regress", "main", status=2)
    project.commit("empty")
    project.write("new.py", loss_file())
    assert "Nothing could be compared" in project.run("regress", "HEAD", "new.py", *CELL, status=2)
    assert "compared with itself" in project.run("regress", "HEAD", "gather", *CELL, status=2)
    assert "not a commit" in project.run("regress", "nowhere", "new.py", status=2)


def test_built_in_implementations_come_from_each_revision(project):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "implementations", project.folder / "implementations", ignore=ignored)
    project.commit("fast")
    path = project.folder / "implementations/gather.py"
    pause = "    __import__('time').sleep(0.005)\n    settings = checked_settings"
    path.write_text(path.read_text().replace("    settings = checked_settings", pause))
    project.commit("slow")
    result = project.result("regress", "HEAD~1..HEAD", "gather", *CELL, status=1)
    assert {change["verdict"] for change in result["changes"]} == {"slower"}


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.8, 0.95, "slower"),
        (0.9, 0.96, "unclear"),
        (0.96, 1.04, "same"),
        (1.06, 2, "faster"),
        (0.9, 1.1, "unclear"),
    ],
)
def test_verdicts(low, high, verdict):
    assert sampling.verdict_for(Ratio((low + high) / 2, low, high), 0.05) == verdict


@pytest.mark.parametrize(
    ("slowdown", "least", "most"), [(0.0, 0, 0), (0.05, 0, 5), (0.1, 100, 100)]
)
def test_repeated_looks_at_many_cells_keep_the_risk(slowdown, least, most):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        comparisons = [sampling.Comparison() for _ in range(18)]
        for _ in range(sampling.LOOKS[-1]):
            for comparison in comparisons:
                comparison.log_ratios.append(rng.normal(-np.log1p(slowdown), 0.03))
            sampling.look(comparisons, 0.05, is_last=False)
        alarms += any(comparison.verdict == "slower" for comparison in comparisons)
    assert least <= alarms <= most


def test_markdown_keeps_names_as_text():
    problem = {"implementation": "a|b_c.py", "text": "<b>[x](y) @all\n# z"}
    revisions = {side: {"name": "*main*"} for side in ("base", "head")}
    text = Gate(
        {"changes": [], "problems": [problem], "revisions": revisions, "threshold": 0.05}
    ).markdown()
    assert r"| a\|b_c.py | &lt;b&gt;\[x\](y) @&#8203;all \# z |" in text
    assert r"\*main\*" in text
