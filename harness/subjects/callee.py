"""A callee: a function, class, factory or method, seen as keywords in and a two-tensor call out."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from typing import Any

from harness import losses

REDUCTION_SPELLINGS = ("reduction", "size_average", "reduce")
CLASS_COUNT = re.compile(
    r"(num|n|nb|number_of)_?(class|classes|cls|labels)|class(es)?_?num|classes"
)

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass
class Callee:
    name: str
    call: Any
    """What takes the tensors, or what builds that."""
    is_built: bool = False
    method: str | None = None
    build_parameters: Mapping[str, Parameter] | None = None
    call_parameters: Mapping[str, Parameter] | None = None
    tensor_names: tuple[str, ...] = ()
    catch_all: str | None = None
    """Where unknown keywords can go: "build" or "call"."""

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {**(self.build_parameters or {}), **(self.call_parameters or {})}

    def split(self, keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords for building and those for calling. One that both name goes to both."""
        named = {"build": self.build_parameters or {}, "call": self.call_parameters or {}}
        for_build, for_call = (
            {
                name: value
                for name, value in keywords.items()
                if name in names or (name not in self.parameters and self.catch_all == stage)
            }
            for stage, names in named.items()
        )
        return for_build, for_call

    def bind(self, keywords: Mapping[str, Any], place: Callable[[Any], None]) -> Callable[..., Any]:
        for_build, for_call = self.split(keywords)
        call = self.call
        if self.is_built:
            call = call(**for_build)
        place(call)
        if self.method:
            call = getattr(call, self.method)
        return partial(call, **for_call) if for_call else call

    def learn_call(self, function: Any, skip: int = 0) -> None:
        parameters = _parameters(function)[skip:]
        tensors = [p for p in parameters if p.kind in _POSITIONAL][:2]
        self.tensor_names = tuple(parameter.name for parameter in tensors)
        self.call_parameters = _named([p for p in parameters if p not in tensors])
        if self.catch_all is None and any(p.kind is Parameter.VAR_KEYWORD for p in parameters):
            self.catch_all = "call"


def inspect_callee(found: Any, method: str | None, name: str) -> Callee:
    """A factory's call is still unknown afterwards: `learn_call` it from what it builds."""
    if inspect.ismethod(apply := getattr(found, "apply", None)) and inspect.isclass(found):
        # An autograd function takes no keywords, so its settings keep their defaults.
        return Callee(name, apply, call_parameters={})
    if not inspect.isclass(found) and _takes_two_tensors(entry_of(found)):
        callee = Callee(name, found)
        callee.learn_call(entry_of(found))
        return callee

    has_constructor = not inspect.isclass(found) or not _is_frameworks(found.__init__)
    parameters = _parameters(found) if has_constructor else []
    callee = Callee(name, found, True, method, _named(parameters))
    if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
        callee.catch_all = "build"
    if inspect.isclass(found):
        entry = method or ("forward" if hasattr(found, "forward") else "__call__")
        is_static = isinstance(inspect.getattr_static(found, entry), staticmethod)
        callee.learn_call(getattr(found, entry), skip=0 if is_static else 1)
    return callee


def entry_of(instance: Any) -> Any:
    """The function whose signature describes a call: a module's own says nothing."""
    return getattr(instance, "forward", instance)


def is_candidate(value: Any) -> bool:
    """Whether this could be a loss, for a file that is given without a name."""
    if inspect.isclass(value):
        entry = getattr(value, "forward", None) or vars(value).get("__call__")
        return entry is not None and _takes_two_tensors(entry, skip=1)
    if not inspect.isroutine(inspect.unwrap(value)):
        return False
    names = [parameter.name for parameter in _parameters(value)]
    is_factory = any(is_setting(name) for name in names[:1])
    return is_factory or _takes_two_tensors(value, skip=names[:1] == ["self"])


def likely_frameworks(found: Any) -> Sequence[str]:
    """Those that its classes or its module's globals come from, else both."""
    found = inspect.unwrap(getattr(found, "func", found))
    kind = found if inspect.isclass(found) else type(found)
    nearby = getattr(found, "__globals__", None) or vars(sys.modules.get(kind.__module__, sys))
    for values in (kind.__mro__, list(nearby.values())):
        modules = [
            v.__name__ if inspect.ismodule(v) else getattr(v, "__module__", "") for v in values
        ]
        packages = {str(module).partition(".")[0] for module in modules}
        if used := [name for name in ("torch", "paddle") if name in packages]:
            return used
    return ["torch", *(["paddle"] if "paddle" in sys.modules else [])]


def is_setting(name: str) -> bool:
    spelt = (
        name.lower() in spellings
        for loss in losses.NAMES
        for spellings in losses.named(loss).spellings.values()
    )
    return name in REDUCTION_SPELLINGS or bool(CLASS_COUNT.fullmatch(name)) or any(spelt)


def _takes_two_tensors(function: Any, skip: int = 0) -> bool:
    parameters = _parameters(function)[skip:]
    if parameters and parameters[0].kind is Parameter.VAR_POSITIONAL:
        return True
    first = [parameter for parameter in parameters[:2] if parameter.kind in _POSITIONAL]
    return len(first) == 2 and not is_setting(first[0].name)


def _is_frameworks(function: Any) -> bool:
    module = getattr(function, "__module__", None) or "builtins"
    return module in ("builtins", "torch.nn.modules.module", "paddle.nn.layer.layers")


def _parameters(function: Any) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # compiled code has no signature
        return [Parameter("tensors", Parameter.VAR_POSITIONAL)]


def _named(parameters: list[Parameter]) -> dict[str, Parameter]:
    return {p.name: p for p in parameters if p.kind not in _VARIADIC}
