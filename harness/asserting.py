"""The agreement check as an assertion, for users' own tests."""

from typing import Any

from harness import losses
from harness.agreement import checking
from harness.api import make_request
from harness.errors import Unsupported
from harness.report import formatting
from harness.report.summary import RIGHT, Summary
from harness.request import DTYPES
from harness.results import Result
from harness.stage import loss_by_request, record, sources_for
from harness.subjects.choosing import choose_loss
from harness.subjects.opening import open_subject


def assert_agrees(code: Any, /, **options: Any) -> None:
    """Fails with a diagnosis unless a loss agrees with the float64 reference.

    `code` is a function, class, module, factory, registered name or `file.py:Name`. It runs in
    this process, so debuggers and coverage see it. `options` are those of `lossbench.check`,
    such as `convention="mean-by-weight"`, `allow=["epsilon"]` or `device="cuda"`.
    """
    __tracebackhide__ = True
    request = make_request((code,), options)
    loss, unregistered = loss_by_request(request)
    if unregistered:
        loss = choose_loss(unregistered[0], next(iter(request.devices), "cpu"))
    (source,) = sources_for(request, loss)
    result = Result({})
    for device in request.devices or ["cpu"]:
        cells = request.checked_cells(loss, device)
        try:
            subject = open_subject(source, losses.named(loss), device)
        except Unsupported as reason:
            raise AssertionError(f"{source.name} could not be checked: {reason}") from None
        cases = (cell.case() for cell in cells)
        checked = checking.check(subject, request.dtypes or DTYPES, request.seed, more_cases=cases)
        record(result, request, source, checked)

    (standing,) = Summary(result.document).standings
    if standing.agreement != RIGHT:
        lines = [f"{standing.name}: {standing.agreement}", *standing.remarks]
        lines += [f"Called as: {standing.entry['calling']}."] if standing.entry["calling"] else []
        for finding in standing.findings:
            lines += ["", *formatting.finding_lines(finding)]
        raise AssertionError("\n".join(lines))
