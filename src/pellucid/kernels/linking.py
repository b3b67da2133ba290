"""Compile a kernel's helpers only as part of the kernel.

Numba optimises every function and turns it into machine code, with a copy of all that it calls. So
a helper three calls deep goes through that four times, and only the last result ever runs.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.targetconfig import ConfigStack


class _LinkedOnly(JITCodeLibrary):
    """Instructions for callers to copy, with no machine code of their own."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # What Numba links into a caller.
        for function in _defined(self._shared_module):
            if function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr  # A caller may get several copies.
        for function in _defined(self._final_module):
            function.linkage = Linkage.available_externally  # LLVM emits nothing for these.


def _defined(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]


class KernelCompiler(Compiler):
    """Numba's `pipeline_class` for a function that Python calls."""

    def define_pipelines(self) -> Any:
        # A helper is compiled afresh for each set of options among its callers, even these, which
        # do not concern it. Changing this copy leaves the function's own options as they are.
        seen_by_helpers = ConfigStack().top()
        seen_by_helpers.no_cpython_wrapper = True
        seen_by_helpers.release_gil = False
        seen_by_helpers.forceinline = False
        return super().define_pipelines()


class HelperCompiler(KernelCompiler):
    """Numba's `pipeline_class` for a function that only compiled code calls."""

    def define_pipelines(self) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _LinkedOnly(codegen, self.state.func_id.func_qualname)
        return super().define_pipelines()
