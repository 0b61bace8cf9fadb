"""Opens a source: loads its code and learns how to call it."""

from dataclasses import replace
from importlib import import_module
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
    if source.registration:
        module, attribute = source.location.split(":")
        found = getattr(import_module(module), attribute)
        return found, Callee(source.name, found, catch_all="call")
    if not isinstance(source.location, str):
        return source.location, inspect_callee(source.location, None, source.name)
    with frameworks.named("torch", device).hosting():
        found, method, name = loading.find(source.location, is_candidate)
    return found, inspect_callee(found, method, name)


def open_subject(source: Source, loss: Loss, device: str) -> Subject:
    """Raises `Unsupported`, `UsageError`, or whatever the code itself raises."""
    if obstacle := source.obstacle(device):
        raise Unsupported(obstacle)
    try:
        found, callee = load(source, device)
    except (ImportError, RuntimeError, OSError) as error:
        if source.is_("peer"):  # such as torchvision beside a PyTorch that it was not built for
            raise Unsupported(f"it does not import: {loading.describe_error(error)}") from error
        raise
    chosen = source.registration.get("framework") or source.overrides.framework
    failures = []
    for name in [chosen] if chosen else likely_frameworks(found):
        framework = frameworks.named(name, device)
        if obstacle := framework.obstacle():
            raise Unsupported(obstacle)
        if source.registration:
            return Subject(source, loss, framework, callee, native_calling(loss))
        subject = Subject(source, loss, framework, callee, Calling())
        try:
            with framework.hosting():
                return replace(subject, calling=Prober(subject).conclude())
        except NeverRan as failure:
            failures.append(failure)

    first = failures[0].error
    if isinstance(first, WrongType) or not isinstance(first, _FORM_ERRORS) or "fluid" in str(first):
        raise first
    settings = ", ".join(f"{name}={value!r}" for name, value in loss.defaults.items())
    raise unworkable(callee.name, failures[0], settings)
