"""Shows a failing input, and writes a pytest file that reproduces it without lossbench."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np

from harness.agreement import judging
from harness.agreement.judging import Trial
from harness.cases import Case, shape_text
from harness.losses.base import Convention
from harness.subjects.calling import TensorValue
from harness.subjects.source import split_location
from harness.subjects.subject import Subject
from harness.templates import render

_MOST_SHOWN_NUMBERS = 40
_MOST_LITERAL_NUMBERS = 400


def describe(subject: Subject, case: Case) -> str:
    if case.logits.size <= _MOST_SHOWN_NUMBERS:
        parts = [f"logits {_short(case.logits)}", f"target {_short(case.target)}"]
    else:
        parts = [f"logits of shape {shape_text(case.logits.shape)}"]
    parts += [
        f"{name}={_short(value)}"
        for name, value in case.settings.items()
        if not np.array_equal(value, subject.loss.defaults[name])
    ]
    if np.any(case.upstream != 1):
        parts.append(f"upstream {_short(case.upstream)}")
    parts += [case.dtype] if case.dtype != "float32" else []
    parts += [f"as a {case.layout} view"] if case.layout != "contiguous" else []
    parts += ["after an earlier call"] if case.earlier else []
    return ", ".join(parts)


def pytest_file(subject: Subject, trial: Trial, convention: Convention) -> str | None:
    """The file's text, or None for code that has no place to be imported from."""
    location, case, calling = subject.source.location, trial.case, subject.calling
    if not isinstance(location, str) or case.refusal:
        return None
    where = split_location(location)[0]
    precision = judging.precision_of(subject, trial)
    expected = subject.loss.expected(case, precision, convention)
    gradient, tolerance = (calling.arranged(a)[0] for a in expected.gradient(case.logits.shape))

    def arguments(case: Case) -> dict[str, str]:
        invocation = calling.invocation(subject.loss, case)
        return {"logits": _literal(invocation.logits), "target": _literal(invocation.target)}

    invocation = calling.invocation(subject.loss, case)
    for_build, for_call = (
        ", ".join(f"{name}={_literal(value)}" for name, value in keywords.items())
        for keywords in subject.callee.split(invocation.keywords)
    )
    name = split_location(location)[1] or subject.callee.name
    return render(
        "reproducer.py.jinja",
        framework=subject.framework.name,
        device=subject.framework.device,
        path=Path(where).as_posix() if where.endswith(".py") else None,
        module=where,
        name=name.rpartition(".")[0] if subject.callee.method else name,
        callee=subject.callee,
        calling=calling,
        takes_labels=subject.loss.takes_labels,
        for_build=for_build,
        for_call=for_call,
        axis=invocation.class_axis,
        layout=case.layout,
        now=arguments(case),
        earlier=case.earlier and arguments(case.earlier),
        upstream=_literal(np.asarray(case.upstream, dtype=np.float64)),
        value=_literal(expected.value),
        value_tolerance=_literal(expected.tolerance),
        gradient=_literal(gradient),
        gradient_tolerance=_literal(tolerance),
    )


def _short(value: Any) -> str:
    if not np.ndim(value):
        return repr(value)
    if np.size(value) > _MOST_SHOWN_NUMBERS:
        return f"{np.size(value)} numbers"
    text = np.array2string(np.asarray(value), separator=",", formatter={"all": _digits})
    return "".join(text.split()).replace(",", ", ")


def _digits(number: Any) -> str:
    return str(number).removesuffix(".0")


def _literal(value: Any) -> str:
    if isinstance(value, TensorValue):
        return f"tensor({_literal(value.values)}, {value.dtype or value.values.dtype.name!r})"
    if not isinstance(value, np.ndarray):
        return repr(value)
    if 0 < value.size <= _MOST_LITERAL_NUMBERS:
        return f"np.array({value.tolist()!r})"
    packed = io.BytesIO()
    np.savez_compressed(packed, value)
    lines = base64.encodebytes(packed.getvalue()).decode()
    return 'unpack("""\n' + lines + '""")'
