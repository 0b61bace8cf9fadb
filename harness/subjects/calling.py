"""A calling: how one implementation wants its tensors and settings, and what it does not offer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from harness.cases import Case
from harness.errors import Unsupported
from harness.losses.base import Loss
from harness.precision import HALF_DTYPES, loss_dtype, rounded


class TensorValue(NamedTuple):
    """An argument that is to become a framework's tensor."""

    values: np.ndarray
    dtype: str | None = None


class Invocation(NamedTuple):
    logits: TensorValue
    target: TensorValue
    class_axis: int
    keywords: dict[str, Any]


@dataclass(frozen=True)
class Weights:
    """How class weights go in. The parameters are None for a form that is not taken."""

    per_class: str | None = None
    form: str = "tensor"
    """"list", "tensor", or "matrix" for one weight per logit."""
    single: str | None = None
    unweighted: Mapping[str, Any] = field(default_factory=dict)
    """The keywords that switch weighting off, unless `needs_ones`."""
    needs_ones: bool = False
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """The tensor's dtype for each dtype of logits, where it is not that of the loss."""


@dataclass(frozen=True)
class Calling:
    input: str = "logits"
    target_first: bool = False
    labels: str = "as given"
    """"as given", "column" or "one-hot"."""
    dimensions: str = "axis 1"
    """"axis 1", "classes last", "2-D only" or "4-D only"."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The parameter for each plain setting that is offered."""
    nones: Mapping[str, Any] = field(default_factory=dict)
    """What to pass for a plain setting that is None."""
    reductions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The keywords for each reduction that is offered."""
    weights: Weights = field(default_factory=Weights)
    constants: Mapping[str, Any] = field(default_factory=dict)
    """Settings that are built in, or fixed by the user."""
    refused: tuple[tuple[str, Any], ...] = ()
    """Values of offered settings that the code turns down on purpose."""
    classes: int | None = None
    class_count_name: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)

    def adapt(self, loss: Loss, case: Case) -> Case:
        """The case with every setting as this code will see it."""
        classes = case.logits.shape[1] if case.logits.ndim > 1 else 1
        if self.classes not in (None, classes):
            raise Unsupported(f"it is fixed to {self.classes} classes")
        if self.dimensions == "2-D only" and case.logits.ndim != 2:
            raise Unsupported("it takes 2-D input only")
        if self.input != "logits":
            _check_probabilities_survive(loss, case, self.input)
        asked = dict(case.settings)
        is_lacking = "ignore_index" in asked.keys() - self.names.keys() - self.constants.keys()
        if is_lacking and np.any(case.target == asked.pop("ignore_index")):
            raise Unsupported("it offers no ignore_index")
        settings = {name: self._resolved(loss, name, asked, classes) for name in loss.defaults}
        if self.labels == "one-hot" and np.any(case.target == settings.get("ignore_index")):
            raise Unsupported("a one-hot target has no ignored label")
        earlier = case.earlier and case.earlier.but(settings=settings)
        return case.but(settings=settings, earlier=earlier)

    def _resolved(self, loss: Loss, name: str, asked: Mapping[str, Any], classes: int) -> Any:
        value = asked.get(name, loss.defaults[name])
        if name == "reduction" and self.reductions:
            if value in self.reductions:
                return value
            if name not in asked:
                return next(iter(self.reductions))
            raise Unsupported(f"it has no reduction {value!r}")
        if name == loss.weights_setting and name not in self.constants:
            return self._resolved_weights(name, value, name in asked, classes)
        if name in self.names:
            if (name, value) in self.refused:
                if name not in asked and value is None:
                    return loss.usual_constants[name][1]
                raise Unsupported(f"it refuses {name}={value}")
            return value
        constant = self.constants.get(name, loss.defaults[name])
        if name in asked and not np.array_equal(value, constant):
            raise Unsupported(
                f"it offers no {name}" if name not in self.constants else f"its {name} is fixed"
            )
        return constant

    def _resolved_weights(self, name: str, value: Any, is_asked: bool, classes: int) -> Any:
        weights = self.weights
        if value is None:
            can_be_off = weights.unweighted or weights.needs_ones or not weights.single
            if not can_be_off and is_asked:
                raise Unsupported(f"its {name} cannot be switched off")
            return None if can_be_off else 0.25
        if np.ndim(value) == 0 and weights.single:
            return value
        if not weights.per_class:
            raise Unsupported(f"it offers no {'per-class ' if weights.single else ''}{name}")
        return value if np.ndim(value) else [value] + [1 - value] * (classes - 1)

    def invocation(self, loss: Loss, case: Case) -> Invocation:
        """The arguments for a case that has been adapted."""
        logits, axis = self.arranged(case.logits)
        keywords = {
            name: self.nones.get(setting)
            if case.settings[setting] is None
            else case.settings[setting]
            for setting, name in self.names.items()
        }
        if "reduction" in case.settings:
            reduction = case.settings["reduction"]
            keywords |= self.reductions.get(reduction, {"reduction": reduction})
        if loss.weights_setting and loss.weights_setting not in self.constants:
            keywords |= self._weight_keywords(case, case.settings[loss.weights_setting])
        if self.class_count_name:
            keywords[self.class_count_name] = case.logits.shape[1]
        target = self._target(loss, case, axis)
        return Invocation(
            TensorValue(logits, case.dtype), target, axis, keywords | dict(self.extra)
        )

    def arranged(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        """An array with classes on axis 1 as the code wants it, and its class axis then."""
        if self.dimensions == "classes last":
            return np.ascontiguousarray(np.moveaxis(values, 1, -1)), values.ndim - 1
        if self.dimensions == "4-D only":
            height, *rest = values.shape[2:] or [1]
            return values.reshape(*values.shape[:2], height, int(np.prod(rest))), 1
        return values, min(1, values.ndim - 1)

    def restored(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The inverse of `arranged`."""
        if self.dimensions == "classes last":
            return np.moveaxis(values, -1, 1)
        return values.reshape(shape)

    def _target(self, loss: Loss, case: Case, axis: int) -> TensorValue:
        if not loss.takes_labels:
            is_float = case.target.dtype.kind == "f"
            return TensorValue(self.arranged(case.target)[0], case.dtype if is_float else None)
        if (self.labels, self.dimensions) == ("as given", "axis 1"):
            return TensorValue(case.target)
        column = case.target.reshape(len(case.target), 1, *case.logits.shape[2:])
        if self.labels == "one-hot":
            classes = np.arange(case.logits.shape[1]).reshape(-1, *[1] * (column.ndim - 2))
            return TensorValue(self.arranged(rounded(column == classes, case.dtype))[0], case.dtype)
        column = self.arranged(column)[0]
        return TensorValue(column if self.labels == "column" else column.squeeze(axis))

    def _weight_keywords(self, case: Case, value: Any) -> dict[str, Any]:
        weights, keywords = self.weights, dict(self.weights.unweighted)
        if value is None and weights.needs_ones:
            value = [1.0] * case.logits.shape[1]
        if value is None:
            return keywords
        if np.ndim(value) == 0:
            return keywords | {str(weights.single): value}
        if weights.form == "list":
            return keywords | {str(weights.per_class): list(value)}
        values = np.array(value, dtype=np.float64)
        if weights.form == "matrix":
            column = values.reshape(-1, *[1] * (case.logits.ndim - 2))
            values = self.arranged(np.broadcast_to(column, case.logits.shape).copy())[0]
        dtype = weights.dtypes.get(case.dtype, loss_dtype(case.dtype))
        return keywords | {str(weights.per_class): TensorValue(values, dtype)}

    def describe(self, loss: Loss) -> str:
        """What was concluded, for the user to confirm."""
        labels = {"as given": "class indices" if loss.takes_labels else "one target per logit"}
        dimensions = {"axis 1": "classes on axis 1"} if loss.takes_labels else {"axis 1": ""}
        parts = [
            f"takes {self.input}" + (", after the target" if self.target_first else ""),
            dimensions.get(self.dimensions, self.dimensions),
            labels.get(self.labels, f"{self.labels} labels"),
            *(
                name if name == setting else f"{setting} as {name}"
                for setting, name in self.names.items()
            ),
        ]
        if self.weights.single:
            parts.append(f"{self.weights.single} as one number")
        if self.weights.per_class:
            parts.append(f"class weights as a {self.weights.form} in {self.weights.per_class}")
        if self.reductions:
            verb = "reductions" if len(self.reductions) > 1 else "reduction fixed at"
            parts.append(f"{verb} {', '.join(self.reductions)}")
        parts += [
            f"{setting} fixed at {value!r:.60}"
            for setting, value in self.constants.items()
            if value is not None
        ]
        return "; ".join(filter(None, parts))


def native_calling(loss: Loss) -> Calling:
    """That of a registered implementation, which has the loss's own signature."""
    weights = loss.weights_setting
    return Calling(
        names={name: name for name in loss.defaults if name != weights},
        weights=Weights(weights, single=weights, unweighted={weights: None} if weights else {}),
    )


def _check_probabilities_survive(loss: Loss, case: Case, kind: str) -> None:
    """Code that takes probabilities cannot be blamed for what the softmax before it has lost."""
    if case.dtype in HALF_DTYPES:
        raise Unsupported(f"half-precision {kind} have lost their digits before the call")
    if kind == "probs" and case.logits.size:
        finite = np.where(np.isfinite(case.logits), case.logits, np.nan)
        spread = np.fmax.reduce(finite, 1) - np.fmin.reduce(finite, 1)
        extent = spread if loss.takes_labels else np.abs(finite) * 5
        if np.any(extent > (700 if case.dtype == "float64" else 80)):
            raise Unsupported("these probabilities underflow before the call")
