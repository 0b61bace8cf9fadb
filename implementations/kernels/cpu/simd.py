"""A SIMD vector type for Numba, with arithmetic, comparisons and reductions.

Numba's own vectoriser gives up on `exp`, on short rows and on 16-bit floats, and needs fast-math
flags that lose NaN and infinity. LLVM maps these explicit vectors to whatever the CPU has.
Where an operation takes two operands, a plain number stands for a vector of that number.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model
from numba.extending import type_callable as declare

Vector = Any
"""In annotations of compiled code: a `VectorType` value."""
Lowering = tuple[Any, Callable[..., Any]]

CPU_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
VECTOR_BYTES = 64 if "+avx512bw" in CPU_FEATURES else 32

inlined = register_jitable(forceinline=True, error_model="numpy", _nrt=False)
"""Marks a helper of compiled code. It takes no arrays, so it needs no reference counting."""
apart = register_jitable(error_model="numpy", _nrt=False)
"""Marks a helper with a hot loop, which gets the registers to itself."""


class VectorType(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")

    def of(self, element: Any) -> "VectorType":
        return VectorType(element, self.lanes)

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, types.Float)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
    return builder.shuffle_vector(first, second, indices)


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    return shuffle(
        builder, builder.insert_element(empty, value, ir.IntType(32)(0)), empty, [0] * lanes
    )


def as_vector(context: Any, builder: Any, value: Any, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    return broadcast(builder, context.cast(builder, value, given, vector.element), vector.lanes)


def call_llvm(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def mangled(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _vector_among(*operands: Any) -> Any:
    vectors = {operand for operand in operands if isinstance(operand, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _operands(context: Any, builder: Any, given: Any, values: Any) -> list[Any]:
    vector = _vector_among(*given)
    return [as_vector(context, builder, *pair, vector) for pair in zip(values, given, strict=True)]


def _define(operation: Any, on_floats: str, on_integers: str, symbol: str | None = None) -> None:
    @declare(operation)
    def declaration(context: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            vector = _vector_among(left, right)
            return vector.of(types.boolean) if vector and symbol else vector

        return result

    @lower_builtin(operation, VectorType, VectorType)
    @lower_builtin(operation, VectorType, types.Number)
    @lower_builtin(operation, types.Number, VectorType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_float = _vector_among(*signature.args).is_float
        emit = getattr(builder, on_floats if is_float else on_integers)
        operands = _operands(context, builder, signature.args, values)
        return emit(symbol, *operands) if symbol else emit(*operands)


for _operation in (operator.add, operator.iadd):
    _define(_operation, "fadd", "add")
for _operation in (operator.sub, operator.isub):
    _define(_operation, "fsub", "sub")
for _operation in (operator.mul, operator.imul):
    _define(_operation, "fmul", "mul")
_define(operator.truediv, "fdiv", "sdiv")
_define(operator.or_, "", "or_")
_define(operator.lshift, "", "shl")
_define(operator.rshift, "", "ashr")
for _operation, _symbol in (
    (operator.eq, "=="),
    (operator.lt, "<"),
    (operator.gt, ">"),
    (operator.ge, ">="),
):
    _define(_operation, "fcmp_ordered", "icmp_signed", _symbol)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *_operands(context, builder, signature.args[1:], values[1:])
        )

    return _vector_among(chosen, otherwise)(mask, chosen, otherwise), lower


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature.args, values)
        kind = operands[0].type
        return call_llvm(builder, f"llvm.fmuladd.{mangled(kind)}", kind, operands)

    return _vector_among(left, right, addend)(left, right, addend), lower


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Lowering:
    """The larger of each pair, and `right` where either is NaN."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _larger(builder, *_operands(context, builder, signature.args, values))

    return _vector_among(left, right)(left, right), lower


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic
def full(typing: Any, like: Any, value: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return as_vector(context, builder, values[1], signature.args[1], like)

    return like(like, value), lower


@intrinsic
def lane_count(typing: Any, like: Any) -> Lowering:
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, like.lanes)


@intrinsic
def lane_numbers(typing: Any, like: Any) -> Lowering:
    """0, 1, 2, ... as integers of the same width as the elements of `like`."""
    result = like.of(types.Integer.from_bitwidth(like.element.bitwidth))

    def lower(context: Any, *_: Any) -> Any:
        return ir.Constant(context.get_value_type(result), list(range(like.lanes)))

    return result(like), lower


@intrinsic
def reinterpret(typing: Any, vector: Any) -> Lowering:
    """The bits of floats as integers, or of integers as floats."""
    family = "int" if vector.is_float else "float"
    result = vector.of(getattr(types, f"{family}{vector.element.bitwidth}"))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector), lower


@intrinsic
def to_float(typing: Any, vector: Any) -> Lowering:
    result = vector.of(getattr(types, f"float{vector.element.bitwidth}"))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(values[0], context.get_value_type(result))

    return result(vector), lower


@intrinsic
def to_float64(typing: Any, vector: Any) -> Lowering:
    result = vector.of(types.float64)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fpext(values[0], context.get_value_type(result))

    return result(vector), lower


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, vector: Any) -> Lowering:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = values[0]
            while (lanes := value.type.count) > 1:
                low = shuffle(builder, value, value, list(range(lanes // 2)))
                high = shuffle(builder, value, value, list(range(lanes // 2, lanes)))
                value = combine(builder, low, high)
            return builder.extract_element(value, ir.IntType(32)(0))

        return vector.element(vector), lower

    return reduce


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_maximum = _reduction(_larger)
