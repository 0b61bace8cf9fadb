"""The references against exact values, and their bounds against what must pass and fail."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness import losses
from harness.agreement import judging
from harness.losses import golden
from harness.precision import Precision, rounded
from harness.subjects.subject import Outcome

SINGLE, DOUBLE = Precision("float32", "float32"), Precision("float64", "float64")
GOLDEN = [
    (name, case, record)
    for name in losses.NAMES
    for case, record in zip(golden.cases(name, "float64"), golden.records(name), strict=True)
]


@pytest.mark.parametrize(
    ("name", "case", "record"), GOLDEN, ids=[case.name for _, case, _ in GOLDEN]
)
def test_reference_gives_the_exact_values(name, case, record):
    expected = losses.named(name).expected(case, DOUBLE)
    np.testing.assert_allclose(expected.value, record["value"], rtol=1e-13)
    np.testing.assert_allclose(
        expected.gradient(case.logits.shape)[0], record["gradient"], rtol=1e-12
    )


@given(st.integers(0, 999), st.sampled_from([0.0, 0.3]), st.sampled_from(["mean", "sum", "none"]))
def test_cross_entropy_reference_is_pytorchs(seed, smoothing, reduction):
    rng, loss = np.random.default_rng(seed), losses.named("cross-entropy")
    settings = {"label_smoothing": smoothing, "reduction": reduction}
    case = loss.batch(
        (3, 5, 4), "float64", rng, {**settings, "weight": rng.random(5).tolist()}, 0.2
    )
    logits, weight = torch.tensor(case.logits, requires_grad=True), case.settings["weight"]
    theirs = torch.nn.functional.cross_entropy(
        logits, torch.tensor(case.target), torch.tensor(weight, dtype=torch.float64), **settings
    )
    theirs.sum().backward()
    expected = loss.expected(case, DOUBLE)
    np.testing.assert_allclose(expected.value, theirs.detach(), rtol=1e-12)
    np.testing.assert_allclose(expected.gradient((3, 5, 4))[0], logits.grad, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("name", losses.NAMES)
@pytest.mark.parametrize("shape", [(1, 3), (13, 7), (1_000_000, 2), (8, 50257), (2, 19, 64, 64)])
def test_zeros_nan_and_a_thousandth_of_scale_fail_at_any_size(name, shape):
    loss = losses.named(name)
    expected = loss.expected(loss.batch(shape, "float32", np.random.default_rng(1), {}), SINGLE)
    value, gradient = expected.value, expected.gradient(shape)[0]

    def mismatch(value_scale, gradient_scale):
        scaled = np.asarray(value * value_scale)
        outcome = Outcome(scaled, "float32", gradient * gradient_scale, scaled)
        return judging.compare(outcome, expected, "float32")

    assert mismatch(1, 1) is None
    for scale in (0, 1.001, 0.999, np.nan):
        assert mismatch(scale, 1).kind == "value"
        assert mismatch(1, scale).kind == "gradient"


def test_the_bound_scales_with_alpha_and_upstream():
    loss = losses.named("focal")
    case = loss.batch((13, 7), "float32", np.random.default_rng(0), {})
    small = case.with_settings(alpha=[1e-9] * 7).but(upstream=1e-3)
    usual, scaled = (loss.expected(each, SINGLE).gradient((13, 7))[1] for each in (case, small))
    np.testing.assert_allclose(scaled, usual * 1e-12, rtol=1e-6)


@given(
    st.integers(0, 999),
    st.sampled_from([(64, 2), (64, 11), (4, 3000), (2, 300, 9)]),
    st.sampled_from([0.1, 1, 5, 20]),
    st.sampled_from([0.0, 0.5, 1.0, 2.0, 5.0]),
)
def test_honest_float32_forms_pass(seed, shape, scale, gamma):
    loss = losses.named("focal")
    case = loss.batch(shape, "float32", np.random.default_rng(seed), {"gamma": gamma})
    case = case.with_settings(reduction="none").but(logits=case.logits * np.float32(scale))
    labels, expected = torch.tensor(case.target)[:, None], loss.expected(case, SINGLE)
    for log_softmax in (lambda x: x.log_softmax(1), lambda x: x - x.logsumexp(1, keepdim=True)):
        logits = torch.tensor(case.logits, requires_grad=True)
        log_p = log_softmax(logits).gather(1, labels)[:, 0]
        values = -((1 - log_p.exp()).clamp_min(1e-37) ** gamma) * log_p
        values.sum().backward()
        value = values.detach().numpy()
        assert (
            judging.compare(
                Outcome(value, "float32", logits.grad.numpy(), value), expected, "float32"
            )
            is None
        )


@given(st.lists(st.floats(width=32), min_size=1), st.sampled_from(["bfloat16", "float16"]))
def test_rounding_matches_pytorch(values, dtype):
    theirs = torch.tensor(values).to(getattr(torch, dtype)).float().numpy()
    np.testing.assert_array_equal(rounded(values, dtype), theirs)
