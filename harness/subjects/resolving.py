"""Turns what a user typed into sources, and refuses what names nothing."""

from collections.abc import Sequence
from dataclasses import asdict
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.subjects.source import Overrides, Source, split_location


def registered(loss: str | None = None) -> list[Source]:
    # Imported here, because a runner for another revision must get that revision's registry.
    from implementations import registry

    try:
        entries = registry.implementations(loss)
    except ValueError as error:
        raise UsageError(f"bad registration: {error}") from error
    return [
        Source(
            entry.name,
            entry.function,
            registration={
                **asdict(entry),
                "obstacles": {device: entry.obstacle(device) for device in registry.DEVICES},
            },
        )
        for entry in entries
    ]


def resolve(
    wanted: Sequence[Any], known: Sequence[Source], overrides: Overrides, peers: bool = False
) -> list[Source]:
    """The sources for names, paths and callables; by default, all that are known but peers."""
    by_name = {source.name: source for source in known}
    sources = {} if wanted else {s.name: s for s in known if not s.is_("peer")}
    for item in wanted:
        if isinstance(item, str):
            sources[item] = by_name.get(item) or Source(item, _checked(item, by_name), overrides)
        elif callable(item):
            name = base = getattr(item, "__name__", type(item).__name__)
            while name in sources or name in by_name:
                name = f"{base} ({len(sources) + 1})" if name == base else f"{name}'"
            sources[name] = Source(name, item, overrides)
        else:
            raise UsageError(f"an implementation is a name, a path or a callable, got {item!r}")
    if peers:
        sources |= {s.name: s for s in known if s.is_("peer") or s.is_("rival")}
    return list(sources.values())


def _checked(text: str, known: dict[str, Source]) -> str:
    where, name = split_location(text)
    if where.endswith(".py"):
        return text
    if name and all(part.isidentifier() for part in where.split(".")):
        return text
    if Path(where).exists():
        raise UsageError(f"{where} is not a .py file")
    close = get_close_matches(text.lower(), known, n=1)
    raise UsageError(
        f"unknown implementation {text!r}{f'; did you mean {close[0]!r}?' if close else '.'} "
        f"Give one of {', '.join(known)}, or file.py:Name, or package.module:Name"
    )
