"""Each path of the kernels: on the CPU, on a GPU, and in Triton's interpreter."""

import json
import os
from importlib.util import find_spec
from itertools import product

import numpy as np
import pytest
import torch

from harness import losses
from harness.agreement import judging
from harness.cases import LAYOUTS
from harness.losses.labelled import some_upstream, some_weights
from harness.subjects import resolving
from harness.subjects.opening import open_subject
from implementations import fused, gather
from tests.conftest import DEVICES, python

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")

SHAPES = [(70, 2), (130, 21), (9, 100), (3, 9001), (2, 19, 8, 9), (2, 70, 16)]
if not IS_INTERPRETED:
    SHAPES += [(1, 1), (4099, 3), (513, 8), (300, 16), (77, 40), (77, 41), (33, 4097), (1, 70001)]
    SHAPES += [
        (2, 3000, 32),
        (3, 100, 3),
        (1, 9000, 2),
        (2, 5, 3, 4, 5),
        (2, 17, 256, 256),
        (2201, 1001),
    ]


@pytest.fixture(autouse=True)
def triton_on_the_cpu(monkeypatch):
    if IS_INTERPRETED:
        from implementations.fused import backends, cuda

        monkeypatch.setattr(backends, "for_tensor", lambda logits: cuda)
        monkeypatch.setattr(cuda, "LEAST_GUESSED_ELEMENTS", 1000)


def assert_fused_agrees(name, device, cases):
    (source,) = [source for source in resolving.registered(name) if source.name == "fused"]
    subject = open_subject(source, losses.named(name), device)
    for case in cases:
        mismatch = judging.judge(subject, judging.attempt(subject, case))
        assert mismatch is None, (
            case.name,
            case.dtype,
            case.layout,
            case.settings.keys(),
            mismatch,
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", losses.NAMES)
def test_path(name, shape, device):
    loss, rng = losses.named(name), np.random.default_rng(0)
    weights = (
        {loss.weights_setting: some_weights(shape[1], rng)}
        if loss.takes_labels
        else {"alpha": 0.25}
    )
    own = {"label_smoothing": 0.25} if "label_smoothing" in loss.defaults else {"gamma": 0.7}
    variants = [{}, weights | own, weights | own | {"reduction": "none"}]
    dtypes = ["float32", "bfloat16", "float64", "float16"]
    combinations = list(product(LAYOUTS, variants))
    if IS_INTERPRETED or np.prod(shape) > 10**6:
        combinations = combinations[:3] + combinations[4::4]

    def cases():
        for index, (layout, settings) in enumerate(combinations):
            case = loss.batch(shape, dtypes[index % 4], rng, settings, 0.3 * bool(settings))
            upstream = (
                some_upstream(case.target.shape, rng) if "reduction" in settings else 1 + index % 2
            )
            yield case.but(layout=layout, upstream=upstream)

    assert_fused_agrees(name, device, cases())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", losses.NAMES)
def test_hard_cases(name, device):
    loss, rng = losses.named(name), np.random.default_rng(0)
    # The hard cases again in rows wide enough for each of the other kernels.
    for classes in (None, 50, 9001) if loss.takes_labels else (None,):
        cases = [
            c
            for c in loss.cases("float32", rng, classes)
            if c.severity == "extreme" and not c.refusal
        ]
        wide = [case for case in cases if classes in (None, case.logits.shape[1])]
        assert_fused_agrees(name, device, wide[:: 4 if IS_INTERPRETED and classes else 1])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :, 1:-1, 1:-1, 1:],
        lambda x: x[:, :, 1:-1, 1:, 0],
        lambda x: x.flatten(2).transpose(1, 2)[:, :, :-1],
        lambda x: x.flatten(1).t(),
        lambda x: x[:1].flatten(1).expand(9, -1),
    ],
)
def test_any_strides(view, device):
    base = torch.randn(3, 5, 6, 7, 4, device=device, dtype=torch.float64, requires_grad=True)
    target = torch.randint_like(view(base)[:, 0], view(base).shape[1], dtype=torch.int64)
    ours, theirs = (module.focal_loss(view(base), target) for module in (fused, gather))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss, base)[0] for loss in (ours, theirs)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(130, 21), (9, 300), (2, 19, 64)])
def test_a_guess_never_changes_the_bits(shape, device, monkeypatch):
    if device == "cuda":
        monkeypatch.setattr("implementations.fused.cuda.LEAST_GUESSED_ELEMENTS", 1000)
    logits = torch.randn(shape, device=device, requires_grad=True)
    target = torch.randint(shape[1], (shape[0], *shape[2:]), device=device)
    seen = {}
    for upstream in (0.3, 0.3, 0.3, 7.0, 0.3, 7.0, 7.0, 7.0, 1.0, 0.3):
        loss = fused.focal_loss(logits, target)
        (gradient,) = torch.autograd.grad(loss, logits, torch.full_like(loss, upstream))
        assert torch.equal(seen.setdefault(upstream, gradient), gradient)
        assert torch.equal(seen.setdefault("loss", loss), loss)
    torch.testing.assert_close(seen[7.0], 7 * seen[1.0])


@pytest.mark.skipif(IS_INTERPRETED, reason="this is that run")
@needs_triton
def test_triton_kernels_in_the_interpreter():
    import triton

    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9):
        pytest.skip("older interpreters fail on loops with NumPy 2.4")
    finished = python("-m", "pytest", "-q", "-x", "-k", "cpu", __file__, TRITON_INTERPRET="1")
    assert finished.returncode == 0, finished.stdout[-3000:]


@pytest.mark.skipif(IS_INTERPRETED, reason="this compiles")
@needs_triton
def test_triton_kernels_compile_for_sm_90_once_for_all_batch_sizes():
    vectorised = [
        ["focal", [16384, 1000], "bfloat16"],
        ["focal", [2, 19, 512, 512], "float16"],
        ["focal", [256, 50257], "bfloat16"],
        ["sigmoid", [131072, 80], "bfloat16"],
    ]
    others = [
        ["focal", [2**22, 2], "float32"],
        ["focal", [2**19, 21], "float32"],
        ["focal", [64, 40], "float64", 2],
        ["smoothed", [1024, 9001], "float32"],
        ["sigmoid", [7, 3], "float64"],
    ]
    resized = [["focal", [rows, 1000], "bfloat16"] for rows in (1, 16, 17, 16385)]
    finished = python("-m", "tests.sm90", json.dumps(vectorised + others + resized))
    assert finished.returncode == 0, finished.stderr[-3000:]
    reports = json.loads(finished.stdout)
    assert all(r["compiled"] and r["cubins"] and r["asserts"] for r in reports[: -len(resized)])
    assert all(r["wide_loads"] and r["wide_stores"] for r in reports[: len(vectorised)])
    assert not any(report["compiled"] for report in reports[-len(resized) :])


@pytest.mark.skipif(IS_INTERPRETED, reason="this is for the Numba kernels")
@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() != "AVX512", reason="it has no narrower mode"
)
def test_numba_kernels_with_narrower_vectors():
    narrow = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c"}
    finished = python("-m", "pytest", "-q", "-x", "-k", "cpu and not vectors", __file__, **narrow)
    assert finished.returncode == 0, finished.stdout[-3000:]
