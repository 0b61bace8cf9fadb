"""Imports a user's file or module, and finds the loss in it."""

import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from harness.errors import UsageError
from harness.subjects.source import split_location

_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
    "<frozen",
    "<string>",
)
_FLUID_HINT = (
    "paddle.fluid has been removed from Paddle; for a model that ends in a softmax, "
    "use lossbench.paddle.focal_loss_from_probs"
)
_MOST_MESSAGE_CHARACTERS = 300
# Results are shared, so they must not show where a user's files lie.
_FOLDERS = re.compile(r"(?<![\w.</])/(?:[^\s/'\"()<>]+/)+")

_user_modules: dict[str, Path] = {}


def is_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARY_FOLDERS) and "site-packages" not in filename


def describe_error(error: BaseException) -> str:
    """One line: what was raised, and the last line of the user's own code on the way there."""
    if isinstance(error, SystemExit):
        text = f"it called exit({error.code!r})"
    else:
        lines = _FOLDERS.sub("", str(error)).strip().splitlines() or [""]
        text = f"{type(error).__name__}: {lines[0][:_MOST_MESSAGE_CHARACTERS]}".removesuffix(": ")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    if frames and not isinstance(error, SyntaxError):
        text += f" ({Path(frames[-1].filename).name}:{frames[-1].lineno}: {frames[-1].line})"
    is_missing = isinstance(error, ImportError | AttributeError)
    return f"{text}. {_FLUID_HINT}" if is_missing and re.search(r"\bfluid\b", str(error)) else text


def find(location: str, is_candidate: Callable[[Any], bool]) -> tuple[Any, str | None, str]:
    """The named object, the name of its method if one was named, and the name that was used."""
    where, name = split_location(location)
    # Scripts parse their command line on import.
    with mock.patch.object(sys, "argv", [where]):
        module = _import_file(where) if where.endswith(".py") else _import_module(where)
    if name is None:
        name = _only_candidate(where, module, is_candidate)
    found: Any = module
    for part in name.split("."):
        owner = found
        if not hasattr(owner, part):
            choices = ", ".join(_candidates(module, is_candidate)) or "no loss"
            raise UsageError(f"{where} has no {name!r}; it has {choices}")
        found = getattr(owner, part)
    if inspect.isclass(owner) and inspect.isfunction(inspect.getattr_static(owner, part)):
        return owner, part, name
    if not callable(found) and not inspect.isclass(found):
        raise UsageError(f"{location} is a {type(found).__name__}, which cannot be called")
    return found, None, name


def _import_module(name: str) -> ModuleType:
    if "" not in sys.path:
        sys.path.append("")  # as under `python -m`, also from the console script
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"there is no module {name!r}") from error
        raise


def _import_file(where: str) -> ModuleType:
    if not Path(where).is_file():
        raise UsageError(f"there is no file {where}")
    return _import_path(Path(where).resolve())


@cache
def _import_path(path: Path) -> ModuleType:
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    # Two users' files may each have a sibling called `utils`.
    for name in [name for name, folder in _user_modules.items() if folder != root]:
        sys.modules.pop(name, None)
        del _user_modules[name]
    sys.path[:0] = [str(root), str(path.parent)]
    sys.path.append("")
    importlib.invalidate_caches()
    before = set(sys.modules)
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):
            if root == path.parent:
                return _import_loose_file(path)
            parts = path.relative_to(root).with_suffix("").parts
            return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    finally:
        for name in set(sys.modules) - before:
            file = vars(sys.modules[name]).get("__file__") or ""
            if is_users(file) and Path(file).is_relative_to(root):
                _user_modules[name] = root


def _import_loose_file(path: Path) -> ModuleType:
    """Imports it inside made-up packages for its two nearest folders, for relative imports."""
    name = ""
    for folder in (path.parent.parent, path.parent):
        name = f"{name}.folder" if name else f"_checked_{abs(hash(path.parent))}"
        sys.modules.setdefault(name, ModuleType(name)).__path__ = [str(folder)]
    name += "." + path.stem.replace(".", "_")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _candidates(module: ModuleType, is_candidate: Callable[[Any], bool]) -> list[str]:
    names = []
    for name, value in vars(module).items():
        if name.startswith("_") or getattr(value, "__module__", None) != module.__name__:
            continue
        if is_candidate(value):
            names.append(name)
        elif inspect.isclass(value):
            names += [
                f"{name}.{method}"
                for method in vars(value)
                if not method.startswith("_") and is_candidate(getattr(value, method))
            ]
    return [name for name in names if re.search("loss|focal|entropy", name, re.I)] or names


def _only_candidate(where: str, module: ModuleType, is_candidate: Callable[[Any], bool]) -> str:
    names = _candidates(module, is_candidate)
    if len(names) == 1:
        return names[0]
    if not names:
        raise UsageError(f"{where} defines nothing that takes logits and a target")
    choices = ", ".join(f"{where}:{name}" for name in names)
    raise UsageError(f"{where} has several losses; name one of {choices}")
