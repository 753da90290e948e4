"""Looking numbers up in a table so small that it fits in registers. It takes AVX-512."""

from typing import Any

from llvmlite import ir

from .cpu import WIDTH, call_llvm
from .simd import INTEGERS, ROW
from .tracing import REGISTER, each, primitive

SMALL = 32 if WIDTH == 8 else 0
"""The entries in such a table."""


@primitive(lambda *_: ROW)
def look_up(tables: Any, n: Any, index: Any) -> Any:
    """tables[n * SMALL + index], for whole numbers under SMALL."""
    if not SMALL:
        return index  # Numba types the branches that it does not take
    parts = [tables.load(n * SMALL + i) for i in range(0, SMALL, WIDTH)]

    def emit(builder: Any, shifted: Any) -> Any:
        bits, half = builder.bitcast(shifted, INTEGERS), ir.Constant(INTEGERS, [SMALL // 2] * WIDTH)
        low, high = (
            call_llvm(builder, "x86.avx512.vpermi2var.pd.512", REGISTER, a, bits, b)
            for a, b in (parts[:2], parts[2:])
        )
        return builder.select(
            builder.icmp_unsigned("==", builder.and_(bits, half), half), high, low
        )

    return each(emit, index + 2.0**52)
