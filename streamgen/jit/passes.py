"""Changes to numba's compiler pipeline that make kernels faster to call and to compile."""

from types import SimpleNamespace
from typing import Any, cast

from numba.core import codegen, compiler, ir, types
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.typed_passes import AnnotateTypes

# These IR operations return a member or a view of an existing value, and allocate nothing.
_BORROWING_OPERATIONS = {
    *("getattr", "getitem", "static_getitem", "build_tuple", "cast", "null"),
    *("getiter", "iternext", "pair_first", "exhaust_iter"),
}


@cast(Any, register_pass)(mutates_CFG=False, analysis_only=True)
class _RefcountElisionPass(AnalysisPass):
    """Disables numba's reference counting in a kernel that neither allocates nor returns an array.

    Counting costs two atomic operations for each array of each call, and an allocation in a call
    from Python. Without this pass, GDA is 11% to 14% slower per sample.
    """

    _name = "refcount_elision"

    def __init__(self) -> None:
        cast(Any, AnalysisPass).__init__(self)

    def run_pass(self, state: Any) -> bool:
        owned_types = [state.return_type] + [
            state.typemap[assignment.target.name]
            for block in state.func_ir.blocks.values()
            for assignment in block.find_insts(ir.Assign)
            if isinstance(assignment.value, ir.Expr)
            and assignment.value.op not in _BORROWING_OPERATIONS
        ]
        data_models = state.targetctx.data_model_manager
        if not any(
            data_models[numba_type].contains_nrt_meminfo()
            and not isinstance(numba_type, types.IteratorType)
            for numba_type in owned_types
        ):
            state.targetctx = state.targetctx.subtarget(enable_nrt=False)
            vars(state.targetctx).pop("nrt", None)  # a cached property, which would still count
        return False


class EntryPointCompiler(compiler.Compiler):
    """Compiles a kernel for calls from Python."""

    def define_pipelines(self) -> Any:
        (pass_manager,) = cast(Any, super()).define_pipelines()
        pass_manager.add_pass_after(_RefcountElisionPass, AnnotateTypes)
        pass_manager.finalize()
        return [pass_manager]


class CalleeCompiler(EntryPointCompiler):
    """Compiles a kernel for calls from other kernels."""

    def define_pipelines(self) -> Any:
        state: Any = self.state
        state.library = cast(Any, _UnassembledLibrary)(state.targetctx.codegen(), "callee")
        return super().define_pipelines()


class _UnassembledLibrary(codegen.JITCodeLibrary):
    """A callee's LLVM IR, which is optimized and assembled only as a part of its entry point.

    numba would do both for each callee, and again for each of its direct and indirect callers.
    That takes GDA's compile time from 14 s to 27 s.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """After finalization numba only calls `set_env`, which needs an assembled address."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen
