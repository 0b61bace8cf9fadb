"""What a `regress` result amounts to, as a verdict, tables and Markdown."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from harness.report import formatting
from harness.report.tables import Table

_VERDICT_ORDER = ("slower", "unclear", "faster", "same")
_MOST_MARKDOWN_ROWS = 150  # a pull request's comment has a size limit


class Gate:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self.document = document
        self.problems = document.get("problems", [])
        self.counts = Counter(change["verdict"] for change in document["changes"])

    @property
    def exit_status(self) -> int:
        if self.problems or self.counts["slower"]:
            return 1
        return 0 if self.counts["same"] or self.counts["faster"] else 2

    @property
    def verdict(self) -> str:
        base, head = (self.document["revisions"][side]["name"] for side in ("base", "head"))
        counts = [f"{self.counts[word]} {word}" for word in _VERDICT_ORDER if self.counts[word]]
        if self.problems:
            counts.insert(0, f"{len(self.problems)} problem{'s' * (len(self.problems) > 1)}")
        if not counts:
            return f"Nothing could be compared from {base} to {head}."
        headline = ("No regression", "Regression", "Too noisy to tell")[self.exit_status]
        threshold = f"{self.document['threshold'] * 100:g}%"
        text = f"{headline} from {base} to {head}: {', '.join(counts)} (threshold {threshold})."
        if self.counts["unclear"]:
            text += " An unclear cell needs a larger --budget or a quieter machine."
        return ("Interrupted. " if self.document.get("interrupted") else "") + text

    def tables(self) -> list[Table]:
        changes = sorted(
            self.document["changes"], key=lambda c: (_VERDICT_ORDER.index(c["verdict"]), c["ratio"])
        )
        rows = [
            [
                change["implementation"],
                formatting.cell_label(change),
                change["pass"].replace("forward+backward", "fwd+bwd"),
                change["verdict"],
                f"{1 / change['ratio'] - 1:+.1%}",
                "[{:+.1%}, {:+.1%}]".format(
                    *(min(1 / end, 100) - 1 for end in change["ratio_ci"][::-1])
                ),
                formatting.seconds(change.get("head_median_s")),
            ]
            for change in changes
        ]
        header = ["implementation", "cell", "pass", "verdict", "time", "interval", "now"]
        tables = [
            self._remarks("Problems", self.problems),
            Table("Change in time (95% for all intervals together)", header, rows, 4),
            self._remarks("Notes", self.document.get("notes", [])),
        ]
        return [table for table in tables if table.rows]

    def markdown(self) -> str:
        lines = ["### lossbench", "", _escaped(self.verdict)]
        for table in self.tables():
            rows = [table.header, *table.rows[:_MOST_MARKDOWN_ROWS]]
            cells = [" | ".join(map(_escaped, row)) for row in rows]
            cells.insert(1, " | ".join(["---"] * len(table.header)))
            lines += ["", f"**{table.title}**", "", *(f"| {row} |" for row in cells)]
            if len(table.rows) > _MOST_MARKDOWN_ROWS:
                lines += ["", f"and {len(table.rows) - _MOST_MARKDOWN_ROWS} more"]
        return "\n".join(lines) + "\n"

    @staticmethod
    def _remarks(title: str, remarks: list[Mapping[str, str]]) -> Table:
        rows = [[remark["implementation"], remark["text"]] for remark in remarks]
        return Table(title, ["implementation", "what"], rows, 2)


def _escaped(text: str) -> str:
    """Text that Markdown reads as no markup, link, table border or mention."""
    text = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    for character, safe in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@&#8203;")):
        text = text.replace(character, safe)
    return text.replace("://", ":&#8203;//")
