"""Works out how other people's code is called, from its signature and from small probe calls.

A probe asks whether a form of call runs, and whether it agrees with the same code called in
another way. The reference only breaks ties, so code that is wrong is still understood.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from inspect import Parameter
from itertools import product
from typing import Any

import numpy as np

from harness.cases import Case
from harness.errors import Unsupported, UsageError
from harness.precision import Precision
from harness.subjects import signatures
from harness.subjects.calling import Calling, Weights
from harness.subjects.loading import describe_error
from harness.subjects.source import INPUT_KINDS
from harness.subjects.subject import Call, Subject, WrongType

_CLASSES = 5
_LABEL_FORMS = {
    "as given": "a plain target",
    "column": "a column of labels",
    "one-hot": "one-hot labels",
}
_SINGLE = Precision("float32", "float32")
_DELIBERATE = (ValueError, AssertionError, NotImplementedError)
_TARGET_NAMES = re.compile(r"y_?true|targets?|labels?|gt|truth|y")


class NeverRan(Exception):
    """No form of call ran. `error` is from the likeliest one."""

    def __init__(self, error: BaseException, tried: list[str]) -> None:
        super().__init__(describe_error(error))
        self.error, self.tried = error, tried


class Prober:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.loss = subject, subject.loss
        self.overrides = subject.source.overrides
        self.errors: list[BaseException] = []
        self.calling = signatures.first_guess(subject)
        self.classes = self.calling.classes or _CLASSES
        self.plain = self._batch((self.classes + 1, self.classes))

    def conclude(self) -> Calling:
        if constants := self.calling.constants:
            try:
                self.loss.expected(self.plain.with_settings(**constants), _SINGLE)
            except (ValueError, TypeError, IndexError):
                raise UsageError(
                    f"{constants!r:.200} does not fit the {self.loss.name} loss"
                ) from None
        self._find_tensor_forms()
        self._find_hidden_settings()
        self._find_reductions()
        self._find_weights()
        self._find_dimensions()
        self._find_refusals()
        return self.calling

    def run(
        self, calling: Calling, case: Case | None = None, /, **settings: Any
    ) -> np.ndarray | None:
        """The value, or None if the call raised."""
        subject = replace(self.subject, calling=calling)
        try:
            call = Call(subject, subject.adapt((case or self.plain).with_settings(**settings)))
            logits = subject.framework.in_layout(subject.framework.leaf(call.logits), "contiguous")
            return call.value(call.function(logits, call.target))
        except Unsupported as reason:
            self.errors.append(ValueError(reason))
            return None
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            self.errors.append(error)
            return None

    def _batch(self, shape: tuple[int, ...]) -> Case:
        case = self.loss.batch(shape, "float32", np.random.default_rng(0), {})
        if not self.loss.takes_labels:
            return case
        # Every class occurs, but never at its own position in the batch.
        labels = (np.arange(case.target.size) * 2 + 1) % shape[1]
        return case.but(target=labels.reshape(case.target.shape))

    def _forms(self) -> Iterator[Calling]:
        names = self.subject.callee.tensor_names
        looks_swapped = bool(names and _TARGET_NAMES.fullmatch(names[0].lower()))
        labels = ("as given", "one-hot", "column") if self.loss.takes_labels else ("as given",)
        off = {k: v for k, v in self.loss.switched_off.items() if k in self.calling.names}
        nones: list[dict[str, Any]] = [
            {"nones": dict(zip(off, values, strict=True))} for values in product(*off.values())
        ]
        nones += [{"refused": tuple((name, None) for name in off)}] if off else []
        for target_first, dimensions, form, weights, none in product(
            (looks_swapped, not looks_swapped),
            ("axis 1", "4-D only"),
            labels,
            signatures.ways_to_be_unweighted(self.subject, self.calling),
            nones,
        ):
            yield replace(
                self.calling,
                target_first=target_first,
                dimensions=dimensions,
                labels=form,
                weights=weights,
                **none,
            )

    def _kinds(self) -> tuple[str, ...]:
        if self.overrides.input:
            return (self.overrides.input,)
        is_named_logits = any("logit" in name for name in self.subject.callee.tensor_names)
        return ("logits",) if is_named_logits else INPUT_KINDS

    def _find_tensor_forms(self) -> None:
        # Weights that go by batch position, and only those, need as many rows as classes.
        for case in (self.plain, self._batch((self.classes, self.classes))):
            self.plain, right_values, running = case, self._right_values(case), []
            for form, kind in product(self._forms(), self._kinds()):
                calling = replace(form, input=kind)
                if (value := self.run(calling)) is None:
                    continue
                running.append(calling)
                for constants, right in right_values:
                    if _same(value.sum(), right):
                        self.calling = replace(
                            calling, constants={**calling.constants, **constants}
                        )
                        return
            if running:
                self.calling = self._with_fitting_input(running)
                return
        wrong_types = [error for error in self.errors if isinstance(error, WrongType)]
        tried = sorted({_LABEL_FORMS[form.labels] for form in self._forms()})
        raise NeverRan((wrong_types or self.errors)[0], [*self._kinds(), *tried, "2-D and 4-D"])

    def _right_values(self, case: Case) -> list[tuple[dict[str, Any], float]]:
        """What right code could return, for each set of constants that it may have built in."""
        hidden = {
            name: values
            for name, values in self.loss.usual_constants.items()
            if not signatures.is_offered(self.subject, name) and name not in self.calling.constants
        }
        found: list[tuple[dict[str, Any], float]] = []
        if not self.loss.knows_its_values or self.loss.obstacle(case):
            return found
        for values in product(*hidden.values()):
            constants = dict(zip(hidden, values, strict=True))
            settings = {**self.calling.constants, **constants}
            conventions = self.loss.possible_conventions()
            for convention, reduction in product(conventions, ("mean", "sum")):
                reducing = {"reduction": reduction} if "reduction" in self.loss.defaults else {}
                probe = case.with_settings(**settings | reducing)
                expected = self.loss.expected(probe, _SINGLE, convention)
                found.append(
                    (
                        {k: v for k, v in constants.items() if v is not None},
                        float(expected.value.sum()),
                    )
                )
        return found

    def _with_fitting_input(self, running: list[Calling]) -> Calling:
        """The first form that runs, fed the kind of input on which a sure hit costs nothing."""
        if len({calling.input for calling in running}) == 1:
            return running[0]
        if self.loss.takes_labels:
            is_hit = np.arange(self.classes) == self.plain.target[:, None]
        else:
            is_hit = self.plain.target > 0.5
        hit = self.plain.but(logits=np.where(is_hit, 6, -6).astype(np.float32))
        miss = hit.but(logits=-hit.logits / 3)
        same_form = [c for c in running if replace(c, input="") == replace(running[0], input="")]
        for calling in sorted(
            same_form, key=lambda c: ("probs", "log-probs", "logits").index(c.input)
        ):
            if calling.input == "log-probs" and self._ignores_shifts(calling):
                continue
            on_hit, on_miss = self.run(calling, hit), self.run(calling, miss)
            if (
                on_hit is not None
                and on_miss is not None
                and abs(on_hit.sum()) < 1e-3 * on_miss.sum()
            ):
                return calling
        return running[0]

    def _ignores_shifts(self, calling: Calling) -> bool:
        """Code that normalises for itself takes logits, although log-probabilities suit it too."""
        raw = replace(calling, input="logits")
        return _same(self.run(raw), self.run(raw, self.plain.but(logits=self.plain.logits + 1)))

    def _find_hidden_settings(self) -> None:
        """Behind `**kwargs` a setting counts as offered if it has an effect."""
        if not self.subject.callee.catch_all:
            return
        before = self.run(self.calling)
        for name in self.loss.defaults:
            if signatures.is_offered(self.subject, name):
                continue
            if name in ("reduction", self.loss.weights_setting):
                continue  # their own probes try the catch-all
            constants = {key: value for key, value in self.calling.constants.items() if key != name}
            offering = replace(
                self.calling, names={**self.calling.names, name: name}, constants=constants
            )
            other = int(self.plain.target.flat[0]) if name == "ignore_index" else 0.375
            after = self.run(offering, **{name: other})
            if after is not None and not _same(before, after):
                self.calling = offering

    def _observed_reduction(self, keywords: Mapping[str, Any]) -> str | None:
        calling = replace(self.calling, reductions={"mean": keywords})
        if (once := self.run(calling)) is None:
            return None
        if once.size > 1:
            return "none"
        doubled = self.plain.but(
            logits=np.concatenate([self.plain.logits] * 2),
            target=np.concatenate([self.plain.target] * 2),
        )
        twice = self.run(calling, doubled)
        if twice is None:  # it runs on a square batch only, so go by size
            right = self.loss.expected(self.plain, _SINGLE).value
            return "sum" if once > right * len(self.plain.target) ** 0.5 else "mean"
        return "sum" if abs(twice) > 1.5 * abs(once) else "mean"

    def _find_reductions(self) -> None:
        if "reduction" not in self.loss.defaults:
            return
        offered: dict[str, Mapping[str, Any]] = {}
        for promised, keywords in signatures.reduction_keywords(self.subject):
            if observed := self._observed_reduction(keywords):
                offered.setdefault(promised or observed, keywords)
        order = [name for name in ("mean", "sum", "none") if name in offered]
        self.calling = replace(self.calling, reductions={name: offered[name] for name in order})

    def _find_weights(self) -> None:
        setting = self.loss.weights_setting
        if setting is None or setting in self.calling.constants:
            return
        names = signatures.weight_parameters(self.subject)
        is_named = bool(names)
        names = names or ([setting] if self.subject.callee.catch_all else [])
        base = self.calling.weights
        found = replace(base, per_class=base.per_class if base.needs_ones else None, single=None)
        square = self._batch((self.classes, self.classes))
        values = (np.arange(self.classes) / 4 + 0.5).tolist()

        def rank(weights: Weights, value: Any) -> int:
            """3: it runs and has an effect. 2: only on a square batch. 1: without effect."""
            for case, score in ((self.plain, 3), (square, 2)):
                result = self.run(replace(self.calling, weights=weights), case, **{setting: value})
                if result is not None:
                    return int(is_named) if _same(result, self.run(self.calling, case)) else score
            return 0

        if "alpha" in setting:
            for name in [name for name in names if "alpha" in name.lower()][:1]:
                if rank(replace(found, single=name), 0.375):
                    found = replace(found, single=name)
        ranked = []
        for name, form in product(names, ("list", "tensor", "matrix")):
            trial = replace(found, per_class=name, form=form)
            score = rank(trial, values)
            # Code for one number multiplies by any tensor that happens to broadcast.
            is_accident = name == found.single and (
                form == "matrix" or (score < 3 and form != "list")
            )
            parameter = self.subject.callee.parameters.get(name)
            if score and not (is_accident and not _promises_classes(parameter, form)):
                ranked.append((score, trial))
        if ranked and not base.needs_ones:
            found = max(ranked, key=lambda pair: pair[0])[1]
        elif is_named and not (found.single or found.per_class):
            found = replace(found, per_class=names[0])  # named but broken: let the checks say so
        self.calling = replace(self.calling, weights=self._with_dtypes(found, setting, values))

    def _with_dtypes(self, weights: Weights, setting: str, values: list[float]) -> Weights:
        """Half-precision code wants weights as `.half()` would leave them, unless it widens."""
        if weights.per_class and weights.form != "list":
            for dtype, other in (("float16",) * 2, ("bfloat16",) * 2, ("float64", "float32")):
                case, calling = self.plain.but(dtype=dtype), replace(self.calling, weights=weights)
                if self.run(calling, case, **{setting: values}) is None:
                    weights = replace(weights, dtypes={**weights.dtypes, dtype: other})
        return weights

    def _find_dimensions(self) -> None:
        if self.calling.dimensions == "4-D only" or not self.loss.takes_labels:
            return
        ran = []
        for spatial in ((3, 7), (3,)):
            image = self._batch((2, self.classes, *spatial))
            rows = np.moveaxis(image.logits, 1, -1).reshape(-1, self.classes)
            flat = self.run(self.calling, image.but(logits=rows, target=image.target.flatten()))
            for dimensions in ("axis 1", "classes last"):
                calling = replace(self.calling, dimensions=dimensions)
                if (value := self.run(calling, image)) is not None:
                    if flat is not None and _same(value.sum(), flat.sum()):
                        self.calling = calling
                        return
                    ran.append(dimensions)
        # Running on images in the usual layout, with another result, is for the checks to report.
        if "axis 1" not in ran:
            self.calling = replace(self.calling, dimensions="2-D only")

    def _find_refusals(self) -> None:
        refused = list(self.calling.refused)
        for name, values in self.loss.usual_constants.items():
            for value in (0.0, *values) if name in self.calling.names else ():
                if (
                    value is not None
                    and self.run(self.calling, **{name: value}) is None
                    and isinstance(self.errors[-1], _DELIBERATE)
                ):
                    refused.append((name, value))
        self.calling = replace(self.calling, refused=tuple(refused))


def unworkable(name: str, failure: NeverRan, signature: str) -> UsageError:
    return UsageError(
        f"could not work out how to call {name}. Tried: {', '.join(failure.tried)}. "
        f"The likeliest call gave {failure}.\n"
        "Use --arg NAME=VALUE, --input or --framework, or write an adapter and check that:\n\n"
        f"    def adapter(logits, target, {signature}):\n"
        f"        return {name.rpartition(':')[2]}(...)  # logits: (N, C), classes on axis 1\n"
    )


def _promises_classes(parameter: Parameter | None, form: str) -> bool:
    if parameter is None or form == "matrix" or isinstance(parameter.default, int | float):
        return False
    return bool(re.search("tensor|list|sequence|array", str(parameter.annotation), re.I))


def _same(first: Any, second: Any) -> bool:
    if first is None or second is None or np.shape(first) != np.shape(second):
        return False
    return bool(np.allclose(first, second, rtol=1e-4, atol=0))
