"""The order in which to try shorter versions of an axis."""

from collections.abc import Iterator


def shorter_ranges(length: int, least: int = 1) -> Iterator[slice]:
    """Cuts off a half, a quarter and so on down to one, from either end."""
    cut = max(length // 2, 1)
    while cut:
        if length - cut >= least:
            yield slice(0, length - cut)
            yield slice(cut, length)
        cut //= 2
