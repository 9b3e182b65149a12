"""From Python to an object file. Numba translates, and LLVM optimises for this very processor."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba import types
from numba.core import codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from refrt_kernels import routines, scalars
from refrt_kernels.cpu import functions, host, intrinsics, machine, vectors
from refrt_kernels.cpu.addresses import WORDS
from refrt_kernels.quick_typing import calls_typed_once

_ENTRY = """
define i64 @{symbol}({parameters}) {{
  %result = alloca i64
  %error = alloca ptr
  {unpacking}
  call i32 @"{function}"(ptr %result, ptr %error, {arguments})
  %returned = load i64, ptr %result
  ret i64 %returned
}}
"""
"""A C function round one of Numba's, which first takes pointers for its result and for an exception."""
_STATUS = "%status = getelementptr i64, ptr %table, i64 -1"
_WORD = "%at{k} = getelementptr i64, ptr %words, i64 {k}  %word{k} = load i64, ptr %at{k}"
_POINTER = """
  %slot{k} = getelementptr ptr, ptr %table, i64 %word{k}
  %base{k} = load ptr, ptr %slot{k}
  %pointer{k} = getelementptr i8, ptr %base{k}, i64 %word{next}
"""
_MARKED_LOOP = re.compile(r"call void @llvm.donothing\(\).*?br label \S+", re.DOTALL)
"""From `interleave()` to the jump that closes its loop. LLVM looks for hints on that jump."""
_HINT = '!999999 = distinct !{!999999, !{!"llvm.loop.interleave.count", i32 4}}'


@functools.cache
def namespace() -> dict[str, Any]:
    """The names that a generated kernel can use."""
    names: dict[str, Any] = {type.name: type for type in types.number_domain}
    names |= {"boolean": types.boolean, "inf": np.inf, "min": intrinsics.smaller}
    for module in (scalars, routines):
        for name, function in inspect.getmembers(module, inspect.isfunction):
            names[name] = register_jitable(**functions.OPTIONS)(function)
    for module in (intrinsics, vectors, functions):
        names |= {name: value for name, value in vars(module).items() if callable(value)}
    return names | functions.FROM_LLVM | functions.FROM_C


class _Unoptimised(codegen.JITCodeLibrary):
    """Only collects the code. Numba would optimise it and make machine code, and we would do both again."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compile_kernel(symbol: str, text: str, parameters: Sequence[str], unroll: bool) -> bytes:
    """The entry point is `symbol(words, table, begin, end)`, and the status word is `table[-1]`.

    `words` has the arguments: one word for an integer, and a slot and a byte offset for a pointer.
    """
    names = dict(namespace())
    exec(compile(text, "<generated kernel>", "exec"), names)
    arguments = [("i64 %begin", types.int64), ("i64 %end", types.int64), ("ptr %status", WORDS)]
    pointers, k = [], 0
    for parameter in parameters:
        if parameter == "number":
            arguments.append((f"i64 %word{k}", types.int64))
            k += 1
        else:
            element = getattr(types, {"bool": "uint8", "float16": "uint16"}.get(parameter, parameter))
            arguments.append((f"ptr %pointer{k}", types.CPointer(element)))
            pointers.append(_POINTER.format(k=k, next=k + 1))
            k += 2
    passed, signature = zip(*arguments)
    code, function = _translated(names["kernel"], signature)
    entry = _ENTRY.format(
        symbol=symbol,
        parameters="ptr %words, ptr %table, i64 %begin, i64 %end",
        unpacking="\n".join([_STATUS, *(_WORD.format(k=word) for word in range(k)), *pointers]),
        function=function,
        arguments=", ".join(passed),
    )
    code, marks = _MARKED_LOOP.subn(r"\g<0>, !llvm.loop !999999", code)
    return _object_file(code + entry + (_HINT if marks else ""), symbol, unroll)


def compile_machine(symbol: str, which: str) -> bytes:
    """A function of `machine`. It takes two integers, and has the same signature in C."""
    (code, name), both = _translated(getattr(machine, which), [types.int64] * 2), "i64 %a, i64 %b"
    entry = _ENTRY.format(symbol=symbol, parameters=both, unpacking="", function=name, arguments=both)
    return _object_file(code + entry, symbol, unroll=False)


@calls_typed_once()
def _translated(function: Callable[..., Any], signature: Sequence[Any]) -> tuple[str, str]:
    """The function in LLVM's language, and its name there."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    # To vectorise, LLVM must know that a kernel never reads through one pointer what another has written.
    flags.noalias = flags.forceinline = True
    flags.error_model = "numpy"
    contexts = cpu_target.typing_context, cpu_target.target_context
    library = _Unoptimised(cpu_target.target_context.codegen(), function.__name__)
    result = compiler.compile_extra(*contexts, function, signature, None, flags, {}, library)
    library.finalize()
    return library.get_llvm_str(), result.fndesc.mangled_name


@global_compiler_lock
def _object_file(code: str, symbol: str, unroll: bool) -> bytes:
    module = llvm.parse_assembly(code)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"  # So that it is inlined and dropped.
    processor = host.target_machine()
    options = llvm.create_pipeline_tuning_options(2)
    options.loop_vectorization = options.loop_interleaving = True
    options.loop_unrolling = unroll
    passes = llvm.create_pass_builder(processor, options)
    passes.getModulePassManager().run(module, passes)
    # To save registers, LLVM would sort the instructions of interleaved vectors apart again.
    llvm.set_option("refrt", f"--misched-regpressure={int(_HINT not in code)}")
    try:
        return processor.emit_object(module)
    finally:
        llvm.set_option("refrt", "--misched-regpressure=1")
