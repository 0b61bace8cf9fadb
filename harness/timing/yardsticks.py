"""Fixed work that is timed beside the losses, to measure them by."""

from itertools import cycle, islice

from harness.cases import Case
from harness.frameworks.base import Framework
from harness.losses.base import Loss
from harness.precision import ELEMENT_BYTES
from harness.timing.timed_call import FORWARD, Block, Timed, buffer_count


class Copy(Timed):
    """The memory floor: a plain copy, scaled to the bytes that the loss has to move."""

    def __init__(self, framework: Framework, loss: Loss, case: Case, cache_bytes: int) -> None:
        self.framework, self.pool = framework, framework.name
        self._target = framework.tensor(case.logits, case.dtype)
        self._sources = cycle(
            [self._target.clone() for _ in range(buffer_count(case, cache_bytes))]
        )
        moved = 2 * case.logits.size * ELEMENT_BYTES[case.dtype]
        self._shares = [loss.least_bytes(case, gradient) / moved for gradient in (False, True)]

    def queue(self, pass_: str, calls: int) -> None:
        for source in islice(self._sources, calls):
            self._target.copy_(source)

    def block(self, pass_: str, calls: int) -> Block:
        wall, device, _ = super().block(pass_, calls)
        share = self._shares[pass_ != FORWARD]
        return Block(wall * share, device and device * share)


class Control(Timed):
    """Fixed work on the cell's logits. A ratio to it cancels the machine's mood."""

    def __init__(self, framework: Framework, case: Case) -> None:
        self.framework, self.pool = framework, framework.name
        self._logits = framework.as_leaf(framework.tensor(case.logits, case.dtype))

    def queue(self, pass_: str, calls: int) -> None:
        logits = self._logits.detach() if pass_ == FORWARD else self._logits
        for _ in range(calls):
            self.framework.clear_gradient(self._logits)
            total = self.framework.log_softmax(logits, 1).mean()
            if pass_ != FORWARD:
                total.backward()
