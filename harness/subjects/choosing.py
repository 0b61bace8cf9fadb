"""Chooses which loss some code is meant to be, from its signature and the targets that it takes.

How well its numbers fit plays no part: a focal loss that ignores gamma is no good cross-entropy.
"""

import re

import numpy as np

from harness import losses
from harness.errors import UsageError
from harness.subjects import opening, signatures
from harness.subjects.probing import Prober
from harness.subjects.source import Source
from harness.subjects.subject import Subject


def choose_loss(source: Source, device: str) -> str:
    subjects, errors = [], []
    for loss in map(losses.named, losses.NAMES):
        try:
            subjects.append(opening.open_subject(source, loss, device))
        except Exception as error:  # the wrong form of target can raise anything
            errors.append(error)
    if not subjects:
        raise errors[0]

    dense = [subject for subject in subjects if _has_independent_targets(subject)]
    labelled = [
        s for s in subjects if s.loss.takes_labels and not (dense and not _takes_indices(s))
    ]
    candidates = labelled + dense or subjects
    marked = [subject for subject in candidates if _offers(subject, subject.loss.marks)]
    candidates = marked or candidates
    if not marked:
        named = [s for s in candidates if re.search(s.loss.name_pattern, s.callee.name, re.I)]
        most = max(_offers(subject, tuple(subject.loss.defaults)) for subject in candidates)
        candidates = named or [s for s in candidates if _offers(s, tuple(s.loss.defaults)) == most]
    if len(candidates) > 1:
        names = " or ".join(subject.loss.name for subject in candidates)
        raise UsageError(f"{source.name} could be {names}: say which with --loss")
    return candidates[0].loss.name


def _offers(subject: Subject, settings: tuple[str, ...]) -> int:
    calling = subject.calling
    return sum(
        bool(signatures.parameters_for(subject, name))
        or name in calling.names
        or bool(signatures.held_by_instance(subject, name))
        for name in settings
    )


def _takes_indices(subject: Subject) -> bool:
    """On a batch that is not square, where indices cannot broadcast by accident."""
    return subject.calling.labels != "one-hot" and Prober(subject).run(subject.calling) is not None


def _has_independent_targets(subject: Subject) -> bool:
    """Whether any number from 0 to 1 is a target, also in a row without a positive.

    Code for one-hot rows gives such a row no loss, or an infinite one, or takes it for class 0.
    """
    if subject.loss.takes_labels:
        return False
    prober = Prober(subject)
    cases = [prober.plain.but(target=np.full_like(prober.plain.target, t)) for t in (0, 1e-5, 1)]
    with subject.framework.hosting():
        values = [prober.run(subject.calling, case) for case in cases]
    none, nearly_none, every = (np.nan if value is None else value.sum() for value in values)
    is_steady = 0 < none < np.inf and np.isclose(none, nearly_none, rtol=1e-2)
    return bool(is_steady and np.isfinite(every) and not np.isclose(none, every, rtol=1e-4))
