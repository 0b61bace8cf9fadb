"""A subject: loaded code that can be called on any case. Checks and timers share its `Call`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from harness.cases import Case
from harness.errors import Unsupported
from harness.frameworks.base import Framework, Tensor
from harness.losses.base import Loss
from harness.subjects.callee import Callee
from harness.subjects.calling import Calling, TensorValue
from harness.subjects.source import Source


class WrongType(TypeError):
    """The code returned something other than a tensor."""


class Outcome(NamedTuple):
    """What one case gave, with the classes back on axis 1."""

    value: np.ndarray
    dtype: str
    gradient: np.ndarray | None
    value_without_gradient: np.ndarray
    modified: tuple[str, ...] = ()
    """The inputs, or earlier results, that the call changed."""


@dataclass
class Subject:
    source: Source
    loss: Loss
    framework: Framework
    callee: Callee
    calling: Calling
    notes: dict[str, Any] = field(default_factory=dict)
    """What checks have found out and need again."""

    def adapt(self, case: Case) -> Case:
        if obstacle := self.loss.obstacle(case):
            raise Unsupported(obstacle)
        return self.calling.adapt(self.loss, case)

    def evaluate(self, case: Case) -> Outcome:
        """Runs an adapted case on a newly built callable."""
        framework = self.framework
        call = Call(self, case.earlier or case)
        leaf = framework.leaf(call.logits)
        logits = framework.in_layout(leaf, case.layout)
        watched: dict[str, tuple[Tensor, np.ndarray]] = {}
        if case.earlier:
            first = call.function(logits, call.target)
            if call.backward(first) and leaf.grad is not None:
                for name, tensor in (("loss", first), ("gradient", leaf.grad)):
                    watched[f"an earlier call's {name}"] = tensor, framework.array(tensor)
            call.refill(case)
            leaf = framework.leaf(call.logits)
            logits = framework.in_layout(leaf, case.layout)
        inputs = {"logits": logits, "target": call.target, **call.tensors}
        if self.source.is_("overwrites_logits"):
            del inputs["logits"]
        watched |= {name: (tensor, framework.array(tensor)) for name, tensor in inputs.items()}
        lists = {name: list(values) for name, values in call.lists.items()}

        def changed() -> list[str]:
            return [
                name
                for name, (tensor, before) in watched.items()
                if not np.array_equal(framework.array(tensor), before, equal_nan=True)
            ] + [name for name, before in lists.items() if call.lists[name] != before]

        result = call.function(logits, call.target)
        value = call.value(result)
        # Autograd may refuse a graph whose input has changed, which would hide the cause.
        modified = changed()
        has_gradient = not modified and call.backward(result) and leaf.grad is not None
        gradient = call.gradient(leaf) if has_gradient else None
        modified = modified or changed()

        call = Call(self, case)
        with framework.no_grad():
            plain = call.function(framework.in_layout(call.logits, case.layout), call.target)
        return Outcome(value, framework.dtype(result), gradient, call.value(plain), tuple(modified))


class Call:
    """One case's tensors, and a `function(logits, target)` with the settings bound to it."""

    def __init__(self, subject: Subject, case: Case) -> None:
        self.subject, self.case, self.framework = subject, case, subject.framework
        logits, target, self._axis, keywords = subject.calling.invocation(subject.loss, case)
        self.logits, self.target = self.framework.tensor(*logits), self.framework.tensor(*target)
        self.tensors = {
            name: self.framework.tensor(*value)
            for name, value in keywords.items()
            if isinstance(value, TensorValue)
        }
        self.lists = {name: value for name, value in keywords.items() if isinstance(value, list)}
        bound = subject.callee.bind(keywords | self.tensors, self.framework.place)
        self.function = self._on_logits(bound)

    def _on_logits(self, bound: Callable[..., Any]) -> Callable[[Tensor, Tensor], Any]:
        calling, axis = self.subject.calling, self._axis
        on_scores = (
            (lambda scores, target: bound(target, scores)) if calling.target_first else bound
        )
        if calling.input == "logits":
            return on_scores

        def on_logits(logits: Tensor, target: Tensor) -> Any:
            if self.subject.loss.takes_labels:
                scores = self.framework.log_softmax(logits, axis)
                return on_scores(scores.exp() if calling.input == "probs" else scores, target)
            scores = logits.sigmoid()
            return on_scores(scores if calling.input == "probs" else scores.log(), target)

        return on_logits

    def refill(self, case: Case) -> None:
        """Takes another case's numbers, with the target in the same tensor as before."""
        self.case = case
        logits, target, *_ = self.subject.calling.invocation(self.subject.loss, case)
        self.logits = self.framework.tensor(*logits)
        self.framework.overwrite(self.target, self.framework.tensor(*target))

    def upstream(self, result: Tensor) -> Tensor:
        """The gradient to start backward from, shaped like this result."""
        shape, values = tuple(result.shape), np.asarray(self.case.upstream, dtype=np.float64)
        if self._is_per_class(shape) and values.ndim:
            values = self.subject.calling.arranged(np.expand_dims(values, 1))[0]
        elif values.size == np.prod(shape):
            values = values.reshape(shape)
        else:
            values = values.mean()
        spread = np.broadcast_to(values, shape).copy()
        return self.framework.tensor(spread, self.framework.dtype(result))

    def backward(self, result: Tensor) -> bool:
        self._check_type(result)
        if not self.framework.takes_gradient(result):
            return False
        result.backward(self.upstream(result))
        return True

    def value(self, result: Tensor) -> np.ndarray:
        """The result, in the reference's shape if it has as many numbers."""
        self._check_type(result)
        value, shape = self.framework.array(result).astype(np.float64), self.case.logits.shape
        if self.subject.source.is_("strict"):
            return value
        if self._is_per_class(value.shape):
            value = value.sum(self._axis)
        if self.case.settings.get("reduction") == "none":
            if not self.subject.loss.takes_labels:
                return value.reshape(shape) if value.size == self.case.logits.size else value
            positions = (shape[0], *shape[2:])
            kept = np.count_nonzero(self.case.target != self.case.settings.get("ignore_index"))
            if value.shape == (kept,) and kept < np.prod(positions):
                raise Unsupported("without a reduction it leaves the ignored rows out")
            return value.reshape(positions) if value.size == np.prod(positions) else value
        return value.reshape(()) if value.size == 1 else value

    def gradient(self, leaf: Tensor, rows: slice | None = None) -> np.ndarray:
        values = self.framework.array(leaf.grad if rows is None else leaf.grad[rows])
        return self.subject.calling.restored(values, (len(values), *self.case.logits.shape[1:]))

    def _is_per_class(self, shape: tuple[int, ...]) -> bool:
        """Some code gives each position a loss for every class, all but one of them 0."""
        return self.subject.loss.takes_labels and shape == tuple(self.logits.shape)

    def _check_type(self, result: object) -> None:
        if not self.framework.is_plain_tensor(result):
            kind = "None" if result is None else f"a {type(result).__name__}"
            raise WrongType(f"it returned {kind}, not a {self.framework.name} tensor")
