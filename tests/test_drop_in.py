"""The fused losses in everything that a training loop does."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from harness import frameworks
from harness.timing import memory
from implementations import arguments, fused, gather, plain_sigmoid
from implementations.fused import backends, registered
from tests.conftest import DEVICES, ROOT, needs_gpu, needs_paddle, python, run_script

WEIGHTS = [0.5, 1, 2, 4, 0.25]
PAIRS = {
    "focal": (fused.focal_loss, gather.focal_loss, {"alpha": WEIGHTS, "gamma": 1.5}),
    "single-alpha": (fused.focal_loss, gather.focal_loss, {"alpha": 0.25}),
    "cross-entropy": (
        fused.cross_entropy,
        gather.cross_entropy,
        {"weight": WEIGHTS, "label_smoothing": 0.1},
    ),
    "sigmoid": (fused.sigmoid_focal_loss, plain_sigmoid.sigmoid_focal_loss, {"alpha": 0.25}),
}


class Pair:
    """A fused loss, and the same from stock ops."""

    def __init__(self, name, device):
        ours, plain, settings = PAIRS[name]
        self.ours, self.plain = partial(ours, **settings), partial(plain, **settings)
        self.name, self.device = name, device

    def inputs(self, rows=9, dtype=torch.float32):
        generator = torch.Generator().manual_seed(rows)
        logits = torch.randn(rows, 5, generator=generator).to(self.device, dtype).requires_grad_()
        if self.name == "sigmoid":
            return logits, (torch.rand(rows, 5, generator=generator) < 0.3).to(self.device, dtype)
        target = torch.randint(5, (rows,), generator=generator)
        target[0] = -100
        return logits, target.to(self.device)

    def assert_same(self, use, *inputs):
        inputs = inputs or self.inputs()
        torch.testing.assert_close(use(self.ours, *inputs), use(self.plain, *inputs))


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(params=PAIRS)
def pair(request, device):
    return Pair(request.param, device)


def value_and_gradient(function, logits, target):
    loss = function(logits, target)
    return loss, torch.autograd.grad(loss * 0.5, logits)[0]


def test_compiles_whole_with_dynamic_shapes(pair):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, y: pair.ours(x * 2, y), fullgraph=True, dynamic=True)
    for stance, rows in (("default", 9), ("fail_on_recompile", 33)):
        with torch.compiler.set_stance(stance):
            ours = value_and_gradient(compiled, *pair.inputs(rows))
        plain = value_and_gradient(lambda x, y: pair.plain(x * 2, y), *pair.inputs(rows))
        torch.testing.assert_close(ours, plain)


def test_module_compiles_on_channels_last(device):
    torch.compiler.reset()
    criterion = fused.FocalLoss(alpha=WEIGHTS).to(device)
    logits = torch.randn(2, 5, 4, 3, device=device).to(memory_format=torch.channels_last)
    inputs = logits.requires_grad_(), torch.randint(5, (2, 4, 3), device=device)
    compiled = torch.compile(criterion, fullgraph=True, dynamic=True)
    torch.testing.assert_close(*(value_and_gradient(f, *inputs) for f in (compiled, criterion)))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("name", ["focal", "sigmoid"])
def test_opcheck(name, reduction, device):
    settings = arguments.checked_settings(2.0, reduction, -100)
    if name == "sigmoid":
        settings = arguments.sigmoid_settings(2.0, 0.25, reduction)
    inputs = (*Pair(name, device).inputs(), None, *settings)
    outcome = torch.library.opcheck(registered.OPERATORS[type(settings)], inputs)
    assert set(outcome.values()) == {"SUCCESS"}


def test_autocast(pair):
    def use(function, logits, target):
        with torch.autocast(pair.device, torch.bfloat16):
            loss = function(logits @ torch.eye(5, device=pair.device), target)
        assert loss.dtype == torch.float32
        return loss

    pair.assert_same(use)


def test_float16_under_a_scaler_underflows_no_more_than_stock_ops(pair):
    logits, target = pair.inputs(200_000, torch.float16)
    scaler = torch.amp.GradScaler(pair.device, init_scale=65536.0)
    plain, *steps = (
        torch.autograd.grad(scaler.scale(function(logits, target)), logits)[0]
        for function in (pair.plain, pair.ours, pair.ours, pair.ours)
    )
    for ours in steps:
        torch.testing.assert_close(ours, plain, rtol=2e-3, atol=2e-7)
        assert ours[plain.abs() > 2e-7].all()


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_first_and_second_derivatives(pair, reduction):
    logits, target = pair.inputs(4, torch.float64)
    function = partial(pair.ours, target=target, reduction=reduction)
    assert torch.autograd.gradcheck(
        function, logits, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(function, logits)


def test_backward_twice_and_accumulation(pair):
    def use(function, logits, target):
        logits.grad = None
        loss = function(logits, target)
        loss.backward(retain_graph=True)
        (3 * loss).backward()
        function(logits, target).backward()
        return logits.grad

    pair.assert_same(use)


def test_checkpointing_and_function_transforms(pair):
    pair.assert_same(
        lambda f, x, y: value_and_gradient(partial(checkpoint, f, use_reentrant=False), x, y)
    )
    pair.assert_same(lambda f, x, y: torch.func.grad(f)(x, y))


def test_a_changed_input_is_noticed_by_backward(pair):
    logits, target = pair.inputs()
    scores = logits * 1
    loss = pair.ours(scores, target)
    scores += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_memory_is_the_gradient_alone_or_nothing(pair, mode):
    logits, target = pair.inputs(400_000)

    def call():
        with mode():
            loss = pair.ours(logits, target)
        assert loss.requires_grad == (mode is torch.enable_grad)
        if loss.requires_grad:
            loss.backward()
            logits.grad = None

    call()
    (peak,) = memory.peak_bytes([(frameworks.named("torch", pair.device), call)])
    assert peak / logits.nbytes == pytest.approx(int(mode is torch.enable_grad), abs=0.05)


def test_weights_that_require_a_gradient_get_it(pair):
    name = "weight" if pair.name == "cross-entropy" else "alpha"
    weights = torch.tensor(PAIRS[pair.name][2][name], dtype=torch.float64, device=pair.device)
    logits, target = pair.inputs(4, torch.float64)
    inputs = logits, weights.requires_grad_()
    assert torch.autograd.gradcheck(lambda x, w: pair.ours(x, target, **{name: w}), inputs)


def test_the_same_bits_for_any_thread_count_which_stays_as_set(pair):
    before, inputs, results = torch.get_num_threads(), pair.inputs(100_001), []
    try:
        for count in (1, 2, 3, 2):
            torch.set_num_threads(count)
            results.append(value_and_gradient(pair.ours, *inputs))
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(results, results[:1] * 4, rtol=0, atol=0)


def test_from_several_python_threads(pair):
    def work(rows):
        return value_and_gradient(pair.ours, *pair.inputs(rows))

    sizes = [20_000 + rows for rows in range(24)]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(
            list(pool.map(work, sizes)), list(map(work, sizes)), rtol=0, atol=0
        )


def test_a_device_without_kernels_uses_stock_ops(pair, monkeypatch):
    logits, target = pair.inputs()
    assert pair.ours(logits.to("meta"), target.to("meta")).is_meta
    monkeypatch.setattr(backends, "HAS_TRITON", False)
    pair.assert_same(value_and_gradient)


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="counts threads on Linux")  # noqa: PTH110
def test_it_uses_as_many_threads_as_pytorch_and_survives_forks():
    run_script("""
        import os, numpy, torch
        from lossbench import focal_loss
        logits = torch.from_numpy(numpy.ones((4096, 100), "f"))
        target = torch.from_numpy(numpy.ones(4096, int))
        counts = []
        for count in (1, 4):
            torch.set_num_threads(count)
            before = len(os.listdir("/proc/self/task"))
            expected = focal_loss(logits, target).item()
            counts.append(len(os.listdir("/proc/self/task")) - before)
        assert counts[1] == 3 and counts[0] < 3, counts

        def in_worker(batch):
            return focal_loss(logits, target).item()

        loader = torch.utils.data.DataLoader(
            range(4), num_workers=2, collate_fn=in_worker, multiprocessing_context="fork"
        )
        for value in loader:
            assert value == expected == focal_loss(logits, target).item()
        if (child := os.fork()) == 0:
            os._exit(in_worker(None) != expected)
        assert os.waitpid(child, 0)[1] == 0
    """, timeout=120)  # fmt: skip


def test_two_ranks_share_a_cold_cache_that_lies_outside_the_package(tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    finished = python("-m", "tests.two_ranks", tmp_path / "rendezvous", **cache)
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert not list((ROOT / "implementations").rglob("*.nb[ic]"))
    call = "import torch, lossbench; lossbench.focal_loss(torch.ones(2, 5), torch.tensor([0, 1]))"
    log = run_script(call, NUMBA_DEBUG_CACHE="1", **cache)
    assert "data loaded" in log and "data saved" not in log


@needs_paddle
def test_paddle_refuses_backward_twice_and_changed_inputs():
    import paddle

    from lossbench.paddle import focal_loss

    logits, target = paddle.randn([9, 5]), paddle.randint(0, 5, [9])
    logits.stop_gradient = False
    loss = focal_loss(logits, target)
    loss.backward(retain_graph=True)
    with pytest.raises((RuntimeError, OSError), match="cannot run backward twice"):
        (2 * loss).backward()
    loss = focal_loss(logits, target)
    target[0] = 1
    with pytest.raises((RuntimeError, OSError), match="modified in place"):
        loss.backward()


@needs_gpu
@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("rows", [9, 2_000_000])
def test_gpu_never_waits_and_can_be_captured_on_any_stream(name, rows):
    pair, stream, graph = Pair(name, "cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    logits, target = pair.inputs(rows)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        value_and_gradient(pair.ours, logits, target)
        torch.cuda.set_sync_debug_mode("error")
        try:
            value_and_gradient(pair.ours, logits, target)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        captured = value_and_gradient(pair.ours, logits, target)
    for _ in range(3):
        logits.data.normal_()
        graph.replay()
        torch.testing.assert_close(captured, value_and_gradient(pair.plain, logits, target))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_gpu_uses_the_tensors_own_device():
    Pair("focal", "cuda:1").assert_same(value_and_gradient)


@needs_gpu
@pytest.mark.parametrize("shape", [(17_000, 128_256), (2_200_000, 1000), (2, 19, 2**26)])
def test_gpu_with_more_than_2_to_the_31_logits(shape):
    if torch.cuda.mem_get_info()[0] < 60 * 2**30:
        pytest.skip("not enough GPU memory")
    logits = torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    target = torch.randint(shape[1], (shape[0], *shape[2:]), device="cuda")
    fused.focal_loss(logits, target, reduction="sum").backward()
    last = logits[-1:].detach().requires_grad_()
    gather.focal_loss(last, target[-1:], reduction="sum").backward()
    torch.testing.assert_close(logits.grad[-1:], last.grad)


@needs_gpu
def test_gpu_asserts_on_a_bad_label():
    call = "lossbench.focal_loss(torch.ones(1, 3).cuda(), torch.tensor([255]).cuda()).item()"
    finished = python("-c", f"import torch, lossbench; {call}")
    assert "device-side assert" in finished.stderr
