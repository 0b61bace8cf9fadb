"""A run's result: one JSON document, with frames and a report on top."""

import json
import math
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness import files
from harness.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd

SCHEMA = 1
_NEEDED_KEYS = {
    "checks": ("implementation", "loss", "device", "dtype", "case", "status"),
    "timings": (
        *("implementation", "loss", "device", "dtype", "shape", "settings", "pass", "median_s"),
        *("ratio", "ratio_ci", "peak_bytes", "floor_fraction"),
    ),
    "changes": ("implementation", "shape", "pass", "ratio", "ratio_ci", "verdict"),
}


class Result:
    """`document` is the result file's content; docs/results.md describes it."""

    def __init__(self, document: dict[str, Any]) -> None:
        lists = ("implementations", "checks", "findings", "timings", "changes")
        self.document: dict[str, Any] = {
            **document,
            **{key: document.get(key, []) for key in lists},
        }

    @classmethod
    def start(cls, command: str, environment: dict[str, Any]) -> "Result":
        started = datetime.now(UTC).isoformat(timespec="seconds")
        head = {"schema": SCHEMA, "command": command, "started": started, "interrupted": False}
        return cls({**head, "environment": environment})

    @classmethod
    def load(cls, path: str | Path) -> "Result":
        try:
            document = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is damaged or is not a result file: {error}") from error
        schema = document.get("schema") if isinstance(document, dict) else None
        if isinstance(schema, int) and schema > SCHEMA:
            raise UsageError(
                f"{path} has the newer schema {schema}, and this lossbench reads up to {SCHEMA}"
            )
        if schema != SCHEMA or not isinstance(document.get("environment"), dict):
            raise UsageError(f"{path} is damaged or is not a result file: no schema or environment")
        for table, keys in _NEEDED_KEYS.items():
            rows = document.get(table, [])
            if not isinstance(rows, list) or not all(
                isinstance(row, dict) and row.keys() >= set(keys) for row in rows
            ):
                raise UsageError(f"{path} is damaged: each of its {table} needs {', '.join(keys)}")
        return cls(document)

    @property
    def checks(self) -> "pd.DataFrame":
        return self._frame("checks")

    @property
    def timings(self) -> "pd.DataFrame":
        return self._frame("timings")

    @property
    def changes(self) -> "pd.DataFrame":
        return self._frame("changes")

    @property
    def verdict(self) -> str:
        return self._summary().verdict

    @property
    def exit_status(self) -> int:
        """0 if all is well, 1 for a fault, and 2 if something could not be checked."""
        return self._summary().exit_status

    def to_html(self) -> str:
        from harness.report.html import page

        return page(self.document)

    def save(self, path: str | Path) -> None:
        """Writes the report to an .html path, and the result file to any other."""
        if Path(path).suffix.lower() in (".html", ".htm"):
            self.save_html(Path(path))
        else:
            self.save_json(Path(path))

    def save_json(self, path: Path) -> None:
        check_replaceable(path)
        files.write_text(path, json.dumps(_finite(self.document), indent=1, allow_nan=False) + "\n")

    def save_html(self, path: Path) -> None:
        check_report_path(path)
        files.write_text(path, self.to_html())

    def __repr__(self) -> str:
        return f"<lossbench result: {self.verdict}>"

    def _repr_html_(self) -> str:
        from harness.templates import render

        return render("notebook.html.jinja", page=self.to_html())

    def _summary(self) -> Any:
        from harness.report.gate import Gate
        from harness.report.summary import Summary

        return (Gate if self.document.get("command") == "regress" else Summary)(self.document)

    def _frame(self, table: str) -> "pd.DataFrame":
        import pandas as pd

        rows = self.document[table]
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=_NEEDED_KEYS[table])


def check_replaceable(path: Path) -> None:
    """Only a result file that this version understands may be written over."""
    files.check_writable(path)
    if path.is_file() and path.stat().st_size:
        try:
            Result.load(path)
        except UsageError as error:
            raise UsageError(f"{error}. It is left as it is: choose another path") from error


def check_report_path(path: Path) -> None:
    files.check_writable(path)
    if path.suffix.lower() == ".json":
        raise UsageError(f"{path} is named like a result file: give the report an .html path")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
