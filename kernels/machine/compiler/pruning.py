"""Drop the branches that a kernel's variant rules out, before Numba spends time on them.

LLVM would drop them too, but only once they had been typed and lowered, with all that they call.
"""

from typing import Any

from numba.core import ir, ir_utils
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler_machinery import FunctionPass, register_pass

from ..structs import Pointer
from ..tracing import ConstantType


class _Unknown(Exception):
    """The value is known only at run time."""


def _definition(state: Any, variable: ir.Var) -> Any:
    definition = ir_utils.guard(ir_utils.get_definition, state.func_ir, variable)
    if definition is None:  # The variable is assigned in several places.
        raise _Unknown
    return definition


def _constant_of(kind: Any) -> Any:
    if not isinstance(kind, ConstantType):
        raise _Unknown
    return kind.value


def _attribute(state: Any, owner: ir.Var, name: str) -> Any:
    definition = _definition(state, owner)
    if isinstance(definition, ir.Arg) and isinstance(kind := state.args[definition.index], Pointer):
        return _constant_of(state.typingctx.resolve_getattr(kind, name))
    value = _value(state, owner)
    if not hasattr(value, name):
        raise _Unknown  # Numba's type inference will report the missing attribute.
    return getattr(value, name)


def _value(state: Any, variable: ir.Var) -> Any:
    """The variable's value at compile time. Raises `_Unknown` if it has none."""
    match _definition(state, variable):
        case ir.Const(value=value) | ir.Global(value=int() | float() as value):
            return value
        case ir.Arg(index=index):
            return _constant_of(state.args[index])
        case ir.Expr(op="getattr") as lookup:
            return _attribute(state, lookup.value, lookup.attr)
        case ir.Expr(op="binop") as operation:
            return operation.fn(_value(state, operation.lhs), _value(state, operation.rhs))
        case ir.Expr(op="call") as call if len(call.args) == 1:
            function = _definition(state, call.func)
            if isinstance(function, ir.Global) and function.value is bool:
                return bool(_value(state, call.args[0]))
    raise _Unknown


@register_pass(mutates_CFG=True, analysis_only=False)
class PruneByVariant(FunctionPass):
    """A compiler pass that replaces each branch on a compile-time constant by a jump."""

    _name = __name__

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        blocks, has_pruned = state.func_ir.blocks, False
        for block in blocks.values():
            if isinstance(branch := block.terminator, ir.Branch):
                try:
                    target = branch.truebr if _value(state, branch.cond) else branch.falsebr
                except _Unknown:
                    continue
                block.body[-1], has_pruned = ir.Jump(target, branch.loc), True
        if has_pruned:
            for label in compute_cfg_from_blocks(blocks).dead_nodes():
                del blocks[label]
            state.func_ir._definitions = ir_utils.build_definitions(blocks)
        return has_pruned
