"""Shorter LLVM code for loops, indexing and variables.

The time to compile a kernel grows with the number of instructions that Numba emits. Numba passes
every array and iterator through a stack slot, so a `for` takes about 100 instructions and an index
about 30. The code here emits the few that would be left after optimisation.
"""

from typing import Any

from numba import types
from numba.core import cgutils, ir, ir_utils
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

_ZERO, _ONE = cgutils.intp_t(0), cgutils.intp_t(1)


def member(context: Any, builder: Any, kind: Any, value: Any, name: str) -> Any:
    """One member of a value that Numba models as a struct, such as an array."""
    return context.data_model_manager[kind].get(builder, value, name)


def with_members(context: Any, builder: Any, kind: Any, **members: Any) -> Any:
    """A value that Numba models as a struct. The members that are not given are 0."""
    model = context.data_model_manager[kind]
    value = model.get_value_type()(None)
    for name, item in members.items():
        value = model.set(builder, value, item, name)
    return value


def _is_flat(kind: Any) -> bool:
    return type(kind) is types.Array and kind.ndim == 1 and kind.layout == "C"


class _Lower(Lower):
    """Numba's lowering, with shorter code for ranges and for indexing flat arrays."""

    def _find_singly_assigned_variable(self) -> None:
        """Give no stack slot to a variable with one assignment, even if other blocks read it."""
        super()._find_singly_assigned_variable()
        definitions = ir_utils.build_definitions(self.func_ir.blocks)
        self._singly_assigned_vars = {name for name, d in definitions.items() if len(d) == 1}

    def _member(self, variable: ir.Var, name: str) -> Any:
        kind, value = self.typeof(variable.name), self.loadvar(variable.name)
        return member(self.context, self.builder, kind, value, name)

    def _new(self, kind: Any, **members: Any) -> Any:
        return with_members(self.context, self.builder, kind, **members)

    def _as(self, variable: ir.Var, kind: Any) -> Any:
        value = self.loadvar(variable.name)
        return self.context.cast(self.builder, value, self.typeof(variable.name), kind)

    def _is_simple_index(self, array: ir.Var, index: ir.Var) -> bool:
        is_number = isinstance(self.typeof(index.name), types.Integer)
        is_checked = self.context.enable_boundscheck
        return _is_flat(self.typeof(array.name)) and is_number and not is_checked

    def _item_pointer(self, array: ir.Var, index: ir.Var) -> Any:
        builder, at = self.builder, self._as(index, types.intp)
        if self.typeof(index.name).signed:
            from_end = builder.add(at, self._member(array, "nitems"))
            at = builder.select(builder.icmp_signed("<", at, _ZERO), from_end, at)
        return builder.gep(self._member(array, "data"), [at])

    def lower_getitem(self, kind: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        if not self._is_simple_index(array, index):
            return super().lower_getitem(kind, expr, array, index, signature)
        pointer, dtype = self._item_pointer(array, index), self.typeof(array.name).dtype
        item = self.context.unpack_value(self.builder, dtype, pointer)
        return self.context.cast(self.builder, item, dtype, kind)

    def lower_setitem(self, array: Any, index: Any, item: Any, signature: Any) -> None:
        if not self._is_simple_index(array, index):
            super().lower_setitem(array, index, item, signature)
            return
        pointer, dtype = self._item_pointer(array, index), self.typeof(array.name).dtype
        self.context.pack_value(self.builder, dtype, self._as(item, dtype), pointer)

    def lower_expr(self, kind: Any, expr: ir.Expr) -> Any:
        if expr.op in ("pair_first", "pair_second"):
            return self._member(expr.value, expr.op.removeprefix("pair_"))
        if expr.op == "getiter" and self.typeof(expr.value.name) == types.range_state64_type:
            return self._begin_range(kind, expr.value)
        if expr.op == "iternext" and self.typeof(expr.value.name) == types.range_iter64_type:
            return self._next_in_range(kind, expr.value)
        if expr.op == "call" and self._callee(expr) is range and kind == types.range_state64_type:
            bounds = [self._as(argument, types.int64) for argument in expr.args]
            start, stop = bounds[:2] if len(bounds) > 1 else (_ZERO, bounds[0])
            step = bounds[2] if len(bounds) == 3 else _ONE
            return self._new(kind, start=start, stop=stop, step=step)
        return super().lower_expr(kind, expr)

    def _callee(self, call: ir.Expr) -> Any:
        return getattr(self.typeof(call.func.name), "typing_key", None)

    def _begin_range(self, kind: Any, bounds: ir.Var) -> Any:
        counter = cgutils.alloca_once(self.builder, cgutils.intp_t)
        self.builder.store(self._member(bounds, "start"), counter)
        stop, step = self._member(bounds, "stop"), self._member(bounds, "step")
        return self._new(kind, iter=counter, stop=stop, step=step)

    def _next_in_range(self, kind: Any, iterator: ir.Var) -> Any:
        builder, compare = self.builder, self.builder.icmp_signed
        counter, stop, step = (self._member(iterator, name) for name in ("iter", "stop", "step"))
        i = builder.load(counter)
        builder.store(builder.add(i, step, flags=["nsw"]), counter)
        is_rising = compare(">", step, _ZERO)
        is_within = builder.select(is_rising, compare("<", i, stop), compare(">", i, stop))
        return self._new(kind, first=i, second=is_within)


@register_pass(mutates_CFG=True, analysis_only=False)
class ShortLowering(NativeLowering):
    """Numba's lowering pass, with `_Lower` in place of its own class."""

    _name = __name__

    @property
    def lowering_class(self) -> type:
        return _Lower

    def run_pass(self, state: Any) -> Any:
        # In this order, a variable's one assignment is lowered before the blocks that read it.
        state.func_ir.blocks = ir_utils.rename_labels(state.func_ir.blocks)
        return super().run_pass(state)
