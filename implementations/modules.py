"""The settings of each loss as a module or layer, for any framework.

A framework's base class stores the class weights, and an implementation supplies `function`.
"""

from collections.abc import Callable
from typing import Any

from implementations import arguments
from implementations.arguments import Alpha


class Holder:
    """Keeps settings as attributes, which it checks when it is built."""

    function: Callable[..., Any]
    setting_names: tuple[str, ...]

    def hold(self, **settings: Any) -> None:
        self.setting_names = tuple(settings)
        for name, value in settings.items():
            if name in ("alpha", "weight") and value is not None:
                self.hold_weights(name, value)
            else:
                setattr(self, name, value)

    def hold_weights(self, name: str, given: Alpha) -> None:
        raise NotImplementedError

    def values_of(self, name: str) -> Any:
        held = getattr(self, name)
        return held.tolist() if hasattr(held, "tolist") else held

    def resolve_weights(self, name: str, given: Alpha) -> Any:
        return arguments.checked_alpha(given, name)

    def describe(self, name: str) -> str:
        if name in ("alpha", "weight"):
            return arguments.describe_weights(self.values_of(name))
        return repr(getattr(self, name))

    def forward(self, logits: Any, target: Any) -> Any:
        settings = {name: getattr(self, name) for name in self.setting_names}
        return self.function(logits, target, **settings)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={self.describe(name)}" for name in self.setting_names)


class FocalSettings(Holder):
    def __init__(
        self,
        gamma: float = 2.0,
        alpha: Alpha = None,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> None:
        super().__init__()
        gamma, reduction, ignore_index, *_ = arguments.checked_settings(
            gamma, reduction, ignore_index
        )
        self.hold(gamma=gamma, alpha=alpha, reduction=reduction, ignore_index=ignore_index)


class CrossEntropySettings(Holder):
    def __init__(
        self,
        weight: Alpha = None,
        *,
        reduction: str = "mean",
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        checked = arguments.cross_entropy_settings(reduction, ignore_index, label_smoothing)
        self.hold(
            weight=weight,
            reduction=reduction,
            ignore_index=checked.ignore_index,
            label_smoothing=checked.smoothing,
        )


class SigmoidFocalSettings(Holder):
    def __init__(self, gamma: float = 2.0, alpha: Alpha = None, reduction: str = "mean") -> None:
        super().__init__()
        gamma = arguments.sigmoid_settings(gamma, None, reduction).gamma
        self.hold(gamma=gamma, alpha=alpha, reduction=reduction)

    def resolve_weights(self, name: str, given: Alpha) -> Any:
        number = given.tolist() if hasattr(given, "tolist") else given
        return arguments.sigmoid_settings(0.0, number, "mean").positive_weight

    def describe(self, name: str) -> str:
        return repr(self.values_of(name))
