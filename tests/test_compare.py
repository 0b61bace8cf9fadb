"""`compare` from the command line to the report."""

import getpass
import mmap
import platform
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import lossbench
from harness import frameworks
from harness.data import read_data
from harness.errors import UsageError
from harness.report.summary import tiers
from harness.results import Result
from harness.timing import memory
from harness.timing.statistics import Ratio, paired_ratio
from tests.conftest import DEVICES, ROOT, loss_file, needs_paddle, python

QUICK = ("--device", "cpu", "--dtype", "float32", "--seconds", 0.01)


def test_table_result_file_and_report(project, open_page):
    sizes = "--batch-sizes", "16,64", "--classes", "3,50"
    result = project.result("compare", *sizes, *QUICK, "--html", "report.html")
    assert max(map(len, project.output.splitlines())) <= 100
    assert "fastest" in project.output.splitlines()[0]
    assert result["schema"] == 1
    for private in (platform.node(), getpass.getuser(), str(project.folder), str(ROOT)):
        assert f'"{private}' not in (project.folder / "result.json").read_text()
    rows = [row for row in result["timings"] if row["implementation"] == "fused"]
    assert len(rows) == 8 and {row["baseline"] for row in rows} == {"onehot"}
    for row in rows:
        assert row["ratio_ci"][0] <= row["ratio"] <= row["ratio_ci"][1]
        assert row["median_s"] > 0 and row["floor_fraction"] > 0
        assert row["pass"] == "forward" or row["peak_bytes"] >= 4 * np.prod(row["shape"])

    page = open_page(project.folder / "report.html")
    assert "fastest" in page.inner_text("h1")
    sections = ["Agreement", "Speed-up", "Scaling", "Memory", "Times", "Machine"]
    assert page.locator("h2").all_inner_texts() == sections
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    (project.folder / "other.json").write_bytes((project.folder / "result.json").read_bytes())
    assert "unpaired" in project.run("report", "result.json", "other.json")


def test_what_misbehaves_in_one_cell_is_marked_there_and_never_ranked(project):
    in_cell = "logits.shape == (50, 6)"
    faults = {
        "wrong.py": (loss_file(result=f"loss * (1 + ({in_cell}))"), "the loss is"),
        "hangs.py": (loss_file(inside=f"time.sleep(99 * ({in_cell}))"), "it hung"),
        "crashes.py": (loss_file(inside=f"{in_cell} and os.abort()"), "crashed the interpreter"),
        "hoards.py": (
            loss_file(inside=f"{in_cell} and [torch.ones(2**26) for _ in range(40)]"),
            "out of memory",
        ),
        "caches.py": (
            loss_file(
                "kept = {}",
                f"is_cached = {in_cell} and not torch.is_grad_enabled()",
                "kept.setdefault(id(logits), (logits, loss))[1] if is_cached else loss",
            ),
            "a timed call gave another loss",
        ),
    }
    for name, (text, _) in faults.items():
        project.write(name, text)
    limits = "--timeout", 5, "--memory-gib", 1.5
    result = project.result(
        "compare", "gather", *faults, "--shape", "50x6,51x6", *QUICK, *limits, status=1
    )
    timed = {(row["implementation"], row["shape"][0]) for row in result["timings"]}
    assert timed == {("gather", 50), *((name, 51) for name in ["gather", *faults])}
    for name, (_, message) in faults.items():
        (row,) = [
            r for r in result["checks"] if r["implementation"] == name and r["case"] == "cell-50x6"
        ]
        assert message in row["detail"]


def test_a_new_registration_appears_everywhere(project):
    project.write("plug.py", "from implementations.gather import focal_loss")
    project.write(
        "plugin.py",
        """
        from lossbench import register
        register("plugged", "plug:focal_loss", overwrites_logits=True)
        register("absent", "plug:focal_loss", requires=["not_installed"])
        """,
    )
    project.write("plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1")
    project.write(
        "plugin-1.dist-info/entry_points.txt", "[lossbench.implementations]\nmine = plugin"
    )
    listed = project.run("list", "--loss", "focal")
    assert "plugged" in listed and "needs not_installed" in listed
    text = project.run("compare", "gather", "plugged", "--shape", "8x3", *QUICK)
    assert "gather and plugged are right" in text and "overwrites its logits by design" in text
    paths = {"PYTHONPATH": f"{ROOT}:{project.folder}"}
    assert (
        "plugged"
        in python("-c", "from benchmarks.losses import *; print(Focal.params)", **paths).stdout
    )
    assert (
        "focal-plugged"
        in python("-m", "pytest", "--collect-only", "-q", "tests/benchmarks", **paths).stdout
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "1000000x1000000"], "does not fit in memory"),
        (["--shape", "12"], "two or more sizes"),
        (["--dtype", "int8"], "choose from float32"),
        (["--gamma", "-1"], "gamma must be finite and at least 0"),
        (["--alpha", "1,2", "--shape", "4x3"], "one weight for each of 3 classes"),
        (["--arg", "x=__import__('os')"], "not a Python literal"),
        (["--allow", "everything"], "choose from alpha-by-position"),
        (["fussed"], "did you mean 'fused'"),
        pytest.param(
            ["--device", "cuda"],
            "there is no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_a_wrong_request_gets_one_message(project, arguments, message):
    assert message in project.run("compare", *arguments, status=2)
    assert len(project.output.splitlines()) == 1


@pytest.mark.parametrize("content", ['{"schema": 2}', '{"schema": 1, "envir', "my notes"])
def test_an_unknown_file_is_named_and_never_overwritten(project, content):
    project.write("old.json", content)
    assert "old.json" in project.run("check", "--json", "old.json", status=2)
    assert "old.json" in project.run("report", "old.json", status=2)
    assert (project.folder / "old.json").read_text() == content


def test_the_digits_example_and_its_data(project):
    assert (
        python(ROOT / "examples/save_digits_logits.py", "d.npz", folder=project.folder).returncode
        == 0
    )
    result = project.result("compare", "gather", "fused", "--data", "d.npz", *QUICK)
    assert {(row["implementation"], *row["shape"]) for row in result["timings"]} == {
        ("gather", 1797, 10),
        ("fused", 1797, 10),
    }


@pytest.mark.parametrize(("suffix", "save"), [(".PT", torch.save), (".safetensors", save_file)])
def test_data_files(tmp_path, suffix, save):
    path, logits = tmp_path / f"data{suffix}", torch.randn(4, 3).bfloat16()
    save({"Logits": logits, "target": torch.tensor([0, 1, 2, 0])}, path)
    data = read_data(path, 10**9)
    assert data.dtype == "bfloat16" and np.array_equal(data.logits, logits.float())
    save({"scores": logits}, path)
    with pytest.raises(UsageError, match=r"it holds 'scores' \(bfloat16 4x3\)"):
        read_data(path, 10**9)
    path.write_bytes(b"not a tensor file")
    with pytest.raises(UsageError, match="cannot read"):
        read_data(path, 10**9)


def test_reading_data_runs_no_code_and_refuses_what_is_too_large(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"logits": Payload()}, tmp_path / "a.pt")
    np.savez(tmp_path / "a.npz", logits=np.array([Payload()]))
    for name in ("a.pt", "a.npz"):
        with pytest.raises(UsageError, match="Python objects"):
            read_data(tmp_path / name, 10**9)
    assert not (tmp_path / "ran").exists()
    with zipfile.ZipFile(tmp_path / "big.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("logits.npy", bytes(10**7))
    with pytest.raises(UsageError, match="more than the memory"):
        read_data(tmp_path / "big.npz", 10**6)


def test_from_python_with_a_callable(tmp_path):
    scale = 1.0

    def mine(logits, target, gamma=2.0):
        return scale * lossbench.focal_loss(logits, target, gamma=gamma)

    result = lossbench.compare(
        mine, "gather", shape=(8, 3), device="cpu", dtype="float32", seconds=0.01
    )
    assert result.exit_status == 0
    assert set(result.timings["implementation"]) == {"mine", "gather"}
    assert "srcdoc=" in result._repr_html_()
    result.save(tmp_path / "saved.json")
    assert Result.load(tmp_path / "saved.json").verdict == result.verdict
    scale = 2.0
    assert "fail" in set(lossbench.check(mine, device="cpu").checks["status"])
    with pytest.raises(UsageError, match="did you mean 'shapes'"):
        lossbench.compare(shaeps=["8x3"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["torch", pytest.param("paddle", marks=needs_paddle)])
def test_peak_memory_of_a_known_allocation(name, device):
    framework, size = frameworks.named(name, device), 8_000_000
    held = framework.tensor(np.ones(size // 4, np.float32))
    calls = [
        lambda: None,
        held.clone,
        lambda: [held.clone(), held.clone()],
        lambda: [held.clone() is None for _ in "ab"],
    ]
    sizes = [0, size, 2 * size, size]
    if device == "cpu":
        calls += [lambda: np.empty(size, np.uint8), lambda: mmap.mmap(-1, size).close()]
        sizes += [size, size]
    peaks = memory.peak_bytes([(framework, call) for call in calls])
    assert peaks == pytest.approx(sizes, abs=0.01 * size if device == "cpu" else 2**21)


def test_the_interval_covers_the_true_ratio_through_drift_and_outliers():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        drift = np.exp(rng.normal(0, 0.3, 30))
        slow, fast = (
            drift * np.exp(0.02 * rng.standard_cauchy(30).clip(-99, 99)) for _ in range(2)
        )
        ratio = paired_ratio(2 * slow, fast)
        covered += ratio.low <= 2 <= ratio.high
    assert 940 <= covered <= 985


def test_overlapping_intervals_share_a_rank():
    ratios = {
        "a": Ratio(5, 4.5, 5.5),
        "b": Ratio(4, 3, 4.6),
        "c": Ratio(2, 1.9, 2.1),
        "d": Ratio(1, 1, 1),
    }
    assert tiers(ratios) == [["a", "b"], ["c"], ["d"]]
