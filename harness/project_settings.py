"""Settings that a project repeats, from `[tool.lossbench]` in its pyproject.toml."""

import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.subjects.source import split_location

_NUMBER = (int, float)
# The type of each key's value, or of its items if it may be a list.
_LISTS = {
    **dict.fromkeys(("implementations", "shapes", "devices", "dtypes", "layouts"), (str,)),
    **dict.fromkeys(("convention", "allow", "require"), (str,)),
    **dict.fromkeys(("batch-sizes", "classes"), (int,)),
}
_SINGLES = {
    **dict.fromkeys(("loss", "reference", "baseline", "input", "framework", "reduction"), (str,)),
    **dict.fromkeys(("gamma", "label-smoothing", "upstream", "seconds", "timeout"), _NUMBER),
    **dict.fromkeys(("ignore-index", "seed", "threads"), (int,)),
    "alpha": (*_NUMBER, list),
    "args": (dict,),
    "budget": _NUMBER,
    "threshold": (*_NUMBER, str),
}
_SIZES = ("shapes", "batch_sizes", "classes")


def read() -> dict[str, Any]:
    """From the nearest pyproject.toml, with the names of `Request`'s fields."""
    folders = (Path.cwd(), *Path.cwd().parents)
    path = next((f / "pyproject.toml" for f in folders if (f / "pyproject.toml").is_file()), None)
    if path is None:
        return {}
    try:
        table = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("lossbench", {})
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {os.path.relpath(path)}: {error}") from error
    settings = {}
    for typed, value in table.items():
        key = typed.replace("_", "-")
        settings[key.replace("-", "_").replace("args", "arguments")] = _checked(typed, key, value)
    for key in settings.keys() & {"implementations", "reference"}:
        settings[key] = _from_here(settings[key], path.parent)
    return settings


def with_project_settings(options: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """The options over the project's. A command's `own` options are filled in place."""
    settings = read()
    for key in ("threshold", "budget"):
        value = settings.pop(key, None)
        if key in own and own[key] is None and value is not None:
            own[key] = str(value) if key == "threshold" else value
    # Options that would clash with the project's replace them as a group.
    for group in ({*_SIZES, "data", "suite"}, {"loss", "reference"}):
        if group & options.keys():
            settings = {key: value for key, value in settings.items() if key not in group}
    return settings | options


def _checked(typed: str, key: str, value: Any) -> Any:
    if key not in {*_LISTS, *_SINGLES}:
        close = get_close_matches(key.lower(), [*_LISTS, *_SINGLES], n=1, cutoff=0.5)
        hint = (
            f"did you mean {close[0]!r}?"
            if close
            else f"it takes {', '.join([*_LISTS, *_SINGLES])}"
        )
        raise UsageError(
            f"[tool.lossbench] in pyproject.toml has the unknown key {typed!r}; {hint}"
        )
    items = value if key in _LISTS and isinstance(value, list) else [value]
    types = _LISTS.get(key) or _SINGLES[key]
    if not all(type(item) in types for item in items):
        kinds = " or ".join(kind.__name__ for kind in types)
        raise UsageError(
            f"[tool.lossbench] {typed} in pyproject.toml must hold {kinds}, got {value!r}"
        )
    return items if key in _LISTS else value


def _from_here(location: Any, folder: Path) -> Any:
    if isinstance(location, list):
        return [_from_here(item, folder) for item in location]
    where, name = split_location(location)
    if not where.endswith(".py"):
        return location
    return ":".join(filter(None, (os.path.relpath(folder / where), name)))
