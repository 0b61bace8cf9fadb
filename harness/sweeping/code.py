"""The files that a run's results depend on."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.subjects.loading import is_users
from harness.subjects.source import split_location

_PACKAGES = Path(__file__).parents[2]


def own_files() -> list[Path]:
    return sorted(
        p for name in ("harness", "implementations") for p in (_PACKAGES / name).rglob("*.py")
    )


def users_files(locations: Iterable[Any]) -> list[Path]:
    """The files that these name, and the user's modules that they import. None is run."""
    pending = [
        path for location in locations if isinstance(location, str) for path in _named(location)
    ]
    found: set[Path] = set()
    while pending:
        path = pending.pop().resolve()
        is_own = path.is_relative_to(_PACKAGES / "implementations") or path.is_relative_to(
            _PACKAGES / "lossbench"
        )
        if path not in found and path.is_file() and is_users(str(path)) and not is_own:
            found.add(path)
            pending += [path.with_name("__init__.py"), *_imported(path)]
            if path.name == "__init__.py":
                pending.append(path.parent.with_name("__init__.py"))
    return sorted(found)


def _named(location: str) -> Iterable[Path]:
    where = split_location(location)[0]
    return (
        [Path(where)] if where.endswith(".py") else _candidates(where, map(Path, ["", *sys.path]))
    )


def _imported(path: Path) -> Iterator[Path]:
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    with suppress(SyntaxError, ValueError):  # its check reports that
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, module = getattr(node, "level", 0), getattr(node, "module", None)
                folders = path.parents[level - 1 : level] if level else (path.parent, root, Path())
                for alias in node.names:
                    yield from _candidates(".".join(filter(None, (module, alias.name))), folders)


def _candidates(name: str, folders: Iterable[Path]) -> Iterator[Path]:
    parts = name.split(".")
    for folder in folders:
        for count in range(1, len(parts) + 1):
            yield folder.joinpath(*parts[: count - 1], f"{parts[count - 1]}.py")
            yield folder.joinpath(*parts[:count], "__init__.py")
