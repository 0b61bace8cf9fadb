"""Transposes short rows in registers, so that each lane of a vector holds one row."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from implementations.kernels.cpu.memory import (
    loaded_type,
    masked_load,
    masked_store,
    narrow,
    vector_at,
    widen,
)
from implementations.kernels.cpu.simd import Lowering, broadcast, shuffle

_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _transposition(to_columns: bool) -> Any:
    @intrinsic(prefer_literal=True)
    def transpose(
        typing: Any,
        rows: Any,
        start: Any,
        row_stride: Any,
        length: Any,
        columns: Any,
        first: Any,
        column_stride: Any,
        slots: Any,
    ) -> Lowering:
        lanes = loaded_type(rows).lanes
        width = min(slots.literal_value, lanes)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            places = [
                vector_at(builder, values[4], _step(builder, values[5], values[6], column), lanes)
                for column in range(width)
            ]
            is_full = [builder.icmp_signed("==", value, _I64(width)) for value in values[2:4]]
            with builder.if_else(builder.and_(*is_full)) as branches:
                for branch, is_dense in zip(branches, (True, False), strict=True):
                    with branch:
                        block = _RowBlock(builder, rows.dtype, lanes, width, is_dense, *values[:4])
                        if to_columns:
                            vectors = _deinterleave(builder, block.read())
                            for vector, place in zip(vectors, places, strict=True):
                                builder.store(vector, place, align=1)
                        else:
                            vectors = [builder.load(place, align=1) for place in places]
                            block.write(_interleave(builder, vectors))

        index = types.intp
        return types.void(rows, index, index, index, columns, index, index, slots), lower

    return transpose


rows_to_columns = _transposition(to_columns=True)
"""Turns one vector's worth of rows, each of `length <= slots` elements, into `slots` columns."""
columns_to_rows = _transposition(to_columns=False)


def _step(builder: Any, start: Any, stride: Any, count: int) -> Any:
    return builder.add(start, builder.mul(stride, _I64(count)))


def _deinterleave(builder: Any, vectors: list[Any]) -> list[Any]:
    lanes = vectors[0].type.count
    for _ in range(len(vectors).bit_length() - 1):
        vectors = [
            shuffle(builder, *pair, list(range(parity, 2 * lanes, 2)))
            for parity in (0, 1)
            for pair in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors


def _interleave(builder: Any, vectors: list[Any]) -> list[Any]:
    lanes, half = vectors[0].type.count, len(vectors) // 2
    picks = [lane // 2 + lanes * (lane % 2) for lane in range(2 * lanes)]
    for _ in range(len(vectors).bit_length() - 1):
        vectors = [
            shuffle(builder, *pair, part)
            for pair in zip(vectors[:half], vectors[half:], strict=True)
            for part in (picks[:lanes], picks[lanes:])
        ]
    return vectors


class _RowBlock:
    """`lanes` short rows in memory, as `width` vectors in which each row has `width` lanes."""

    def __init__(
        self, builder: Any, stored: Any, lanes: int, width: int, is_dense: bool, *values: Any
    ) -> None:
        self.builder, self.stored = builder, stored
        base, start, row_stride, length = values
        slot = ir.VectorType(_I32, lanes)([lane % width for lane in range(lanes)])
        in_row = builder.icmp_signed(
            "<", slot, broadcast(builder, builder.trunc(length, _I32), lanes)
        )
        self.parts: list[list[tuple[Any, Any]]] = [[] for _ in range(width)]
        for row in range(lanes):
            vector, place = divmod(row, lanes // width)
            own_lanes = in_row.type([lane // width == place for lane in range(lanes)])
            index = builder.sub(_step(builder, start, row_stride, row), _I64(place * width))
            address = vector_at(builder, base, index, lanes)
            if not is_dense:
                self.parts[vector].append((address, builder.and_(in_row, own_lanes)))
            elif place == 0:  # rows that fill their lanes and touch move together
                self.parts[vector].append((address, in_row.type([True] * lanes)))

    def read(self) -> list[Any]:
        vectors = []
        for parts in self.parts:
            raw = None
            for address, mask in parts:
                raw = masked_load(self.builder, address, mask, raw)
            vectors.append(widen(self.builder, raw, self.stored))
        return vectors

    def write(self, vectors: list[Any]) -> None:
        for parts, vector in zip(self.parts, vectors, strict=True):
            raw = narrow(self.builder, vector, self.stored)
            for address, mask in parts:
                masked_store(self.builder, address, mask, raw)
