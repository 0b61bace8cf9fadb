"""Inputs and hard cases for any loss of softmax logits against class indices."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from harness.cases import LAYOUTS, Case
from harness.losses import golden
from harness.losses.base import Loss, SuiteCell
from harness.losses.shrinking import shorter_ranges
from harness.precision import rounded
from implementations import arguments

REDUCTIONS = ("mean", "sum", "none")
WEIGHT_SPELLINGS = ("class_weight", "class_weights", "weight", "weights")
IGNORE_SPELLINGS = (
    "ignore_index",
    "ignore_lb",
    "ignore_label",
    "ignore_idx",
    "lb_ignore",
    "ignore",
)
_CPU_SUITE = [
    *((256, 10), (256, 1000), (4096, 1000), (1048576, 2)),
    *((65536, 21), (512, 32000), (256, 50257), (4, 19, 256, 256)),
]
_GPU_SUITE = [
    *map(SuiteCell, [(256, 10), (4096, 1000), (4194304, 2), (2097152, 21), (16, 19, 512, 512)]),
    *(
        SuiteCell(shape, "bfloat16")
        for shape in [(65536, 1000), (8192, 32000), (8192, 50257), (8192, 128256)]
    ),
]


def some_weights(classes: int, rng: np.random.Generator) -> list[float]:
    """Unequal weights that every dtype holds exactly."""
    return ((rng.permutation(classes) * 5 % 23 + 2) / 8).tolist()


def some_upstream(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return rng.choice([-2, -0.75, 0.5, 1, 1.5, 3], shape)


def _avoiding_255(labels: np.ndarray) -> np.ndarray:
    """Segmentation code often skips that label without offering a setting for it."""
    return np.where(labels == 255, 254, labels)


def random_batch(shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> Case:
    logits = rng.standard_normal(shape, np.float64 if dtype == "float64" else np.float32)
    labels = _avoiding_255(rng.integers(shape[1], size=(shape[0], 1, *shape[2:])))
    # As in training, the model already favours the right class in some positions.
    boost = rng.choice([0, 1, 3], labels.shape)
    np.put_along_axis(logits, labels, np.take_along_axis(logits, labels, 1) + boost, 1)
    return Case("random", rounded(logits, dtype), labels[:, 0], dtype)


class LabelledLoss(Loss):
    takes_labels = True
    weights_setting: str
    suites: ClassVar = {
        ("speed", "cpu"): [SuiteCell(shape) for shape in _CPU_SUITE],
        ("speed", "cuda"): _GPU_SUITE,
    }

    @abstractmethod
    def variations(self) -> list[dict[str, Any]]:
        """Ordinary values of the settings that are this loss's own."""

    @abstractmethod
    def bad_settings(self) -> list[tuple[dict[str, Any], tuple[str, ...]]]:
        """Values of those that must be refused, with the words that the error needs."""

    def batch(
        self,
        shape: tuple[int, ...],
        dtype: str,
        rng: np.random.Generator,
        settings: Mapping[str, Any],
        ignored: float = 0.0,
    ) -> Case:
        case = random_batch(shape, dtype, rng)
        if ignored:
            settings = {"ignore_index": self.defaults["ignore_index"], **settings}
            marked = rng.permutation(case.target.size)[: max(1, int(case.target.size * ignored))]
            np.put(case.target, marked, settings["ignore_index"])
        return case.but(settings=settings)

    def cases(self, dtype: str, rng: np.random.Generator, classes: int | None) -> Iterator[Case]:
        yield from golden.cases(self.name, dtype)
        yield from self._random_cases(dtype, rng, classes)
        yield from self._extreme_cases(dtype, rng, classes or 3)
        if dtype == "float32":
            yield from self._forms(rng, classes or 7)
            yield from self._refusals(rng)

    def explore(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Case:
        settings = dict(rng.choice(np.array([{}, *self.variations()])))
        if rng.random() < 0.4:
            settings[self.weights_setting] = some_weights(shape[1], rng)
        if rng.random() < 0.6:
            settings["reduction"] = str(rng.choice(REDUCTIONS))
        ignored = float(rng.choice([0, 0, 0.1, 0.9])) if shape[0] > 1 else 0
        case = self.batch(shape, "float32", rng, settings, ignored)
        pattern = rng.choice(["random", "random", "first", "last", "sorted"])
        labels = {
            "first": np.minimum(case.target, 0),
            "last": np.where(case.target < 0, case.target, shape[1] - 1),
            "sorted": np.sort(case.target, axis=0),
        }.get(pattern, case.target)
        scale = float(rng.choice([0.01, 1, 1, 1, 2, 12]))
        return case.but(
            logits=case.logits * np.float32(scale),
            target=_avoiding_255(labels),
            severity="extreme" if scale > 2 else "ordinary",
        )

    def validate(self, case: Case) -> None:
        if case.target.dtype.kind not in "iu":
            raise arguments.target_dtype_error(case.target.dtype)
        arguments.position_shape(case.logits.shape, case.target.shape)
        classes, ignore_index = case.logits.shape[1], self.setting(case, "ignore_index")
        labels = case.target.astype(np.int64)
        outside = labels[((labels < 0) | (labels >= classes)) & (labels != ignore_index)]
        if outside.size:
            raise arguments.label_error(int(outside[0]), classes, ignore_index)
        if (weights := self.setting(case, self.weights_setting)) is not None:
            arguments.weights_per_class(weights, classes, self.weights_setting)

    def simplifications(self, case: Case) -> Iterator[Case]:
        ignore_index, weights = self.setting(case, "ignore_index"), self.weights_setting
        classes = case.logits.shape[1]
        for kept in shorter_ranges(classes, least=2):
            if 0 <= ignore_index < classes and not kept.start == 0 <= ignore_index < kept.stop:
                continue
            labels = np.clip(case.target.astype(np.int64), kept.start, kept.stop - 1) - kept.start
            labels = np.where(case.target == ignore_index, case.target, labels)
            fewer = case.but(logits=case.logits[:, kept].copy(), target=labels)
            if np.ndim(self.setting(case, weights)):
                fewer = fewer.with_settings(**{weights: case.settings[weights][kept]})
            yield fewer

    def _random_cases(
        self, dtype: str, rng: np.random.Generator, fixed_classes: int | None
    ) -> Iterator[Case]:
        def draw(name: str, shape: tuple[int, ...], weighted: bool = False, **more: Any) -> Case:
            shape = (shape[0], fixed_classes or shape[1], *shape[2:])
            ignored = more.pop("ignored", 0.0)
            if weighted:
                more[self.weights_setting] = some_weights(shape[1], rng)
            case = self.batch(shape, dtype, rng, more, ignored).but(name=name)
            is_unreduced = more.get("reduction") == "none"
            upstream = some_upstream(case.target.shape, rng) if is_unreduced else 1.0
            return case.but(upstream=upstream, is_unusual=len(shape) > 2)

        yield draw("random", (13, 7))
        yield draw("square-weights", (fixed_classes or 7, 7), weighted=True)
        yield draw("random-weights", (13, 7), weighted=True)
        yield draw("random-ignored", (13, 7), ignored=0.3)
        yield draw("one-row", (1, 7))
        yield draw("two-classes", (301, 2))
        yield draw("many-classes", (19, 301))
        yield draw("segmentation", (2, 7, 5, 9))
        for reduction in REDUCTIONS:
            yield draw(f"random-{reduction}", (37, 7), reduction=reduction)
            yield draw(f"weights-{reduction}", (37, 7), True, reduction=reduction)
            yield draw(f"ignored-{reduction}", (37, 7), reduction=reduction, ignored=0.3)
            yield draw(f"everything-{reduction}", (19, 301), True, reduction=reduction, ignored=0.3)
            yield draw(f"segmentation-{reduction}", (2, 7, 5, 9), True, reduction=reduction)
        yield draw("segmentation-ignored", (2, 7, 5, 9), ignore_index=255, ignored=0.3)
        yield draw("sequence", (3, 7, 11))
        yield draw("volume", (2, 7, 3, 4, 5))
        for settings in self.variations():
            name = "-".join(f"{key}-{value}" for key, value in settings.items())
            yield draw(name.replace("_", "-"), (13, 7), **settings)
            if self.weights_setting not in settings:
                name = f"everything-{name}".replace("_", "-")
                yield draw(name, (19, 301), True, ignored=0.3, **settings)
        for layout in LAYOUTS[1:]:
            shape = (2, 7, 5, 9) if layout == "classes-last" else (19, 301)
            yield draw(f"{layout}-view", shape).but(layout=layout)
        yield draw("upstream", (13, 7)).but(upstream=-0.375)
        for name, weighted in (("second-call", False), ("second-call-weights", True)):
            case = draw(name, (13, 7), weighted)
            yield case.but(earlier=draw(name, (13, 7)).but(settings=case.settings, upstream=2.0))

    def _extreme_cases(self, dtype: str, rng: np.random.Generator, classes: int) -> Iterator[Case]:
        def with_targets(name: str, logits: list[float], **settings: Any) -> Case:
            """One row for each of these target logits, with all other logits at 0."""
            labels = np.arange(len(logits)) % classes
            rows = np.zeros((len(logits), classes))
            rows[np.arange(len(logits)), labels] = logits
            return Case(name, rounded(rows, dtype), labels, dtype, settings, severity="extreme")

        yield with_targets("unlikely-targets", [1, -4, -8, -12, -16, -20, -24, -30, -40, -60])
        yield with_targets("impossible-targets", [1, -120, -800, -3000])
        yield with_targets("certain-targets", [0, 6, 12, 40, 100, 800])
        for settings in self.variations():
            name = "-".join(f"{key}-{value}" for key, value in settings.items())
            yield with_targets(f"certain-{name}".replace("_", "-"), [0, 40, 1], **settings)
        for reduction in ("sum", "mean") if dtype == "float16" else ():
            many = rng.uniform(-9, -7, 8501).tolist()
            yield with_targets(f"{reduction}-beyond-65504", many, reduction=reduction)

        plain = with_targets("plain", [1, 0.5, -1, 2])
        is_target = np.arange(classes) == plain.target[:, None]
        is_next = np.roll(is_target, 1, axis=1)
        masked = np.where(is_next & (np.arange(4) % 2 == 0)[:, None], -np.inf, plain.logits)
        yield plain.but(name="minus-infinity", logits=rounded(masked, dtype))
        poisoned = plain.logits.copy()
        poisoned[0, -1] = np.nan
        yield plain.but(name="nan-in-kept-row", logits=poisoned)
        some, none = np.where(np.arange(4) == 0, -100, plain.target), np.full(4, -100)
        ignoring = plain.with_settings(ignore_index=-100)
        yield ignoring.but(name="nan-in-ignored-row", logits=poisoned, target=some, is_strict=True)
        for reduction in REDUCTIONS:
            reducing = ignoring.with_settings(reduction=reduction)
            yield reducing.but(name=f"nothing-kept-{reduction}", target=none)
            yield reducing.but(
                name=f"empty-{reduction}", logits=plain.logits[:0], target=none[:0], is_strict=True
            )
        inexact = {self.weights_setting: (0.1 + rng.random(classes)).tolist()}
        yield plain.but(name="inexact-weights", settings=inexact, is_strict=True)

    def _forms(self, rng: np.random.Generator, classes: int) -> Iterator[Case]:
        plain = self.batch((13, classes), "float32", rng, {}).but(is_unusual=True)
        for label_dtype in ("int32", "int16", "int8", "uint8"):
            if classes <= np.iinfo(label_dtype).max:
                # Frameworks take a byte index for a mask, so others need not expect narrow ones.
                labels, is_strict = plain.target.astype(label_dtype), label_dtype != "int32"
                yield plain.but(name=f"{label_dtype}-labels", target=labels, is_strict=is_strict)
        wide = self.batch((19, 301), "float32", rng, {})
        yield wide.but(name="byte-156", target=np.full(19, 156, np.uint8), is_strict=True)
        image = self.batch((2, 7, 5, 9), "float32", rng, {"reduction": "none"})
        for name, case in (("column-target", plain), ("channel-target", image)):
            yield case.but(name=name, target=case.target[:, None], is_strict=True)

    def _refusals(self, rng: np.random.Generator) -> Iterator[Case]:
        plain = self.batch((13, 7), "float32", rng, {}).but(is_strict=True)
        weights = self.weights_setting
        for settings, words in (
            *self.bad_settings(),
            ({weights: [1.0] * 6}, (weights, "6")),
            ({weights: [1.0] * 6 + [-2.0]}, (weights, "-2")),
            ({weights: [1.0] * 6 + [np.nan]}, (weights, "nan")),
            ({"reduction": "average"}, ("reduction", "average")),
        ):
            yield plain.but(name=f"refuses-{'-'.join(words)}", settings=settings, refusal=words)
        for name, target, words in (
            ("label-7", np.full(13, 7), ("target", "7")),
            ("label-minus-1", np.full(13, -1), ("target", "-1")),
            ("label-255", np.full(13, 255), ("target", "ignore_index=255")),
            ("short-target", plain.target[:12], ("target", "12")),
            ("float-target", plain.target.astype(np.float32), ("target", "float32")),
        ):
            yield plain.but(name=f"refuses-{name}", target=target, refusal=words)
