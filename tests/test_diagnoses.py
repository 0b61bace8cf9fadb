"""Other people's code: how it is called, whether it is right, and what is wrong with it."""

import os
import runpy
from importlib.util import find_spec

import pytest
import torch

import lossbench
from harness import losses
from harness.agreement.checking import check
from harness.errors import UsageError
from harness.request import DTYPES
from harness.subjects.choosing import choose_loss
from harness.subjects.opening import open_subject
from harness.subjects.source import Source
from tests import gallery
from tests.conftest import ROOT, loss_file, needs_paddle, python

SEEDS = range(int(os.environ.get("GALLERY_SEEDS", "1")))


def checked(name, seed=0):
    if "paddle" in name and not find_spec("paddle"):
        pytest.skip("Paddle is not installed")
    source = Source(name, str(gallery.FOLDER / name))
    return check(
        open_subject(source, losses.named(choose_loss(source, "cpu")), "cpu"), DTYPES, seed
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", gallery.RIGHT)
def test_right_specimen_passes(name, seed):
    result = checked(name, seed)
    assert not result.findings
    assert result.convention == gallery.RIGHT[name]
    assert sum(row["status"] == "pass" for row in result.rows) > 50


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", gallery.FAULTY)
def test_faulty_specimen_gets_its_diagnosis(name, seed):
    result, (severity, diagnoses) = checked(name, seed), gallery.FAULTY[name]
    assert {finding["name"] for finding in result.findings} == diagnoses
    assert ("ordinary" in {row["severity"] for row in result.rows}) == (severity == "ordinary")


def test_the_tutorial_is_diagnosed_where_it_runs_and_where_it_crashes():
    rows = {
        r["case"]: r for r in checked("faulty/tutorial_torch.py").rows if r["dtype"] == "float32"
    }
    assert rows["worked-example"]["detail"] == "the loss is 0.569798, expected 0.606503"
    assert rows["random"]["status"] == "error"
    assert all(
        "alpha-by-position" in rows[case]["diagnosis"] for case in ("worked-example", "random")
    )


@pytest.mark.parametrize(
    ("name", "size"),
    [("added_epsilon_loss", "1e-08"), ("clipped_loss", "1e-07"), ("capped_loss", "at 50")],
)
def test_an_epsilon_comes_with_its_size_and_can_be_allowed(name, size):
    location = str(gallery.FOLDER / f"faulty/extreme.py:{name}")
    with pytest.raises(AssertionError, match=size):
        lossbench.assert_agrees(location)
    lossbench.assert_agrees(location, allow="epsilon")


def test_a_fault_past_a_size_is_shrunk_to_that_size():
    (finding,) = checked("faulty/ordinary.py:drops_late_rows_loss").findings
    assert finding["smallest"] == "logits of shape 20001x2"


@pytest.mark.parametrize(
    "name",
    [
        *("tutorial_torch.py", "ordinary.py:OverwritingLoss", "ordinary.py:drops_late_rows_loss"),
        *(
            "ordinary.py:modifies_logits_loss",
            "ordinary.py:detached_loss",
            "extreme.py:clipped_loss",
        ),
        "tutorial_paddle.py",
    ],
)
def test_reproducer_fails_on_the_fault(name, tmp_path, monkeypatch):
    text = checked(f"faulty/{name}").findings[0]["reproducer"]
    assert "import lossbench" not in text and "harness" not in text
    (tmp_path / "test_it.py").write_text(text)
    with pytest.raises(AssertionError, match=r"the (loss|gradient) is|modified"):
        runpy.run_path(str(tmp_path / "test_it.py"))["test_loss_and_gradient"](monkeypatch)


def test_reproducer_passes_once_the_fault_is_mended(project):
    project.write("mine.py", loss_file(result="loss * 1.01"))
    project.run("check", "mine.py", status=1)
    assert python("-m", "pytest", "reports/reproducers", folder=project.folder).returncode == 1
    project.write("mine.py", loss_file())
    assert python("-m", "pytest", "reports/reproducers", folder=project.folder).returncode == 0


def test_a_pinned_convention_must_hold():
    location = str(gallery.FOLDER / "right/styles.py:uniform_alpha_loss")
    lossbench.assert_agrees(location, convention="uniform-alpha")
    with pytest.raises(AssertionError, match="wrong"):
        lossbench.assert_agrees(location, convention="standard")


def test_callables_with_their_settings_built_in():
    lossbench.assert_agrees(lossbench.FocalLoss(gamma=3.5, alpha=[1, 2, 0.5], ignore_index=255))
    lossbench.assert_agrees(lambda x, y: lossbench.focal_loss(x, y, gamma=1.5), loss="focal")
    lossbench.assert_agrees(lambda x, y, **settings: lossbench.focal_loss(x, y, **settings))


def test_the_signature_chooses_the_loss_and_the_numbers_do_not():
    def plain(logits, target):
        return torch.nn.functional.cross_entropy(logits, target)

    def ignores_gamma(logits, target, gamma=2.0):
        return plain(logits, target)

    for code, loss in (
        (ignores_gamma, "focal"),
        (torch.nn.CrossEntropyLoss, "cross-entropy"),
        (lossbench.SigmoidFocalLoss, "sigmoid-focal"),
    ):
        assert choose_loss(Source("mine", code), "cpu") == loss
    with pytest.raises(UsageError, match="focal or cross-entropy: say which with --loss"):
        choose_loss(Source("mine", plain), "cpu")
    with pytest.raises(AssertionError, match="gamma is accepted and ignored: it acts as 0"):
        lossbench.assert_agrees(ignores_gamma)


def test_a_users_reference_judges_any_loss():
    dice = runpy.run_path(str(ROOT / "examples" / "dice.py"))
    lossbench.assert_agrees(dice["fast_dice"], reference=dice["plain_dice"])
    with pytest.raises(AssertionError, match="wrong"):
        lossbench.assert_agrees(
            lambda x, y: dice["fast_dice"](x, y) * 1.001, reference=dice["plain_dice"]
        )


def test_each_broken_file_is_named_and_the_others_are_still_checked(project):
    expected = {
        "imports.py": (loss_file("import not_there"), "imports.py:4: import not_there"),
        "syntax.py": ("def focal_loss(:", "SyntaxError"),
        "hangs.py": (loss_file(inside="time.sleep(99)"), "time limit of 4 s (hangs.py:7)"),
        "exits.py": (loss_file("sys.exit(3)"), "it called exit(3) (exits.py:4"),
        "leaves.py": (loss_file(inside="os._exit(0)"), "it exited with status 0"),
        "crashes.py": (loss_file("import ctypes", "ctypes.string_at(0)"), "fault (crashes.py:7)"),
        "floats.py": (loss_file(result="loss.item()"), "it returned a float, not a torch tensor"),
    }
    for name, (text, _) in expected.items():
        project.write(name, text)
    project.write("package/__init__.py", "")
    project.write("package/utils.py", "ONE = 1")
    project.write("package/good.py", loss_file("from .utils import ONE\nprint('noise')"))
    result = project.result("check", *expected, "package/good.py", "--timeout", 4, status=1)
    for name, (_, message) in expected.items():
        (row,) = [row for row in result["checks"] if row["implementation"] == name]
        assert row["status"] == "error" and message in row["detail"]
    assert "package/good.py is right" in project.text and "noise" not in project.text


def test_what_cannot_be_checked_is_never_a_pass(project):
    project.write("two.py", loss_file("def other_loss(x, y): pass"))
    project.write("odd.py", "def focal_loss(a, b, gamma): raise ValueError('needs boxes')")
    project.write("needs.py", "def focal_loss(a, b, gamma, anchors): pass")
    text = project.run("check", "two.py", "odd.py", "needs.py", "missing.py", "gather", status=2)
    for part in (
        "two.py:other_loss, two.py:focal_loss",
        "def adapter(",
        "--arg anchors=",
        "no file missing.py",
    ):
        assert part in text


@needs_paddle
def test_the_removed_fluid_api_gets_a_pointer(project):
    text = project.run("check", gallery.FOLDER / "faulty/tutorial_fluid.py", status=1)
    assert "paddle.fluid has been removed" in text and "focal_loss_from_probs" in text


@pytest.mark.skipif(not (find_spec("monai") and find_spec("kornia")), reason="no peers")
def test_peers_faults_are_shown_and_do_not_count(project):
    result = project.result("check", "gather", "--peers", "--dtype", "float32", "--device", "cpu")
    rows = {(row["implementation"], row["case"]): row for row in result["checks"]}
    assert "nan-gradient" in rows["monai", "certain-gamma-0.5"]["diagnosis"]
    assert rows["kornia", "worked-example"]["status"] == "pass"


def test_markup_stays_text(project, open_page):
    markup = "[bold]<img src=x onerror=alert(1)>$x$"
    project.write("[red]<i>.py", loss_file(inside=f"assert len(target) != 37, {markup!r}"))
    project.write("faulty.py", loss_file(result="loss.detach() + 0 * loss"))
    arguments = "[red]<i>.py", "faulty.py", "gather", "--shape", "8x3", "--seconds", 0.01
    text = project.run("compare", *arguments, "--html", "r.html", status=1)
    page = open_page(project.folder / "r.html")
    for shown in (text, page.inner_text("body")):
        assert markup in shown and "[red]<i>.py" in shown and "a gradient entry is" in shown
    assert page.locator("i, img[src=x]").count() == 0
