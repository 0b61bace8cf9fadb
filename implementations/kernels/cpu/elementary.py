"""Vector `exp` and `log`, good to about two roundings, for the ranges that the losses need."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from implementations.kernels.cpu.simd import (
    Lowering,
    Vector,
    as_vector,
    call_llvm,
    inlined,
    mangled,
    maximum,
    multiply_add,
    reinterpret,
    to_float,
)

_LN2 = math.log(2)
_LOG2E = 1 / _LN2


class _Format(NamedTuple):
    mantissa_bits: int
    lowest: float
    exp_floor: float  # exp rounds this to the exponent field 0, which makes an exact zero
    rounder: float  # adding it leaves the nearest integer, with its bias, in the lowest bits
    root_half_bits: int
    exp2_series: tuple[float, ...]  # 2**f for |f| <= 1/2
    atanh_series: tuple[float, ...]  # 2 * atanh(z) / z in powers of z * z, for |z| <= 0.172
    long_atanh_series: tuple[float, ...]  # the same for |z| <= 1/3


def _format(dtype: Any, exp2_series: tuple[float, ...], atanh_terms: tuple[int, int]) -> _Format:
    info = np.finfo(dtype)
    bias = info.maxexp - 1
    return _Format(
        info.nmant,
        float(info.min),
        -bias * _LN2,
        1.5 * 2**info.nmant + bias,
        int(dtype(math.sqrt(0.5)).view(f"i{info.bits // 8}")),
        exp2_series,
        *(tuple(2 / (2 * term + 1) for term in range(terms)) for terms in atanh_terms),
    )


_FORMATS = {
    # A minimax fit with a relative error of 9e-8 that is exact at 0.
    32: _format(
        np.float32,
        (1.0, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272),
        (5, 7),
    ),
    64: _format(np.float64, tuple(_LN2**n / math.factorial(n) for n in range(14)), (11, 16)),
}


@intrinsic(prefer_literal=True)
def constant(typing: Any, like: Any, name: Any) -> Lowering:
    """A number from the `_Format` of this vector's elements."""
    value = getattr(_FORMATS[like.element.bitwidth], name.literal_value)
    kind = types.int64 if isinstance(value, int) else like.element
    return kind(like, name), lambda context, *_: context.get_constant(kind, value)


@intrinsic(prefer_literal=True)
def _polynomial(typing: Any, x: Any, name: Any) -> Lowering:
    series = getattr(_FORMATS[x.element.bitwidth], name.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        result, *terms = (
            as_vector(context, builder, context.get_constant(x.element, term), x.element, x)
            for term in reversed(series)
        )
        for term in terms:
            operands = [result, values[0], term]
            result = call_llvm(builder, f"llvm.fmuladd.{mangled(kind)}", kind, operands)
        return result

    return x(x, name), lower


@inlined
def exp(x: Vector) -> Vector:
    """For x <= 0. Gives 0 for -inf and where the result would be subnormal, and keeps NaN."""
    x = maximum(constant(x, "exp_floor"), x)
    rounded = multiply_add(x, _LOG2E, constant(x, "rounder"))
    fraction = multiply_add(x, _LOG2E, constant(x, "rounder") - rounded)
    power = reinterpret(reinterpret(rounded) << constant(x, "mantissa_bits"))
    return _polynomial(fraction, "exp2_series") * power


@inlined
def log(x: Vector) -> Vector:
    """For positive, normal x. Any other x gives some finite number."""
    shift = constant(x, "mantissa_bits")
    exponent = (reinterpret(x) - constant(x, "root_half_bits")) >> shift
    mantissa = reinterpret(reinterpret(x) - (exponent << shift))
    z = (mantissa - 1) / (mantissa + 1)
    return multiply_add(to_float(exponent), _LN2, z * _polynomial(z * z, "atanh_series"))


@inlined
def reciprocal_and_log_of_one_plus(x: Vector) -> tuple[Vector, Vector]:
    """`1 / (1 + x)` and `log(1 + x)` for x from 0 to 1, with one division between them."""
    inverse = 1 / ((1 + x) * (2 + x))
    z = x * (1 + x) * inverse
    return (2 + x) * inverse, z * _polynomial(z * z, "long_atanh_series")
