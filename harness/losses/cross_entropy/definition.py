"""Cross-entropy, as the harness knows it."""

from typing import Any, ClassVar

import numpy as np

from harness.cases import Case
from harness.losses.base import Convention, Expected, Faults
from harness.losses.cross_entropy import reference
from harness.losses.focal.faults import FAULTS
from harness.losses.labelled import IGNORE_SPELLINGS, WEIGHT_SPELLINGS, LabelledLoss
from harness.precision import Precision
from implementations import arguments

_SHARED_FAULTS = (
    *("softmax-twice", "wrong-axis", "counts-ignored", "no-reduction", "no-ignore-index"),
    *("log-of-softmax", "mask-product", "unshifted-exp", "unshifted-logsumexp", "empty-mean"),
    *("half-sum", "epsilon-in-log", "clip-in-log", "cap-log", "cap-shifted", "cap-logits"),
)


class CrossEntropy(LabelledLoss):
    name = "cross-entropy"
    defaults: ClassVar = {
        "weight": None,
        "reduction": "mean",
        "ignore_index": -100,
        "label_smoothing": 0.0,
    }
    weights_setting = "weight"
    spellings: ClassVar = {
        "weight": WEIGHT_SPELLINGS,
        "ignore_index": IGNORE_SPELLINGS,
        "label_smoothing": ("label_smoothing", "smoothing", "lb_smooth", "label_smooth"),
    }
    name_pattern = r"cross.?entropy|xent|(\b|_)ce(\b|_|loss)"
    conventions: ClassVar = {
        "mean-by-count": "the mean divides by the kept rows, not their weights"
    }
    faults: ClassVar = {key: FAULTS[key] for key in _SHARED_FAULTS}

    def variations(self) -> list[dict[str, Any]]:
        return [
            {"label_smoothing": 0.125},
            {"label_smoothing": 1.0},
            {"label_smoothing": 0.25, "reduction": "none"},
        ]

    def bad_settings(self) -> list[tuple[dict[str, Any], tuple[str, ...]]]:
        return [
            ({"label_smoothing": 1.5}, ("label_smoothing", "1.5")),
            ({"weight": 0.25}, ("weight", "0.25")),
        ]

    def expected(self, case: Case, precision: Precision, convention: Convention = ()) -> Expected:
        settings = {**self.defaults, **case.settings}
        return reference.expected(
            case.logits, case.target, case.upstream, precision, convention, **settings
        )

    def validate(self, case: Case) -> None:
        names = ("reduction", "ignore_index", "label_smoothing")
        arguments.cross_entropy_settings(*(self.setting(case, name) for name in names))
        super().validate(case)

    def imitate(
        self, case: Case, dtype: str, convention: Convention, faults: Faults
    ) -> tuple[np.ndarray, np.ndarray]:
        from harness.losses.focal.imitation import imitate  # it loads PyTorch

        settings = {**self.defaults, **case.settings}
        settings |= {"gamma": 0.0, "alpha": settings["weight"]}
        return imitate(case, settings, dtype, () if convention else ("mean-by-weight",), faults)


LOSS = CrossEntropy()
