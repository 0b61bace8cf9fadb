"""Describes where the positions of strided logits lie, in as few axes as possible."""

from collections.abc import Sequence
from typing import NamedTuple


class Axis(NamedTuple):
    """A length, and the strides along it in elements."""

    size: int
    logits_stride: int
    gradient_stride: int


def position_axes(
    shape: Sequence[int], logits_strides: Sequence[int], gradient_strides: Sequence[int]
) -> list[Axis]:
    """All axes but the class axis, innermost first, with neighbours merged where strides allow.

    Positions keep their row-major order, which is that of the labels. The list is never empty.
    """
    axes: list[Axis] = []
    for index in reversed(range(len(shape))):
        if index == 1 or shape[index] == 1:
            continue
        axis = Axis(shape[index], logits_strides[index], gradient_strides[index])
        if axes and axis[1:] == tuple(axes[-1].size * stride for stride in axes[-1][1:]):
            axes[-1] = axes[-1]._replace(size=axes[-1].size * axis.size)
        else:
            axes.append(axis)
    return axes or [Axis(1, 0, 0)]
