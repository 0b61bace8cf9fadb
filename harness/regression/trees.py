"""Jobs that make a runner load one revision's own code, and never an installed copy."""

import importlib
import mmap
import os
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import losses
from harness.errors import UsageError
from harness.runner.jobs import Session
from harness.subjects import resolving
from harness.subjects.loading import is_users
from harness.subjects.source import Source, split_location

_OWN_PACKAGES = ("implementations", "lossbench")
_padding: list[object] = []


@dataclass(frozen=True)
class Tree:
    label: str
    folder: Path
    repository: Path
    """The working tree. `folder` is the same for the side that is not a commit."""
    start: Path
    """Where the command was typed, relative to the repository."""

    @property
    def has_built_ins(self) -> bool:
        return (self.folder / "implementations" / "catalogue.py").exists()


def enter(session: Session, tree: Tree, seed: int, reference: Any) -> None:
    sys.dont_write_bytecode = True
    if reference:  # before the paths change
        getattr(losses.named(reference), "judge", None)
    if tree.has_built_ins:
        for name in [name for name in sys.modules if name.partition(".")[0] in _OWN_PACKAGES]:
            del sys.modules[name]
    # An editable install has put folders of the working tree on the path.
    entries = [Path(entry).resolve() for entry in sys.path]
    sys.path[:] = [
        str(
            tree.folder / entry.relative_to(tree.repository)
            if _is_checked_in(entry, tree)
            else entry
        )
        for entry in entries
    ]
    here = tree.folder / tree.start
    here.mkdir(parents=True, exist_ok=True)
    os.chdir(here)
    sys.path[:0] = [str(here), str(tree.folder), str(tree.folder / "src")]
    importlib.invalidate_caches()
    loaded = set(sys.modules)
    session.vet = lambda source: _vet(source, tree, loaded)
    _scatter(random.Random(seed))


def registered(session: Session, loss: str) -> list[Source]:
    return resolving.registered(loss)


def _is_checked_in(path: Path, tree: Tree) -> bool:
    is_library = path.is_relative_to(sys.prefix) or "site-packages" in path.parts
    return path.is_relative_to(tree.repository) and not is_library


def _scatter(rng: random.Random) -> None:
    """Forks start with one memory layout. Shifting it makes each a fresh draw."""
    _padding.append(mmap.mmap(-1, mmap.PAGESIZE * rng.randrange(1, 4096)))
    _padding.extend(bytearray(rng.randrange(1, 2 ** rng.randrange(4, 16))) for _ in range(2000))


def _vet(source: Source, tree: Tree, loaded: set[str]) -> None:
    where = split_location(source.location)[0]
    file = where if where.endswith(".py") else getattr(sys.modules.get(where), "__file__", None)
    if not (file and Path(file).resolve().is_relative_to(tree.folder)) or "site-packages" in file:
        raise UsageError(
            f"{source.name} is not in this repository at {tree.label}, "
            "and an installed copy would only be compared with itself"
        )
    for name in set(sys.modules) - loaded if tree.folder != tree.repository else ():
        file = vars(sys.modules[name]).get("__file__") or ""
        is_own = name.partition(".")[0] in _OWN_PACKAGES and not tree.has_built_ins
        if file and is_users(file) and not is_own and _is_checked_in(Path(file), tree):
            raise UsageError(f"at {tree.label} it imports {name} from the working tree")
