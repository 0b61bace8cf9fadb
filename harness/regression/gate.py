"""`regress`: checks and times the same implementations at two revisions."""

import itertools
import math
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness import git, losses
from harness.agreement.checking import Checked, Row
from harness.errors import UsageError
from harness.regression import trees
from harness.regression.sampling import BASE, HEAD, SIDES, Experiment, Pairing
from harness.regression.trees import Tree
from harness.report.formatting import cell_label, listing, size
from harness.request import Request, check_fits
from harness.results import Result
from harness.runner.client import Runner, RunnerFailed
from harness.stage import Progress, Stage, record, silent, staged
from harness.subjects import resolving
from harness.subjects.source import Source, split_location
from harness.timing.measuring import time_limit

DEFAULT_THRESHOLD = 0.05
_SECONDS_FOR_ONE, _SECONDS_FOR_EACH_MORE = 25.0, 15.0


def regress(
    request: Request,
    revisions: str,
    threshold: float = DEFAULT_THRESHOLD,
    budget: float | None = None,
    progress: Progress = silent,
) -> Result:
    if not 0 < threshold < math.inf:
        raise UsageError(f"--threshold must be above 0, got {threshold:.0%}")
    with tempfile.TemporaryDirectory() as scratch:
        sides, commits = _export(revisions, Path(scratch).resolve())
        with staged(request) as stage:
            result = stage.new_result("regress")
            result.document |= {"revisions": commits, "threshold": threshold}
            result.document |= {"problems": [], "notes": []}
            gate = _Gate(stage, sides, result)
            pairings: list[Pairing] = []
            try:
                pairings = gate.check(progress)
                cells = max(len(pairings), 1)
                seconds = budget or _SECONDS_FOR_ONE + _SECONDS_FOR_EACH_MORE * (cells - 1)
                Experiment(stage, gate.new_runner, pairings).run(threshold, seconds, progress)
            except KeyboardInterrupt:
                result.document["interrupted"] = True
            for pairing in pairings:
                gate.report(pairing, threshold)
    return result


def _export(revisions: str, scratch: Path) -> tuple[dict[str, Tree], dict[str, Any]]:
    repository = git.root()
    from_fork = "..." in revisions
    base, dots, head = revisions.partition("..." if from_fork else "..")
    names = {BASE: base or "HEAD", HEAD: (head or "HEAD") if dots else None}
    commits = {side: name and git.commit(name) for side, name in names.items()}
    if from_fork:
        commits[BASE] = git.run("merge-base", *map(str, commits.values()))
    start = Path.cwd().resolve().relative_to(repository)
    sides = {}
    for side, commit in commits.items():
        if commit:
            git.export(commit, scratch / side)
        folder = scratch / side if commit else repository
        sides[side] = Tree(names[side] or "the working tree", folder, repository, start)
    return sides, {side: {"name": sides[side].label, "commit": commits[side]} for side in SIDES}


class _Gate:
    def __init__(self, stage: Stage, sides: Mapping[str, Tree], result: Result) -> None:
        self._stage, self._sides, self._result = stage, sides, result
        self._request, self._seeds = stage.request, itertools.count(stage.request.seed * 10**6)
        self._reference = stage.request.stated_loss if stage.request.reference else None
        if self._reference and isinstance(self._reference.location, str):
            # The working tree's reference judges both sides.
            where, member = split_location(self._reference.location)
            where = str(Path(where).resolve()) if where.endswith(".py") else where
            self._reference = replace(
                self._reference, location=":".join(filter(None, (where, member)))
            )
        self._loss = self._reference or self._find_loss()

    def _find_loss(self) -> str:
        """As the base's code shows it, so that a change cannot pass by becoming another loss."""
        request = self._request
        named = [
            self._inside(name)
            for name in request.implementations
            if ":" in name or name.endswith(".py")
        ]
        stage = replace(self._stage, request=replace(request, implementations=named))
        return stage.loss(partial(self.new_runner, BASE))

    def new_runner(self, side: str) -> Runner:
        runner = Runner(self._stage.nursery)
        runner.call(
            trees.enter,
            self._sides[side],
            next(self._seeds),
            self._reference,
            seconds=time_limit(None, None),
        )
        return runner

    def check(self, progress: Progress) -> list[Pairing]:
        """Checks both sides, and returns what can be timed."""
        sources = {side: self._sources(side) for side in SIDES}
        names = list(dict.fromkeys(name for side in SIDES for name in sources[side]))
        if not names and self._result.document["notes"]:
            raise UsageError(self._result.document["notes"][-1]["text"])
        if not names:
            raise UsageError("name the code to compare, as in: regress main my_losses.py:FocalLoss")
        steps = list(itertools.product(names, self._stage.devices))
        cells = {d: self._request.cells(self._loss, d, ["float32"]) for d in self._stage.devices}
        for cell in itertools.chain(*cells.values()):
            check_fits(cell, 6, self._stage.free_bytes)
        pairings = []
        for done, (name, device) in enumerate(steps):
            progress(f"checking {name}", done, len(steps))
            present = {side: sources[side][name] for side in SIDES if name in sources[side]}
            checked = {
                side: self._stage.check(
                    source, self._loss, device, False, partial(self.new_runner, side)
                )
                for side, source in present.items()
            }
            for side, outcome in checked.items():
                tagged = [{**row, "side": side} for row in outcome.rows]
                findings = outcome.findings if side == HEAD else []
                record(
                    self._result,
                    self._request,
                    present[side],
                    replace(outcome, rows=tagged, findings=findings),
                )
            if self._compare_checks(name, checked):
                conventions = {side: checked[side].convention for side in SIDES}
                pairings += [Pairing(present, conventions, cell) for cell in cells[device]]
        return pairings

    def _sources(self, side: str) -> dict[str, Source]:
        definition, tree = losses.named(self._loss), self._sides[side]
        wanted = [self._inside(name) for name in self._request.implementations]
        known: list[Source] = []
        if any(split_location(name)[1] is None and not name.endswith(".py") for name in wanted) or (
            not wanted and tree.has_built_ins
        ):
            with self.new_runner(side) as runner:
                try:
                    known = runner.call(
                        trees.registered, definition.name, seconds=time_limit(None, None)
                    )
                except RunnerFailed as failure:
                    self._note("registry", f"it does not load at {tree.label}: {failure}")
        overrides, found = self._request.overrides(definition), {}
        if not wanted:
            return {source.name: source for source in known if not source.is_("peer")}
        for typed, name in zip(self._request.implementations, wanted, strict=True):
            try:
                found[typed] = replace(resolving.resolve([name], known, overrides)[0], name=typed)
            except UsageError as error:
                self._note(typed, f"at {tree.label}: {error}")
        return found

    def _inside(self, name: str) -> str:
        """An absolute path would name the working tree's file on both sides."""
        where, member = split_location(name)
        if not where.endswith(".py"):
            return name
        path, repository = Path(where).resolve(), self._sides[HEAD].repository
        if not path.is_relative_to(repository):
            raise UsageError(f"{where} is outside this repository, so it has no revisions")
        up = [".."] * len(self._sides[HEAD].start.parts)
        return str(Path(*up, path.relative_to(repository))) + (f":{member}" if member else "")

    def _compare_checks(self, name: str, checked: Mapping[str, Checked]) -> bool:
        """Reports what got worse, and says whether both sides can be timed."""
        ran = {
            side: side in checked and checked[side].rows[0]["dtype"] is not None for side in SIDES
        }
        rows = {side: checked[side].rows[0] if side in checked else {} for side in SIDES}
        why = {side: rows[side].get("detail") or "it is not there" for side in SIDES}
        base, head = (self._sides[side].label for side in SIDES)
        if not ran[HEAD]:
            if rows[HEAD].get("status") == "error":
                self._problem(name, f"it does not run at {head}: {why[HEAD]}")
            elif ran[BASE] or (rows[BASE].get("status") == "error"):
                self._problem(name, f"it is gone at {head}: {why[HEAD]}")
            else:
                self._note(name, f"not compared: {why[HEAD]}")
            return False
        if not ran[BASE]:
            self._note(name, f"new, so not compared. At {base}: {why[BASE]}")
            return False

        before, after = (", ".join(checked[side].convention) or "standard" for side in SIDES)
        if before != after:
            self._problem(name, f"its convention changed from {before} to {after}")
        passed = {(r["dtype"], r["case"]) for r in checked[BASE].rows if r["status"] == "pass"}
        lost = [
            r
            for r in checked[HEAD].rows
            if (r["dtype"], r["case"]) in passed and r["status"] != "pass"
        ]
        for text in _describe_lost(lost):
            self._problem(name, text)
        if not lost and any(row["status"] in ("fail", "error") for row in checked[HEAD].rows):
            self._note(name, f"it fails checks, as it did at {base}: see `check`")
        return True

    def report(self, pairing: Pairing, threshold: float) -> None:
        document, keys = self._result.document, pairing.cell.keys()
        label = cell_label(keys)
        statuses = {side: pairing.checks.get(side, {}).get("status") for side in SIDES}
        if HEAD in pairing.failures:
            self._problem(pairing.name, f"{label}: {pairing.failures[HEAD]}")
        elif statuses[BASE] == "pass" and statuses[HEAD] not in ("pass", None):
            self._problem(
                pairing.name, f"{label} no longer passes: {pairing.checks[HEAD]['detail']}"
            )
        elif not pairing.is_comparable:
            reason = pairing.failures.get(BASE) or pairing.checks[BASE]["detail"]
            self._note(pairing.name, f"{label} is not compared, because at the base: {reason}")
        for pass_, comparison in pairing.passes.items():
            if comparison.ratio is None or not pairing.is_comparable:
                continue
            row = {"implementation": pairing.name, **keys, "pass": pass_}
            row |= {"ratio": comparison.ratio.value, "ratio_ci": list(comparison.ratio[1:])}
            row |= {"verdict": comparison.verdict, "samples": len(comparison.log_ratios)}
            for side in SIDES:
                row[f"{side}_median_s"] = statistics.median(comparison.seconds[side])
                row[f"{side}_peak_bytes"] = comparison.peak_bytes.get(side)
                row[f"{side}_check"] = statuses[side]
            document["changes"].append(row)
            if comparison.grew(threshold):
                was, now = (size(comparison.peak_bytes[side]) for side in SIDES)
                self._problem(pairing.name, f"{label}, {pass_}: memory grew from {was} to {now}")

    def _problem(self, name: str, text: str) -> None:
        self._result.document["problems"].append({"implementation": name, "text": text})

    def _note(self, name: str, text: str) -> None:
        if (note := {"implementation": name, "text": text}) not in self._result.document["notes"]:
            self._result.document["notes"].append(note)


def _describe_lost(lost: Sequence[Row]) -> Iterator[str]:
    groups: dict[tuple[str, str | None], list[Row]] = {}
    for row in lost:
        groups.setdefault((row["status"], row["diagnosis"]), []).append(row)
    for (status, diagnosis), rows in groups.items():
        cases = listing(list(dict.fromkeys(row["case"] for row in rows)), 3)
        yield f"checks that passed are now '{status}' ({cases}): {diagnosis or rows[0]['detail']}"
