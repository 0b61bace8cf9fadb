"""What a signature alone says about how code is called."""

import inspect
from collections.abc import Iterator, Mapping
from inspect import Parameter
from typing import Any

import numpy as np

from harness.errors import UsageError
from harness.subjects.callee import CLASS_COUNT, entry_of
from harness.subjects.calling import Calling, Weights
from harness.subjects.subject import Subject

_MEAN = {"reduction": "mean", "size_average": True, "reduce": True}


def parameters_for(subject: Subject, setting: str) -> list[str]:
    by_spelling = {name.lower(): name for name in subject.callee.parameters}
    spellings = subject.loss.spellings.get(setting, (setting,))
    return [by_spelling[spelling] for spelling in spellings if spelling in by_spelling]


def weight_parameters(subject: Subject) -> list[str]:
    setting, given = subject.loss.weights_setting, subject.source.overrides.arguments
    names = parameters_for(subject, setting) if setting else []
    return [name for name in names if name not in given]


def is_offered(subject: Subject, setting: str) -> bool:
    """Whether the signature or the user settles this setting."""
    return bool(parameters_for(subject, setting)) or setting in subject.source.overrides.arguments


def first_guess(subject: Subject) -> Calling:
    loss, callee, given = subject.loss, subject.callee, dict(subject.source.overrides.arguments)
    names, constants = {}, {}
    for setting in loss.defaults:
        if setting == "reduction":
            continue
        offered = parameters_for(subject, setting)
        fixed = [name for name in [*offered, setting] if given.get(name) is not None]
        if fixed:
            constants[setting] = given[fixed[0]]
        elif offered and setting != loss.weights_setting and offered[0] not in given:
            names[setting] = offered[0]
        elif not offered:
            constants |= held_by_instance(subject, setting)

    count_name = next((name for name in callee.parameters if CLASS_COUNT.fullmatch(name)), None)
    weights = constants.get(loss.weights_setting or "")
    classes = len(weights) if np.ndim(weights) else given.get(count_name or "")  # type: ignore[arg-type]
    if "device" in callee.parameters:
        given.setdefault("device", subject.framework.device)
    # Until the reductions are known, the code's own default serves.
    required = {name for name, p in callee.parameters.items() if p.default is Parameter.empty}
    reducing = {name: value for name, value in _MEAN.items() if name in required}
    calling = Calling(
        names=names,
        reductions={"mean": reducing} if "reduction" in loss.defaults else {},
        constants=constants,
        classes=classes,
        class_count_name=count_name,
        extra=given,
    )
    if callee.call_parameters is None:
        _learn_factory(subject, calling)
        return first_guess(subject)
    _check_arguments(subject, calling)
    return calling


def ways_to_be_unweighted(subject: Subject, calling: Calling) -> Iterator[Weights]:
    names = weight_parameters(subject)
    if not names or subject.loss.weights_setting in calling.constants:
        yield Weights()
        return
    first, off = names[0], dict.fromkeys(names)
    yield Weights(unweighted=off)
    for form in ("list", "tensor", "matrix"):
        yield Weights(first, form, unweighted=off, needs_ones=True)
    yield Weights(unweighted=off | {first: 1.0})
    yield Weights(single=first)


def reduction_keywords(subject: Subject) -> list[tuple[str | None, Mapping[str, Any]]]:
    """Keywords to try, each with the reduction that it promises, or None if it must be seen."""
    callee = subject.callee
    free = callee.parameters.keys() - subject.source.overrides.arguments.keys()
    by_name = [(name, {"reduction": name}) for name in ("mean", "sum", "none")]
    if "reduction" in free and not isinstance(callee.parameters["reduction"].default, bool):
        return [*by_name, (None, {})]
    switches = [name for name in ("size_average", "reduce", "reduction") if name in free]
    tries: list[Mapping[str, Any]] = [dict.fromkeys(switches, True)]
    tries += [{**tries[0], name: False} for name in switches]
    if callee.catch_all and "reduction" not in callee.parameters:
        tries += [keywords for _, keywords in by_name]
    return [(None, keywords) for keywords in tries]


def held_by_instance(subject: Subject, setting: str) -> dict[str, Any]:
    """A module that is already built shows its settings as attributes."""
    held = subject.callee.call
    if subject.callee.is_built or inspect.isfunction(held):
        return {}
    for spelling in subject.loss.spellings.get(setting, (setting,)):
        value: Any = getattr(getattr(held, "__self__", held), spelling, None)
        if hasattr(value, "tolist"):
            value = np.squeeze(value.tolist()).tolist()
        if isinstance(value, int | float | list | tuple):
            return {setting: value}
    return {}


def _learn_factory(subject: Subject, calling: Calling) -> None:
    """Builds once, to see the signature of what comes out."""
    callee, defaults = subject.callee, subject.loss.defaults
    keywords = {name: defaults[setting] for setting, name in calling.names.items()}
    required = [name for name, p in callee.parameters.items() if p.default is Parameter.empty]
    usual: dict[Any, Any] = {calling.class_count_name: calling.classes or 5} | _MEAN
    keywords |= {name: usual.get(name) for name in required if name not in keywords}
    built = callee.call(**callee.split(keywords | dict(calling.extra))[0])
    if not callable(built):
        raise UsageError(
            f"{callee.name} neither takes logits and a target nor returns something that does"
        )
    callee.learn_call(entry_of(built))


def _check_arguments(subject: Subject, calling: Calling) -> None:
    callee = subject.callee
    known = {
        *calling.names.values(),
        *calling.extra,
        *weight_parameters(subject),
        calling.class_count_name,
        *_MEAN,
    }
    for name, parameter in callee.parameters.items():
        if parameter.default is Parameter.empty and name not in known:
            raise UsageError(
                f"{callee.name} needs {name!r}, which is no setting of the {subject.loss.name} "
                f"loss: give it with --arg {name}=VALUE, or write an adapter and check that:\n\n"
                f"    def adapter(logits, target):\n"
                f"        return {callee.name}(..., {name}=...)\n"
            )
    for name in calling.extra:
        if name not in callee.parameters and not callee.catch_all:
            takes = ", ".join(callee.parameters) or "no keywords"
            raise UsageError(f"--arg {name}: {callee.name} takes {takes}")
