"""Inline `min` and `max` of two numbers.

Numba would otherwise compile a separate function for each combination of argument types.
"""

import operator
from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.extending import intrinsic


def _chooser(is_better: Any) -> Any:
    """An intrinsic that picks one of two numbers: as in Python, the second only if `is_better`."""

    def choose(context: Any, first: Any, second: Any) -> Any:
        kind = context.unify_types(types.unliteral(first), types.unliteral(second))

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            compare = context.get_function(is_better, types.boolean(kind, kind))
            return builder.select(compare(builder, args[::-1]), args[1], args[0])

        return kind(kind, kind), codegen

    return intrinsic(choose)


_IN_LINE = {min: _chooser(operator.lt), max: _chooser(operator.gt)}


@register_pass(mutates_CFG=False, analysis_only=False)
class InlineMinMax(FunctionPass):
    """A compiler pass that replaces each two-argument `min` and `max` by its intrinsic."""

    _name = __name__

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                function, *others = state.func_ir._definitions[call.func.name]
                is_global = isinstance(function, ir.Global) and not others
                if is_global and function.value in (min, max) and len(call.args) == 2:
                    function.value = _IN_LINE[function.value]
        return True
