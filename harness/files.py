"""Writes files whole or not at all."""

import os
import tempfile
from pathlib import Path

from harness.errors import UsageError

REPORTS = Path("reports")


def write_text(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(text, encoding="utf-8")
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".") as folder:
            draft = Path(folder, path.name)
            draft.write_text(text, encoding="utf-8", errors="replace")
            draft.replace(path.resolve())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def check_writable(path: Path) -> None:
    """Refuses before the work what would fail after it."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"cannot write {path}: {folder.name} is not a writable folder")
