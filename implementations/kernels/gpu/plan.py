"""Chooses tile sizes for a shape. Only the class count and the layout select a compiled kernel."""

import math
from functools import lru_cache
from typing import NamedTuple

from implementations.kernels.layout import Axis, position_axes

MOST_AXES = 3
_WIDEST_IN_REGISTERS = 8192
_MOST_CLASSES = 2**31 - 2**16  # class numbers are 32-bit, with room for a last block


class Plan(NamedTuple):
    """Positions lie in `middle * outer` runs, and a tile is `WIDTH` positions of one run."""

    positions: int
    tile_count: int
    warps: int
    arguments: tuple[int | str, ...]
    """Those of `softmax.softmax_loss` from `run` to `SMOOTHS`.

    `DEPTH` classes are loaded at once. Strides, and for planes `run`, count in `UNIT` elements,
    which tells the compiler how they are aligned without compiling their values in.
    """


@lru_cache(maxsize=1024)
def plan_for(
    shape: tuple[int, ...],
    logits_strides: tuple[int, ...],
    gradient_strides: tuple[int, ...],
    smooths: bool,
) -> Plan | None:
    """None if the positions do not fit `MOST_AXES` evenly strided axes."""
    classes = shape[1]
    if classes > _MOST_CLASSES:
        raise ValueError(f"logits may have at most {_MOST_CLASSES:,} classes, got {classes:,}")
    axes = position_axes(shape, logits_strides, gradient_strides)
    if len(axes) > MOST_AXES:
        return None
    if axes[0].size == 1:  # a batch of one shares the kernel of larger ones
        axes[0] = Axis(1, classes, classes)
    inner, middle, outer = axes + [Axis(1, 0, 0)] * (MOST_AXES - len(axes))
    class_strides, steps = (logits_strides[1], gradient_strides[1]), inner[1:]
    far_strides = (*middle[1:], *outer[1:])

    depth, warps, run = _power_of_two(classes), 4, inner.size
    if class_strides == (1, 1):
        layout, unit = "rows", math.gcd(8, *steps, *far_strides)
        width = max(1, min(512, 2048 // depth))
        if classes > _WIDEST_IN_REGISTERS and smooths:
            depth, warps = _WIDEST_IN_REGISTERS, 16
        elif classes > _WIDEST_IN_REGISTERS:
            layout, depth, warps = "wide rows", 16384, 16
        elif classes > 2048:
            warps = depth // 512
        elif depth <= 32 and classes % 4 and classes > 2 and steps == (classes, classes):
            layout = "rows" if smooths else "odd rows"
    elif steps == (1, 1):
        layout, unit = "planes", math.gcd(8, run, *class_strides, *far_strides)
        depth, warps, run = min(depth, 32), 2, run // unit
        width = max(64, 512 // depth)
    else:
        layout, unit, depth = "scattered", 1, min(depth, 1024)
        width = min(256, 2048 // depth)

    lines = middle.size * outer.size
    tile_count = lines * -(-inner.size // width)
    strides = [
        stride // unit
        for side in (0, 1)
        for stride in (class_strides[side], steps[side], middle[1 + side], outer[1 + side])
    ]
    same_strides = all(axis.logits_stride == axis.gradient_stride for axis in axes)
    constants = (
        classes,
        width,
        depth,
        unit,
        layout,
        same_strides and layout == "wide rows",
        smooths,
    )
    return Plan(
        lines * inner.size, tile_count, warps, (run, middle.size, tile_count, *strides, *constants)
    )


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
