"""The softmax focal loss, as the harness knows it."""

import math
from typing import Any, ClassVar

import numpy as np

from harness.cases import Case
from harness.losses.base import Convention, Expected, Faults, SuiteCell
from harness.losses.focal import faults, reference
from harness.losses.labelled import IGNORE_SPELLINGS, WEIGHT_SPELLINGS, LabelledLoss
from harness.precision import Precision
from implementations import arguments

_TRAINING = SuiteCell(
    (16, 19, 512, 512),
    "float16",
    ignored=0.1,
    settings={"alpha": [0.5 + index / 16 for index in range(19)], "ignore_index": 255},
    upstream=65536.0,
)


class Focal(LabelledLoss):
    name = "focal"
    defaults: ClassVar = {"gamma": 2.0, "alpha": None, "reduction": "mean", "ignore_index": -100}
    weights_setting = "alpha"
    spellings: ClassVar = {
        "gamma": ("gamma", "gama", "focal_gamma", "focusing_parameter", "focusing_param"),
        "alpha": ("alpha", "alphas", "focal_alpha", *WEIGHT_SPELLINGS),
        "ignore_index": IGNORE_SPELLINGS,
    }
    usual_constants: ClassVar = {
        "gamma": (2.0, 0.5, 1.0, 1.5, 2.5, 3.0, 4.0, 5.0),
        "alpha": (None, 0.25, 0.75),
    }
    marks = ("gamma",)
    name_pattern = "focal"
    suites: ClassVar = {
        **LabelledLoss.suites,
        ("training", "cpu"): [_TRAINING._replace(shape=(4, 19, 256, 256))],
        ("training", "cuda"): [_TRAINING],
    }
    conventions: ClassVar = {
        "mean-by-weight": "the mean divides by the kept weights, as PyTorch's cross-entropy does",
        "mean-over-classes": "the mean is over N x C, as in kornia and MONAI",
        "uniform-alpha": "a single alpha scales all classes alike, as in Keras",
        "flipped-alpha": "a single alpha gives class 0 the weight 1 - alpha, like kornia and MONAI",
    }
    faults = faults.FAULTS

    def variations(self) -> list[dict[str, Any]]:
        return [
            *({"gamma": gamma} for gamma in (0.0, 0.5, 1.0, 1.5, 5.0)),
            {"alpha": 0.25},
            {"alpha": 0.75, "reduction": "sum"},
        ]

    def bad_settings(self) -> list[tuple[dict[str, Any], tuple[str, ...]]]:
        return [
            ({"gamma": -1.0}, ("gamma", "-1")),
            ({"gamma": math.inf}, ("gamma", "inf")),
            ({"alpha": 1.0}, ("alpha", "None")),
        ]

    def expected(self, case: Case, precision: Precision, convention: Convention = ()) -> Expected:
        settings = {**self.defaults, **case.settings}
        return reference.expected(
            case.logits, case.target, case.upstream, precision, convention, **settings
        )

    def validate(self, case: Case) -> None:
        names = ("gamma", "reduction", "ignore_index")
        arguments.checked_settings(*(self.setting(case, name) for name in names))
        super().validate(case)

    def possible_conventions(self) -> list[Convention]:
        return [
            *super().possible_conventions(),
            ("mean-over-classes", "uniform-alpha"),
            ("mean-over-classes", "flipped-alpha"),
            # Not with a uniform alpha, which would cancel and pass code that ignores it.
            ("mean-by-weight", "flipped-alpha"),
        ]

    def imitate(
        self, case: Case, dtype: str, convention: Convention, faults: Faults
    ) -> tuple[np.ndarray, np.ndarray]:
        from harness.losses.focal.imitation import imitate  # it loads PyTorch

        return imitate(case, {**self.defaults, **case.settings}, dtype, convention, faults)


LOSS = Focal()
