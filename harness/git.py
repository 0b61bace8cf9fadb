"""Reads a git repository without changing its working tree, index or branches."""

import os
import subprocess
from pathlib import Path

from harness.errors import UsageError


def run(*arguments: str, folder: Path | None = None, **variables: str) -> str:
    try:
        finished = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", **variables},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from error
    if finished.returncode:
        raise UsageError(f"git {arguments[0]}: {finished.stderr.strip().removeprefix('fatal: ')}")
    return finished.stdout.strip()


def root() -> Path:
    return Path(run("rev-parse", "--show-toplevel")).resolve()


def commit(revision: str) -> str:
    try:
        return run("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except UsageError:
        is_shallow = run("rev-parse", "--is-shallow-repository") == "true"
        hint = "; the clone is shallow, so fetch more history" if is_shallow else ""
        raise UsageError(f"{revision!r} is not a commit in this repository{hint}") from None


def export(revision: str, folder: Path) -> None:
    """Writes a commit's files. Unlike `git archive`, it leaves none out."""
    folder.mkdir()
    private = {"GIT_INDEX_FILE": str(folder.with_suffix(".index"))}
    run("read-tree", "--no-sparse-checkout", revision, folder=root(), **private)
    run("checkout-index", "--all", f"--prefix={folder}/", folder=root(), **private)


def subjects(folder: Path) -> dict[str, str]:
    """Every commit's subject, oldest first."""
    log = run("log", "--all", "--topo-order", "--reverse", "--format=%H %s", folder=folder)
    return {line[: line.find(" ")]: line.partition(" ")[2] for line in log.split("\n") if line}
