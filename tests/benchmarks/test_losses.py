"""The calls that `compare` and asv time. `make test` runs each once; `make bench` times them."""

import pytest

from harness.cells import Cell
from harness.errors import Unsupported
from harness.history.suite import BATCH_SIZES, CLASS_COUNTS
from harness.subjects import resolving
from harness.timing.standalone import prepare
from harness.timing.timed_call import PASSES

SOURCES = [source for source in resolving.registered() if not source.is_("peer")]


@pytest.mark.parametrize("pass_", PASSES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("classes", CLASS_COUNTS)
@pytest.mark.parametrize("batch_size", BATCH_SIZES)
@pytest.mark.parametrize("source", SOURCES, ids=lambda s: f"{s.registration['loss']}-{s.name}")
def test_loss(benchmark, source, batch_size, classes, device, pass_):
    loss = source.registration["loss"]
    try:
        timed = prepare(source, Cell(loss, (batch_size, classes), device=device))
    except Unsupported as reason:
        pytest.skip(str(reason))
    benchmark.group = f"{loss} {batch_size}x{classes} {device} {pass_}"
    benchmark(timed.run, pass_)
    assert timed.block(pass_, 1).wrong is None
