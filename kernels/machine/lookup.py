"""Look-ups in a table so small that it fits in registers. They need AVX-512."""

from typing import Any

from llvmlite import ir

from .cpu import WIDTH, call_llvm
from .simd import INTEGERS, ROW
from .tracing import REGISTER, each, primitive

SMALL = 32 if WIDTH == 8 else 0
"""The most entries that such a table can have; 0 without AVX-512."""
TINY = SMALL // 2


def _looker(size: int) -> Any:
    """The look-up primitive for indices under `size`."""

    @primitive(lambda *_: ROW)
    def look_up(tables: Any, n: Any, index: Any) -> Any:
        if not SMALL:
            return index  # no caller gets here
        parts = [tables.load(n * SMALL + i) for i in range(0, size, WIDTH)]

        def emit(builder: Any, shifted: Any) -> Any:
            bits = builder.bitcast(shifted, INTEGERS)
            low, *high = (
                call_llvm(builder, "x86.avx512.vpermi2var.pd.512", REGISTER, a, bits, b)
                for a, b in zip(parts[::2], parts[1::2])
            )
            if not high:
                return low
            half = ir.Constant(INTEGERS, [TINY] * WIDTH)
            is_high = builder.icmp_unsigned("==", builder.and_(bits, half), half)
            return builder.select(is_high, *high, low)

        return each(emit, index + 2.0**52)

    return look_up


look_up = _looker(SMALL)
"""look_up(tables, n, index) is tables[n * SMALL + index], for whole numbers under SMALL."""
look_up_tiny = _looker(TINY)
"""As `look_up`, in a third of the time, for whole numbers under TINY."""
