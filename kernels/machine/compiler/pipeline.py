"""Numba's pipeline, cut down so that the first call compiles sooner.

Numba optimises every function three times and makes machine code of it, and then does all that
again inside each caller. Here a helper gets only two cheap clean-up passes. A kernel is optimised
once, with its helpers linked in and private to it.
"""

import gc
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core import config, registry, serialize, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_machinery import PassManager
from numba.core.runtime import rtsys

from .lowering import ShortLowering
from .min_max import InlineMinMax
from .pruning import PruneByVariant

_WRAPPERS = "cfunc.", "_ZN7cpython"  # The prefixes of the names of Numba's wrapper functions.

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    PruneByVariant,
    InlineMinMax,
    untyped_passes.GenericRewrites,
    untyped_passes.InlineInlinables,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.AnnotateTypes,
    ShortLowering,
    typed_passes.NoPythonBackend,
)
"""The passes that kernels need. Numba's others serve closures, `with` and array expressions."""


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Turn Numba's many stack slots into values, which leaves far less to link."""
        module.data_layout = self._codegen._data_layout
        builder = self._codegen._pass_builder(opt=1)
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)


class _HelperLibrary(_Library):
    """The code of a helper, which is only linked into kernels and never compiled alone."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return self  # Numba calls only `set_env` on the result.

    def set_env(self, name: str, environment: Any) -> None:
        """Do nothing, since a helper has no machine code to link to its Python objects."""


class _KernelLibrary(_Library):
    """The code of a kernel. It exports only the wrapper through which the kernel is called."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and not function.name.startswith(_WRAPPERS):
                function.linkage = "internal"
        options = llvm.create_pipeline_tuning_options(speed_level=int(vars(config)["OPT"]))
        options.loop_vectorization = bool(vars(config)["LOOP_VECTORIZE"])
        options.slp_vectorization = bool(vars(config)["SLP_VECTORIZE"])
        # Unrolling would take 40% of LLVM's time, and gains nothing on the traced loops.
        options.loop_unrolling = options.loop_interleaving = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _Pipeline(Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        is_helper = state.flags.no_cpython_wrapper and state.flags.no_cfunc_wrapper
        kind = _HelperLibrary if is_helper else _KernelLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        if state.flags.auto_parallel.enabled:
            return super().define_pipelines()
        passes = PassManager("fasthmm")
        passes._ENFORCING = False  # Numba would analyse the function again after each pass.
        for each in _PASSES:
            passes.add_pass(each)
        passes.finalize()
        return [passes]


class _Dispatcher(registry.CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Treat constants as ordinary values, or Numba would compile a helper for each one."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


def dispatcher(function: Any, **options: Any) -> Any:
    """Like `numba.njit`, with this pipeline.

    It ignores NUMBA_DISABLE_JIT, because the interpreter cannot run a kernel.
    """
    options = {"nopython": True, "boundscheck": None, **options}
    return _Dispatcher(function, targetoptions=options, pipeline_class=_Pipeline)


@contextmanager
def _compiling() -> Iterator[None]:
    """Turn the JIT on and the garbage collector off.

    Numba compiles its own built-ins with `njit`, which NUMBA_DISABLE_JIT would prevent. Collecting
    garbage would take a tenth of the time.
    """
    settings = vars(config)
    was_disabled, was_collecting = settings["DISABLE_JIT"], gc.isenabled()
    settings["DISABLE_JIT"] = False
    gc.disable()
    try:
        yield
    finally:
        settings["DISABLE_JIT"] = was_disabled
        if was_collecting:
            gc.enable()


@contextmanager
def _remembering_signatures() -> Iterator[None]:
    """Cache the type of each call. Numba would search all its templates again for each `a + b`."""
    resolve, known = types.BaseFunction.get_call_type, {}

    def resolve_once(function: Any, context: Any, args: Any, keywords: Any) -> Any:
        key = function, tuple(args), tuple(dict(keywords).items())
        if key not in known:
            known[key] = resolve(function, context, args, keywords)
        return known[key]

    types.BaseFunction.get_call_type = resolve_once
    try:
        yield
    finally:
        types.BaseFunction.get_call_type = resolve


def build(function: Any, signature: Any, options: dict[str, Any]) -> CompileResult:
    """Compile a kernel. The caller holds Numba's compiler lock."""
    with _compiling(), _remembering_signatures():
        compiler = dispatcher(function, **options)
        compiler.compile(signature)
    [result] = compiler.overloads.values()
    return result


def dumps(result: CompileResult) -> bytes | None:
    """The code as bytes, or None if it holds addresses, which mean nothing to another process."""
    return None if result.library.has_dynamic_globals else serialize.dumps(result._reduce())


def loads(content: bytes) -> CompileResult:
    context = registry.cpu_target.target_context
    rtsys.initialize(context)
    return CompileResult._rebuild(context, *pickle.loads(content))
