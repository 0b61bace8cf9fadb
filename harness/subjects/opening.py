"""Opens a source: loads its code and learns how to call it."""

from dataclasses import replace
from typing import Any

from harness import frameworks
from harness.errors import Unsupported
from harness.losses.base import Loss
from harness.subjects import loading
from harness.subjects.callee import Callee, inspect_callee, is_candidate, likely_frameworks
from harness.subjects.calling import Calling, native_calling
from harness.subjects.probing import NeverRan, Prober, unworkable
from harness.subjects.source import Source
from harness.subjects.subject import Subject, WrongType

# What a call in the wrong form raises. Anything else is the code's own failure.
_FORM_ERRORS = (TypeError, RuntimeError, IndexError, ValueError, AssertionError, AttributeError)


def load(source: Source, device: str) -> tuple[Any, Callee]:
    if not isinstance(source.location, str):
        return source.location, inspect_callee(source.location, None, source.name)
    with frameworks.named("torch", device).hosting():
        found, method, name = loading.find(source.location, is_candidate)
    return found, inspect_callee(found, method, name)


def open_subject(source: Source, loss: Loss, device: str) -> Subject:
    """Raises `Unsupported`, `UsageError`, or whatever the code itself raises."""
    if obstacle := source.obstacle(device):
        raise Unsupported(obstacle)
    found, callee = load(source, device)
    chosen = source.registration.get("framework") or source.overrides.framework
    failures = []
    for name in [chosen] if chosen else likely_frameworks(found):
        framework = frameworks.named(name, device)
        if obstacle := framework.obstacle():
            raise Unsupported(obstacle)
        if source.registration:
            native = Callee(source.name, found, catch_all="call")
            return Subject(source, loss, framework, native, native_calling(loss))
        subject = Subject(source, loss, framework, callee, Calling())
        try:
            with framework.hosting():
                return replace(subject, calling=Prober(subject).conclude())
        except NeverRan as failure:
            failures.append(failure)

    error = failures[0].error
    if isinstance(error, WrongType) or not isinstance(error, _FORM_ERRORS) or "fluid" in str(error):
        raise error
    settings = ", ".join(f"{name}={value!r}" for name, value in loss.defaults.items())
    raise unworkable(callee.name, failures[0], settings)
