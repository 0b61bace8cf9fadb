"""Every built-in implementation against the whole contract."""

import copy

import numpy as np
import pytest
import torch

import lossbench
from harness.subjects import resolving
from implementations import fused, gather, onehot, registry
from tests.conftest import DEVICES, needs_paddle, run_script

OWN = [source for source in resolving.registered() if not source.is_("peer")]
TORCH = pytest.mark.parametrize("module", [onehot, gather, fused], ids=lambda m: m.__name__)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("source", OWN, ids=lambda s: f"{s.registration['loss']}-{s.name}")
def test_passes_every_case(source, device):
    if obstacle := source.obstacle(device):
        pytest.skip(obstacle)
    lossbench.assert_agrees(source.name, loss=source.registration["loss"], device=device)


@TORCH
@pytest.mark.parametrize(
    "form", [list, tuple, np.array, torch.tensor, lambda v: np.array(v[::-1])[::-1]]
)
def test_alpha_in_any_form(module, form):
    logits, target = torch.tensor([[2, -1, 0.5], [0.25, 0.75, -1.5]]), torch.tensor([0, 2])
    loss = module.focal_loss(logits, target, alpha=form([1, 2, 4]), reduction="none")
    torch.testing.assert_close(loss, torch.tensor([0.01109275, 4 * 2.4549343]))


@TORCH
def test_alpha_that_changes_in_place_is_read_again(module):
    logits, target = torch.zeros(1, 2), torch.tensor([0])
    for alpha in ([1.0, 1.0], list(torch.ones(2))):
        before = module.focal_loss(logits, target, alpha=alpha)
        alpha[0] *= 2
        assert module.focal_loss(logits, target, alpha=alpha) == 2 * before


@TORCH
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"logits": [[1.0]]}, "logits must be a PyTorch tensor, got list"),
        ({"logits": torch.zeros(2, 3, dtype=torch.int64)}, "logits must be.*int64"),
        ({"logits": torch.zeros(2)}, r"logits must have shape.*\(2,\)"),
        ({"target": torch.zeros(2, dtype=torch.bool)}, "target.*bool"),
        ({"target": torch.zeros(2, dtype=torch.int64, device="meta")}, "target is on.*meta"),
        ({"alpha": torch.ones(3, device="meta")}, "alpha is on.*meta"),
        ({"alpha": torch.tensor([1, -1, 1.0])}, "alpha.*-1.0 for class 1"),
        ({"alpha": torch.tensor(1.0)}, "single alpha.*1.0.*None"),
        ({"alpha": [0.25]}, "alpha.*3 classes.*length 1"),
        ({"alpha": "balanced"}, "alpha.*balanced"),
        ({"gamma": "2"}, "gamma.*'2'"),
        ({"gamma": float("nan")}, "gamma.*nan"),
        ({"ignore_index": None}, "ignore_index.*None"),
    ],
)
def test_bad_input_is_named(module, changes, message):
    given = {"logits": torch.zeros(2, 3), "target": torch.tensor([0, 1])} | changes
    with pytest.raises((TypeError, ValueError), match=message):
        module.focal_loss(**given)


@TORCH
def test_module_keeps_alpha_exact_and_out_of_its_state(module):
    criterion = module.FocalLoss(gamma=1.5, alpha=[0.1, 0.7, 1e-9])
    logits, target = torch.randn(5, 3), torch.tensor([0, 1, 2, 2, 0])
    before = criterion(logits, target)
    assert before == module.focal_loss(logits, target, gamma=1.5, alpha=[0.1, 0.7, 1e-9])
    assert "alpha=[0.1, 0.7, 1e-09]" in repr(criterion)
    assert "0.25 for class 0, 0.75 for the others" in repr(module.FocalLoss(alpha=0.25))
    assert not criterion.state_dict()
    assert torch.nn.Sequential(copy.deepcopy(criterion)).half()[0](logits, target) == before
    assert criterion.to("meta").alpha.is_meta
    assert criterion.to_empty(device="cpu")(logits, target) == before
    with pytest.raises(ValueError, match="gamma"):
        module.FocalLoss(gamma=-1)


def test_the_other_modules_are_their_functions():
    logits, labels, dense = torch.randn(5, 3), torch.tensor([0, 1, 2, 2, 0]), torch.rand(5, 3)
    criterion = lossbench.CrossEntropyLoss([1, 2, 3], label_smoothing=0.1)
    theirs = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]), label_smoothing=0.1)
    torch.testing.assert_close(criterion(logits, labels), theirs(logits, labels))
    assert "weight=[1, 2, 3]" in repr(criterion)
    plain = torch.nn.functional.binary_cross_entropy_with_logits(logits, dense)
    torch.testing.assert_close(lossbench.SigmoidFocalLoss(0, 0.5)(logits, dense), plain / 2)


@needs_paddle
def test_paddle_layer_and_loss_from_probabilities():
    import paddle

    from lossbench.paddle import FocalLoss, focal_loss_from_probs

    logits, target = (
        paddle.to_tensor([[2, -1, 0.5], [0.25, 0.75, -1.5]]),
        paddle.to_tensor([[0], [2]]),
    )
    layer = FocalLoss(alpha=[1, 2, 4], reduction="none")
    probs = paddle.nn.functional.softmax(logits)
    from_probs = focal_loss_from_probs(probs, target, alpha=[1, 2, 4], reduction="none")
    for loss in (layer(logits, target), from_probs):
        np.testing.assert_allclose(loss.numpy(), [0.01109275, 4 * 2.4549343], rtol=1e-5)
    assert "alpha=[1, 2, 4]" in repr(layer)
    assert not layer.state_dict()
    with pytest.raises(ValueError, match="probs must lie between 0 and 1"):
        focal_loss_from_probs(logits, target)
    lossbench.assert_agrees(
        focal_loss_from_probs, input="probs", convention="standard", dtype="float32"
    )


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("from lossbench import focal_loss", {"paddle", "pandas", "seaborn", "asv", "harness"}),
        ("from implementations import registry; registry.implementations()", {"torch", "paddle"}),
        ("import harness.cli", {"torch", "numpy", "pandas"}),
        pytest.param("import lossbench.paddle", {"torch", "pandas", "harness"}, marks=needs_paddle),
    ],
)
def test_imports_stay_light(statement, absent):
    assert not absent & set(run_script(f"import sys; {statement}; print(*sys.modules)").split())


def test_a_duplicate_name_is_an_error():
    with pytest.raises(ValueError, match="'gather' is already a focal implementation"):
        registry.register("gather", "somewhere:else")
