"""The processor's vector width, and intrinsics for denormals, atomics, waiting and selection."""

import os
import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, registry
from numba.extending import intrinsic

_FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()[2]

WIDTH = 8 if "+avx512f" in _FEATURES else 4 if "+avx" in _FEATURES else 2
"""Doubles in one vector register."""

LANES = 4 * WIDTH
"""The number of sequences that run side by side. Four registers keep the FMA units busy."""

HAS_FMA = "+fma" in _FEATURES.split(",")

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_FLUSH_TO_ZERO = 0x8040  # MXCSR: denormal results and denormal operands both count as zero
_SPINS = 10_000
_BYTE_POINTER = ir.IntType(8).as_pointer()


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)


def tagged(access: Any, what: str) -> Any:
    """Tell LLVM that this load or store never overlaps one with a different `what`.

    A struct's fields can then stay in registers while a loop writes vectors.
    """
    module, offset = access.module, ir.IntType(64)(0)
    sort = module.add_metadata([what, module.add_metadata(["fasthmm"]), offset])
    access.set_metadata("tbaa", module.add_metadata([sort, sort, offset]))
    return access


def _swap_mode(builder: Any, change: Any) -> Any:
    """Emit code that sets x86's MXCSR to `change(old)`. Returns the old value, or 0 off x86."""
    slot = cgutils.alloca_once_value(builder, ir.IntType(32)(0))
    if not _IS_X86:
        return builder.load(slot)
    address = builder.bitcast(slot, _BYTE_POINTER)
    call_llvm(builder, "x86.sse.stmxcsr", ir.VoidType(), address)
    before = builder.load(slot)
    builder.store(change(before), slot)
    call_llvm(builder, "x86.sse.ldmxcsr", ir.VoidType(), address)
    return before


@intrinsic
def flush_denormals(_: Any) -> Any:
    """Make this thread treat denormals as zero. Returns the mode for `restore_denormals`.

    Denormals cost 150 cycles each on many x86 CPUs, and the guard allows for their loss.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _swap_mode(builder, lambda mode: builder.or_(mode, mode.type(_FLUSH_TO_ZERO)))

    return types.int32(), codegen


@intrinsic
def restore_denormals(_: Any, mode: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _swap_mode(builder, lambda _: args[0])

    return types.void(types.int32), codegen


def _counter(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [args[1]])


@intrinsic
def add_atomically(_: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add `amount` to counters[index] atomically, and return the previous value.

    It is sequentially consistent: a thread that sees the new value also sees the writes before it.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = _counter(context, builder, signature, args)
        return builder.atomic_rmw("add", counter, args[2], "seq_cst")

    return types.intp(counters, types.intp, types.intp), codegen


@intrinsic
def read_atomically(_: Any, counters: Any, index: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, args), "seq_cst", 8)

    return types.intp(counters, types.intp), codegen


@intrinsic
def spin_pause(_: Any, waits: Any) -> Any:
    """Pause once in a spin-wait for another thread. `waits` counts the pauses so far.

    After a fraction of a millisecond of spinning, each pause is a short sleep.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if _IS_X86:
            call_llvm(builder, "x86.sse2.pause", ir.VoidType())
        with builder.if_then(builder.icmp_signed(">", args[0], args[0].type(_SPINS))):
            name, time = ("Sleep", 0) if os.name == "nt" else ("usleep", 20)
            kind = ir.FunctionType(ir.VoidType(), [cgutils.int32_t])
            sleep = cgutils.get_or_insert_function(builder.module, kind, name)
            builder.call(sleep, [cgutils.int32_t(time)])

    return types.void(types.intp), codegen


@intrinsic
def choose(_: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    """`then if condition else otherwise`, with no branch for the CPU to mispredict."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choice = builder.select(*args)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return then(types.boolean, then, then), codegen
