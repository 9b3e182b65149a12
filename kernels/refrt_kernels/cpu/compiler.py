"""From Python to an object file. Numba translates, and LLVM optimises for this very processor."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core import codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from refrt_kernels import routines, scalars
from refrt_kernels.cpu import functions, host, intrinsics, vectors

_TYPES = [
    "boolean",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float32",
    "float64",
]


@functools.cache
def namespace() -> dict[str, Any]:
    """The names that a generated kernel can use."""
    names = {name: getattr(numba, name) for name in _TYPES} | {"inf": np.inf, "min": intrinsics.smaller}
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
    body = ["%status = getelementptr i64, ptr %table, i64 -1"]
    arguments, signature = (
        ["i64 %begin", "i64 %end", "ptr %status"],
        [types.int64, types.int64, intrinsics.WORDS],
    )
    word = 0
    for k, parameter in enumerate(parameters):
        is_pointer = parameter != "number"
        for _ in range(1 + is_pointer):
            body += [
                f"%at{word} = getelementptr i64, ptr %words, i64 {word}",
                f"%w{word} = load i64, ptr %at{word}",
            ]
            word += 1
        if is_pointer:
            body += [
                f"%slot{k} = getelementptr ptr, ptr %table, i64 %w{word - 2}",
                f"%base{k} = load ptr, ptr %slot{k}",
                f"%p{k} = getelementptr i8, ptr %base{k}, i64 %w{word - 1}",
            ]
        arguments.append(f"ptr %p{k}" if is_pointer else f"i64 %w{word - 1}")
        element = {"bool": "uint8", "float16": "uint16"}.get(parameter, parameter)
        signature.append(types.CPointer(getattr(types, element)) if is_pointer else types.int64)
    heading = f"{symbol}(ptr %words, ptr %table, i64 %begin, i64 %end)"
    return _object_file(names["kernel"], signature, heading, body, arguments, unroll)


def compile_function(symbol: str, function: Callable[..., int]) -> bytes:
    """A function of integers, with the same signature in C."""
    arguments = [f"i64 %{name}" for name in inspect.signature(function).parameters]
    heading = f"{symbol}({', '.join(arguments)})"
    return _object_file(function, [types.int64] * len(arguments), heading, [], arguments, unroll=False)


@global_compiler_lock
def _object_file(
    function: Callable[..., Any],
    signature: list[Any],
    heading: str,
    body: list[str],
    arguments: list[str],
    unroll: bool,
) -> bytes:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    # To vectorise, LLVM must know that a kernel never reads through one pointer what another has written.
    flags.noalias = flags.forceinline = True
    flags.error_model = "numpy"
    contexts = cpu_target.typing_context, cpu_target.target_context
    library = _Unoptimised(cpu_target.target_context.codegen(), function.__name__)
    name = compiler.compile_extra(
        *contexts, function, signature, None, flags, {}, library
    ).fndesc.mangled_name
    library.finalize()
    # Numba's own convention puts two pointers first: for the result, and for an exception.
    call = f'call i32 @"{name}"({", ".join(["ptr %result", "ptr %error", *arguments])})'
    lines = [
        "%result = alloca i64",
        "%error = alloca ptr",
        *body,
        call,
        "%r = load i64, ptr %result",
        "ret i64 %r",
    ]
    module = llvm.parse_assembly(
        "\n".join([library.get_llvm_str(), f"define i64 @{heading} {{", *lines, "}"])
    )
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and not heading.startswith(f"{value.name}("):
            value.linkage = "internal"
    machine = host.target_machine()
    options = llvm.create_pipeline_tuning_options(2)
    options.loop_vectorization = options.loop_interleaving = True
    options.loop_unrolling = unroll
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)
