"""Runs a kernel on the framework's own OpenMP threads.

A second pool would compete with the framework's, whose threads spin between its ops. Numba's pools
also reset PyTorch's thread count, and either break after a fork or refuse concurrent callers.
"""

import ctypes
import os
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.extending import intrinsic

from implementations.kernels.cpu.job import JOB, job_at
from implementations.kernels.cpu.simd import Lowering, inlined

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_NEXT_SHARE = from_dtype(JOB).offset("next_share")


class Team:
    """The OpenMP runtime that a framework's shared library uses. Without one, one thread works."""

    def __init__(self, library: str) -> None:
        self._runtime = runtime = ctypes.CDLL(library)
        # The runtimes of GCC, LLVM and Intel all offer GCC's entry point.
        self.launcher = 0
        if hasattr(runtime, "GOMP_parallel"):
            self.launcher = ctypes.cast(runtime.GOMP_parallel, ctypes.c_void_p).value or 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disband)

    def size(self) -> int:
        return self._runtime.omp_get_max_threads() if self.launcher else 1

    def _disband(self) -> None:
        # A child has none of its parent's threads, and GCC's runtime would wait for them forever.
        self.launcher = 0


@intrinsic
def _atomic_add(typing: Any, address: Any, amount: Any) -> Lowering:
    """Adds to the int64 at an address, and returns what it was."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = builder.inttoptr(values[0], _I64.as_pointer())
        return builder.atomic_rmw("add", counter, values[1], "monotonic")

    return types.int64(types.intp, types.int64), lower


@intrinsic
def _call(typing: Any, worker: Any, job: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_I64])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), [values[1]])

    return types.void(types.intp, types.intp), lower


@intrinsic
def _call_in_parallel(typing: Any, launcher: Any, worker: Any, job: Any, threads: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_I64, _I64, _I32, _I32])
        arguments = [values[1], values[2], builder.trunc(values[3], _I32), _I32(0)]
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return types.void(types.intp, types.intp, types.intp, types.intp), lower


@inlined
def launch(launcher: int, threads: int, worker: int, address: int, useful_shares: int) -> None:
    """Calls `worker(address)` on each thread. Workers take shares until none is left."""
    job = job_at(address)
    job.next_share = 0
    job.shares = max(1, min(threads, useful_shares)) if launcher else 1
    if job.shares == 1:
        _call(worker, address)
    else:
        # Always the whole team: GCC's runtime ends the threads that a smaller one leaves out.
        _call_in_parallel(launcher, worker, address, threads)


@inlined
def next_share(address: int, count: int) -> tuple[int, int]:
    """A range of the `count` items, which is empty once all are taken.

    Ranges are few and long, so that two threads seldom fault the same huge page in.
    """
    shares = job_at(address).shares
    share = min(_atomic_add(address + _NEXT_SHARE, 1), shares)
    return count * share // shares, count * min(share + 1, shares) // shares
