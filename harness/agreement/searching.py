"""A seeded search for inputs that fail, and shrinking of those that do.

Kernels tend to go wrong only in a tail or past a size, so the sizes are laid out to meet every
such boundary in each run, where independent random draws would miss most of them.
"""

from collections.abc import Callable, Iterator
from itertools import chain, count, zip_longest

import numpy as np

from harness.cases import LAYOUTS, Case, shape_text
from harness.losses.base import Loss
from harness.losses.shrinking import shorter_ranges

_BOUNDARIES = (4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536)
_MOST_SHRINKING_ELEMENTS = 12_000_000
_MOST_SHRINKING_TRIES = 250


def explorations(loss: Loss, rng: np.random.Generator, classes: int | None) -> Iterator[Case]:
    numbers = count(1)

    def draw(*shape: int) -> Case:
        shape = (shape[0], classes or shape[1], *shape[2:])
        case = loss.explore(rng, shape)
        name = f"search-{next(numbers)}-{shape_text(shape)}"  # a shape may come up twice
        return case.but(name=name, is_unusual=len(shape) > 2)

    def bare(case: Case) -> Case:
        """Without settings, which the code may not offer, and with the labels in any class."""
        return loss.batch(case.logits.shape, "float32", rng, {}).but(name=f"{case.name}-plain")

    for boundary in _BOUNDARIES:
        few = int(rng.integers(2, 6))
        for size in (boundary + int(rng.integers(1, 4)), boundary - int(rng.integers(2))):
            for case in (draw(size, few), draw(few, size)):
                if size > boundary:
                    yield bare(case)
                if size <= 8192:
                    yield case
    for _ in range(16):
        spatial = rng.integers(1, 20, size=rng.integers(4)).tolist()
        case = draw(int(rng.integers(1, 5 if spatial else 300)), int(rng.integers(2, 70)), *spatial)
        yield case.but(layout=str(rng.choice(LAYOUTS)))
    yield bare(draw(int(rng.integers(600, 700)), int(rng.integers(600, 700))))


def shrink(loss: Loss, case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """Takes the boldest simplification that still fails, until none does or the budget is spent."""
    tries = elements = 0
    while True:
        for smaller in _simplifications(loss, case):
            tries += 1
            elements += smaller.logits.size
            if tries > _MOST_SHRINKING_TRIES or elements > _MOST_SHRINKING_ELEMENTS:
                return case
            if still_fails(smaller):
                case = smaller
                break
        else:
            return case


def _simplifications(loss: Loss, case: Case) -> Iterator[Case]:
    if case.layout != "contiguous":
        yield case.but(layout="contiguous")
    if np.any(case.upstream != 1):
        yield case.but(upstream=1.0)
    if case.earlier:
        yield case.but(earlier=None)
        return  # both calls would have to shrink together
    yield from _interleaved(_fewer_positions(loss, case), loss.simplifications(case))
    for name, value in case.settings.items():
        is_needed = name == "ignore_index" or np.ndim(case.upstream)
        if not is_needed and not np.array_equal(value, loss.defaults[name]):
            yield case.with_settings(**{name: loss.defaults[name]})
    whole = np.round(case.logits) + 0
    if not np.array_equal(whole, case.logits, equal_nan=True):
        yield case.but(logits=whole)


def _fewer_positions(loss: Loss, case: Case) -> Iterator[Case]:
    for axis, length in enumerate(case.logits.shape):
        if axis == 1 and loss.takes_labels:
            continue
        target_axis = axis - (axis > 1 and case.target.ndim < case.logits.ndim)
        for kept in shorter_ranges(length):
            in_logits, in_target = ((*[slice(None)] * n, kept) for n in (axis, target_axis))
            upstream = (
                case.upstream[in_target] if isinstance(case.upstream, np.ndarray) else case.upstream
            )
            yield case.but(
                logits=case.logits[in_logits].copy(),
                target=case.target[in_target].copy(),
                upstream=upstream,
            )


def _interleaved(first: Iterator[Case], second: Iterator[Case]) -> Iterator[Case]:
    return filter(None, chain.from_iterable(zip_longest(first, second)))
