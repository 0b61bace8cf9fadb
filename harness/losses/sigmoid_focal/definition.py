"""The sigmoid focal loss, as the harness knows it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from harness.cases import LAYOUTS, Case
from harness.losses import golden
from harness.losses.base import Convention, Expected, Loss, SuiteCell
from harness.losses.focal.definition import Focal
from harness.losses.labelled import REDUCTIONS, some_upstream
from harness.losses.sigmoid_focal import reference
from harness.precision import Precision, rounded
from implementations import arguments

_VARIATIONS = [*({"gamma": gamma} for gamma in (0.0, 0.5, 1.0, 1.5, 5.0)), {"alpha": 0.25}]
_CPU_SHAPES = [(256, 10), (256, 1000), (4096, 80), (65536, 80), (4, 19, 256, 256)]


class SigmoidFocal(Loss):
    name = "sigmoid-focal"
    defaults: ClassVar = {"gamma": 2.0, "alpha": None, "reduction": "mean"}
    takes_labels = False
    spellings: ClassVar = {"gamma": Focal.spellings["gamma"], "alpha": ("alpha", "focal_alpha")}
    usual_constants = Focal.usual_constants
    switched_off: ClassVar = {"alpha": (None, -1)}
    marks = ("gamma",)
    name_pattern = "focal"
    suites: ClassVar = {
        ("speed", "cpu"): [SuiteCell(shape) for shape in _CPU_SHAPES],
        ("speed", "cuda"): [SuiteCell((1_600_000, 80), dtype) for dtype in ("float32", "bfloat16")],
    }

    def batch(
        self,
        shape: tuple[int, ...],
        dtype: str,
        rng: np.random.Generator,
        settings: Mapping[str, Any],
        ignored: float = 0.0,
    ) -> Case:
        logits = 2 * rng.standard_normal(shape, np.float64 if dtype == "float64" else np.float32)
        target = rng.random(shape, np.float32) < 0.25
        return Case("random", rounded(logits, dtype), rounded(target, dtype), dtype, settings)

    def cases(self, dtype: str, rng: np.random.Generator, classes: int | None) -> Iterator[Case]:
        def draw(name: str, shape: tuple[int, ...] = (13, 7), /, **settings: Any) -> Case:
            case = self.batch((shape[0], classes or shape[1], *shape[2:]), dtype, rng, settings)
            is_unreduced = settings.get("reduction") == "none"
            upstream = some_upstream(case.logits.shape, rng) if is_unreduced else 1.0
            return case.but(name=name, upstream=upstream, is_unusual=len(shape) != 2)

        def hard(name: str, logits: list[float], target: list[float], **settings: Any) -> Case:
            rows = np.repeat(np.array([logits, target])[..., None], classes or 2, -1)
            values, marks = rounded(rows, dtype)
            return Case(name, values, marks, dtype, settings, severity="extreme")

        yield from golden.cases(self.name, dtype)
        yield draw("random")
        yield draw("one-row", (1, 7))
        yield draw("images", (2, 7, 5, 9))
        yield draw("upstream").but(upstream=-0.375)
        yield draw("second-call").but(earlier=draw("second-call"))
        for reduction in REDUCTIONS:
            yield draw(f"random-{reduction}", (37, 7), reduction=reduction)
            yield draw(f"alpha-{reduction}", (19, 301), reduction=reduction, alpha=0.75)
            empty = draw(f"empty-{reduction}", (0, 7), reduction=reduction)
            yield empty.but(is_strict=True, severity="extreme")
        for layout in LAYOUTS[1:]:
            yield draw(f"{layout}-view", (2, 7, 5, 9)).but(layout=layout)
        for settings in _VARIATIONS:
            name = "-".join(map(str, *settings.items()))
            yield draw(name, **settings)
            soft = draw(f"soft-{name}", **settings)
            yield soft.but(
                target=rng.integers(9, size=soft.target.shape).astype(soft.target.dtype) / 8
            )
            yield hard(f"certain-{name}", [0.5, 40, -40, 800, -800], [1, 1, 0, 1, 0], **settings)
        yield hard("unlikely-targets", [1, -8, 12, -16, 20, -30, 60], [1, 1, 0, 1, 0, 1, 0])
        yield hard("impossible-targets", [1, -800, 3000], [1, 1, 0])
        yield hard("zero-logit", [0, 0, 0], [0, 1, 0.5]).but(severity="ordinary")
        yield hard("nan-logit", [1, np.nan], [1, 0])
        yield hard("infinite-and-right", [1, np.inf, -np.inf], [0, 1, 0]).but(is_strict=True)
        for reduction in ("sum", "mean") if dtype == "float16" else ():
            many = rng.uniform(7, 9, 5001).tolist()
            yield hard(f"{reduction}-beyond-65504", many, [0] * len(many), reduction=reduction)

        plain = draw("plain").but(is_strict=True)
        for kind in ("bool", "int64"):
            yield plain.but(name=f"{kind}-target", target=plain.target.astype(kind))
        for changes, words in (
            ({"settings": {"gamma": -1.0}}, ("gamma", "-1")),
            ({"settings": {"gamma": math.inf}}, ("gamma", "inf")),
            ({"settings": {"alpha": -1.0}}, ("alpha", "None")),
            ({"settings": {"reduction": "average"}}, ("reduction", "average")),
            ({"target": plain.target[:12]}, ("target", "12")),
            ({"target": plain.target * 0 + 255}, ("target", "255")),
            ({"target": plain.target * np.nan}, ("target", "nan")),
        ):
            yield plain.but(name=f"refuses-{'-'.join(words)}", refusal=words, **changes)

    def explore(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Case:
        settings = dict(rng.choice(np.array([{}, *_VARIATIONS])))
        if rng.random() < 0.6:
            settings["reduction"] = str(rng.choice(REDUCTIONS))
        case, scale = self.batch(shape, "float32", rng, settings), rng.choice([0.01, 1, 1, 1, 12])
        severity = "extreme" if scale > 1 else "ordinary"
        return case.but(logits=case.logits * np.float32(scale), severity=severity)

    def expected(self, case: Case, precision: Precision, convention: Convention = ()) -> Expected:
        settings = {**self.defaults, **case.settings}
        return reference.expected(case.logits, case.target, case.upstream, precision, **settings)

    def validate(self, case: Case) -> None:
        arguments.sigmoid_settings(*(self.setting(case, name) for name in self.defaults))
        arguments.check_same_shape(case.logits.shape, case.target.shape)
        for value in case.target[~((case.target >= 0) & (case.target <= 1))][:1]:
            raise arguments.target_range_error(value)


LOSS = SigmoidFocal()
