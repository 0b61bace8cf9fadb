"""`explain`, the examples, and the code in the docs."""

import re
import runpy
import shlex
from importlib import import_module

import numpy as np
import pytest

from harness.subjects import resolving
from tests.conftest import ROOT, loss_file

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def test_explain(project, open_page):
    assert project.run("explain", "--html", "steps.html").endswith("0.606503")
    assert open_page(project.folder / "steps.html").locator("img").count() == 1
    np.savez(project.folder / "big.npz", logits=np.zeros((500, 40)), target=np.full(500, 30))
    text = project.run("explain", "--data", "big.npz", "--gamma", 0)
    assert text.endswith(f"{np.log(40):.6f}") and "class 30" in text
    assert len(project.output.splitlines()) < 80


def test_all_implementations_follow_one_training_curve():
    example = runpy.run_path(str(ROOT / "examples" / "long_tail.py"))
    data, start = example["long_tailed_split"](0)[0], example["initial_weights"](0)
    curves = {}
    for source in resolving.registered("focal"):
        if not source.is_("peer") and not source.obstacle("cpu"):
            criterion = import_module(source.location.split(":")[0]).FocalLoss(alpha=0.25)
            framework = "PyTorch" if source.registration["framework"] == "torch" else "Paddle"
            curves[source.name] = example["train"](framework, criterion, start, data, 40)[1]
    assert curves["onehot"][-1] < curves["onehot"][0] / 3
    for curve in curves.values():
        np.testing.assert_allclose(curve, curves["onehot"], rtol=1e-3)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda p: p.name
)
def test_python_in_the_docs_runs(page, project, monkeypatch):
    project.write("my_losses.py", loss_file())
    monkeypatch.chdir(project.folder)
    monkeypatch.syspath_prepend(project.folder)
    names = {}
    for code in blocks(page, "python"):
        if "paddle" in code:
            pytest.importorskip("paddle")
        exec(code, names)
    for name in [name for name in names if name.startswith("test_")]:
        names[name]()
    assert names.keys() - {"__builtins__"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_in_the_docs_exist(page):
    from typer.main import get_command

    from harness.cli import app

    commands = get_command(app).commands
    for line in "".join(blocks(page, "sh")).splitlines():
        if found := re.search(
            r"(?:^|\s)(?:-m harness|lossbench) (\w+ ?.*)", line.partition("#")[0]
        ):
            name, *words = shlex.split(found[1])
            known = {option for parameter in commands[name].params for option in parameter.opts}
            assert name == "record" or {word for word in words if word.startswith("--")} <= known
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists()
