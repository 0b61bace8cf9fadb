"""Moves vectors between memory and registers, widening and rounding 16-bit floats on the way.

Numba has no 16-bit floats, so the pointer's type stands in: int16 for float16, uint16 for bfloat16.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from implementations.kernels.cpu.simd import (
    VECTOR_BYTES,
    Lowering,
    VectorType,
    as_vector,
    broadcast,
    call_llvm,
    inlined,
    lane_count,
    mangled,
)

Pointer = Any
"""In annotations of compiled code: a `CPointer` value."""

_STORED = {
    "float16": types.int16,
    "bfloat16": types.uint16,
    "float32": types.float32,
    "float64": types.float64,
    "int64": types.int64,
}
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class _PairPointer(types.CPointer):
    """A pointer whose vectors fill two registers."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name += " to pairs"


register_model(_PairPointer)(models.PointerModel)


def loaded_type(pointer: Any) -> VectorType:
    element = types.float32 if pointer.dtype.bitwidth == 16 else pointer.dtype
    registers = 2 if isinstance(pointer, _PairPointer) else 1
    return VectorType(element, registers * VECTOR_BYTES * 8 // element.bitwidth)


def _alignment(pointer: Any) -> int:
    return min(VECTOR_BYTES, loaded_type(pointer).lanes * pointer.dtype.bitwidth // 8)


def widen(builder: Any, raw: Any, stored: Any) -> Any:
    lanes = raw.type.count
    floats = ir.VectorType(ir.FloatType(), lanes)
    if stored == types.int16:
        return builder.fpext(builder.bitcast(raw, ir.VectorType(ir.HalfType(), lanes)), floats)
    if stored == types.uint16:
        bits = builder.zext(raw, ir.VectorType(_I32, lanes))
        return builder.bitcast(builder.shl(bits, bits.type([16] * lanes)), floats)
    return raw


def narrow(builder: Any, value: Any, stored: Any) -> Any:
    lanes = value.type.count
    shorts = ir.VectorType(ir.IntType(16), lanes)
    if stored == types.int16:
        return builder.bitcast(builder.fptrunc(value, ir.VectorType(ir.HalfType(), lanes)), shorts)
    if stored == types.uint16:  # round to nearest, ties to even, and keep NaN
        bits = builder.bitcast(value, ir.VectorType(_I32, lanes))
        one, sixteen, below_half = (bits.type([number] * lanes) for number in (1, 16, 0x7FFF))
        is_odd = builder.and_(builder.lshr(bits, sixteen), one)
        rounded = builder.add(builder.add(bits, below_half), is_odd)
        rounded = builder.select(builder.fcmp_unordered("uno", value, value), bits, rounded)
        return builder.trunc(builder.lshr(rounded, sixteen), shorts)
    return value


def _lanes_below(builder: Any, count: Any, lanes: int) -> Any:
    count = builder.select(builder.icmp_signed("<", count, _I64(lanes)), count, _I64(lanes))
    numbers = ir.VectorType(_I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, broadcast(builder, builder.trunc(count, _I32), lanes))


def vector_at(builder: Any, base: Any, index: Any, lanes: int) -> Any:
    kind = ir.VectorType(base.type.pointee, lanes)
    return builder.bitcast(builder.gep(base, [index]), kind.as_pointer())


def masked_load(builder: Any, address: Any, mask: Any, others: Any = None) -> Any:
    kind = address.type.pointee
    arguments = [address, _I32(1), mask, others or kind(None)]
    return call_llvm(builder, f"llvm.masked.load.{mangled(kind)}.p0", kind, arguments)


def masked_store(builder: Any, address: Any, mask: Any, raw: Any) -> None:
    name = f"llvm.masked.store.{mangled(raw.type)}.p0"
    call_llvm(builder, name, ir.VoidType(), [raw, address, _I32(1), mask])


@intrinsic(prefer_literal=True)
def pointer(typing: Any, address: Any, dtype: Any) -> Lowering:
    """An address as a pointer to the named dtype, or to that of a vector or another pointer."""
    if isinstance(dtype, types.CPointer):
        result = dtype
    elif isinstance(dtype, VectorType):
        is_pair = dtype.lanes * dtype.element.bitwidth > VECTOR_BYTES * 8
        result = (_PairPointer if is_pair else types.CPointer)(dtype.element)
    else:
        result = types.CPointer(_STORED[dtype.literal_value])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.intp, dtype), lower


@intrinsic
def in_pairs(typing: Any, source: Any) -> Lowering:
    """The same address for vectors twice as long, whose halves hide each other's latency."""
    return _PairPointer(source.dtype)(source), lambda _, __, ___, values: values[0]


@intrinsic
def data_address(typing: Any, array: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, _I64)

    return types.intp(array), lower


@intrinsic(prefer_literal=True)
def stack_bytes(typing: Any, size: Any) -> Lowering:
    """The address of scratch memory that lasts until the calling function returns."""

    def lower(context: Any, builder: Any, *_: Any) -> Any:
        with builder.goto_entry_block():
            scratch = builder.alloca(ir.ArrayType(ir.IntType(8), size.literal_value))
        scratch.align = 64
        return builder.ptrtoint(scratch, _I64)

    return types.intp(size), lower


@intrinsic
def zeros(typing: Any, source: Any) -> Lowering:
    """Zeros of the type that `load` gives for this pointer."""
    result = loaded_type(source)
    return result(source), lambda context, *_: context.get_value_type(result)(None)


@intrinsic
def load(typing: Any, source: Any, index: Any) -> Lowering:
    result = loaded_type(source)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        raw = builder.load(vector_at(builder, values[0], values[1], result.lanes), align=1)
        return widen(builder, raw, source.dtype)

    return result(source, types.intp), lower


@intrinsic
def load_first(typing: Any, source: Any, index: Any, count: Any, fill: Any) -> Lowering:
    """Reads no more than `count` elements; the other lanes get `fill`."""
    result = loaded_type(source)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = _lanes_below(builder, values[2], result.lanes)
        raw = masked_load(builder, vector_at(builder, values[0], values[1], result.lanes), mask)
        filler = as_vector(context, builder, values[3], signature.args[3], result)
        return builder.select(mask, widen(builder, raw, source.dtype), filler)

    return result(source, types.intp, types.intp, fill), lower


@intrinsic
def load_one(typing: Any, source: Any, index: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        raw = builder.load(vector_at(builder, values[0], values[1], 1), align=1)
        return builder.extract_element(widen(builder, raw, source.dtype), _I32(0))

    return loaded_type(source).element(source, types.intp), lower


@intrinsic
def load_labels(
    typing: Any, source: Any, index: Any, count: Any, ignored: Any, like: Any
) -> Lowering:
    """int64 labels narrowed to the integer vector `like`; -1 where ignored or past `count`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        skipped = broadcast(builder, values[3], like.lanes)
        mask = _lanes_below(builder, values[2], like.lanes)
        labels = masked_load(
            builder, vector_at(builder, values[0], values[1], like.lanes), mask, skipped
        )
        narrow = builder.trunc(labels, context.get_value_type(like))
        is_ignored = builder.icmp_signed("==", labels, skipped)
        return builder.select(is_ignored, narrow.type([-1] * like.lanes), narrow)

    return like(source, types.intp, types.intp, types.int64, like), lower


@intrinsic
def take(typing: Any, source: Any, indices: Any) -> Lowering:
    result = loaded_type(source)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        taken = context.get_value_type(result)(None)
        for lane in map(_I32, range(result.lanes)):
            element = builder.gep(values[0], [builder.extract_element(values[1], lane)])
            taken = builder.insert_element(taken, builder.load(element), lane)
        return taken

    return result(source, indices), lower


@intrinsic
def store(typing: Any, target: Any, index: Any, value: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        raw = narrow(builder, values[2], target.dtype)
        builder.store(raw, vector_at(builder, values[0], values[1], value.lanes), align=1)

    return types.void(target, types.intp, value), lower


@intrinsic
def store_or_stream(typing: Any, target: Any, index: Any, value: Any, streams: Any) -> Lowering:
    """Streaming bypasses the cache, and so saves reading each line in before it is written.

    It needs an address on a vector's boundary, and a `fence` before another thread reads.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        raw = narrow(builder, values[2], target.dtype)
        address = vector_at(builder, values[0], values[1], value.lanes)
        with builder.if_else(values[3]) as (streaming, caching):
            with streaming:
                written = builder.store(raw, address, align=_alignment(target))
                written.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))
                # LLVM would otherwise merge the two stores into a plain one.
                builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
            with caching:
                builder.store(raw, address, align=1)

    return types.void(target, types.intp, value, types.boolean), lower


@intrinsic
def fence(typing: Any) -> Lowering:
    def lower(context: Any, builder: Any, *_: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), lower


@intrinsic
def elements_to_boundary(typing: Any, target: Any, index: Any) -> Lowering:
    """How many elements lie between this one and the next address that can be streamed to."""
    boundary, width = _I64(_alignment(target)), _I64(target.dtype.bitwidth // 8)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.ptrtoint(builder.gep(values[0], [values[1]]), _I64)
        return builder.udiv(builder.urem(builder.neg(address), boundary), width)

    return types.intp(target, types.intp), lower


@intrinsic
def store_first(typing: Any, target: Any, index: Any, count: Any, value: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = vector_at(builder, values[0], values[1], value.lanes)
        mask = _lanes_below(builder, values[2], value.lanes)
        masked_store(builder, address, mask, narrow(builder, values[3], target.dtype))

    return types.void(target, types.intp, types.intp, value), lower


@intrinsic
def store_one(typing: Any, target: Any, index: Any, value: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        raw = narrow(builder, broadcast(builder, values[2], 1), target.dtype)
        builder.store(raw, vector_at(builder, values[0], values[1], 1), align=1)

    return types.void(target, types.intp, loaded_type(target).element), lower


@intrinsic
def prefetch(typing: Any, source: Any, index: Any) -> Lowering:
    """Starts to fetch a cache line. Any address is harmless."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        line = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [line, _I32(0), _I32(2), _I32(1)])

    return types.void(source, types.intp), lower


@inlined
def copy_line(
    source: Pointer, start: int, step: int, target: Pointer, first: int, stride: int, count: int
) -> None:
    if step != 1 or stride != 1:
        for index in range(count):
            store_one(target, first + index * stride, load_one(source, start + index * step))
        return
    lanes = lane_count(zeros(source))
    whole = count // lanes * lanes
    for index in range(0, whole, lanes):
        store(target, first + index, load(source, start + index))
    if whole < count:
        tail = load_first(source, start + whole, count - whole, 0)
        store_first(target, first + whole, count - whole, tail)


@inlined
def stream_line(source: Pointer, target: Pointer, first: int, count: int) -> None:
    """Copies the start of `source` past the cache, all but its unaligned ends."""
    lanes = lane_count(zeros(source))
    head = min(elements_to_boundary(target, first), count)
    end = count - (count - head) % lanes
    copy_line(source, 0, 1, target, first, 1, head)
    for index in range(head, end, lanes):
        store_or_stream(target, first + index, load(source, index), True)
    copy_line(source, end, 1, target, first + end, 1, count - end)
