"""Compiles a kernel with numba, to an object file that needs nothing of numba at run time.

This module's code is part of every key of the cache. So it is always in memory, and imports numba only when called.
"""

from collections.abc import Callable, Iterator
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from verishield.native.identity import describe, globals_read
from verishield.resources import progress

ENTRY = "verishield_kernel"
_MATHS = "asin", "atan", "sqrt", "tanh"
"""The C library's functions that numba calls by name. Every Python process has them."""


class Target(NamedTuple):
    """A processor, in LLVM's words."""

    triple: str
    cpu: str
    features: str

    def machine(self) -> Any:
        """LLVM's generator of code for it."""
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return binding.Target.from_triple(self.triple).create_target_machine(self.cpu, self.features, opt=3, jit=True)


def compile_kernel(function: Callable[..., int], arguments: tuple[object, ...], kinds: tuple[str, ...]) -> bytes:
    """An object file whose one symbol takes the address of the leaves of `arguments`, and calls `function`."""
    import numba

    progress.report("Compiling, on first use only", 0)
    scope: dict[str, Any] = {"kernel": _registered(function, describe(function))}
    call = _rebuild(arguments, enumerate(kinds), scope)
    # numba has no functions of variable arity. This text holds only counters, nothing of the user's.
    exec(f"def entry({', '.join(f'x{i}' for i in range(len(kinds)))}): return kernel({call})", scope)
    scalars = {"int": numba.int64, "never": numba.int64, "float": numba.float64}
    types = [scalars.get(kind) or numba.types.CPointer(numba.from_dtype(np.dtype(kind))) for kind in kinds]
    compiled = numba.cfunc(numba.int64(*types), error_model="numpy")(scope["entry"])
    # numba has tuned this IR for its own target, with vectors for which LLVM may have no instructions on another.
    target = Target(*numba.core.registry.cpu_target.target_context.codegen().magic_tuple())
    return _standalone(compiled.inspect_llvm() + _unpacking(compiled.native_name, kinds), target.machine())


def _unpacking(name: str, kinds: tuple[str, ...]) -> str:
    """An entry that takes the leaves as words in memory. ctypes would convert each one anew at every call."""
    types = [{"int": "i64", "never": "i64", "float": "double"}.get(kind, "ptr") for kind in kinds]
    loads = [
        f"%p{i} = getelementptr i64, ptr %w, i64 {i}\n%x{i} = load {kind}, ptr %p{i}\n" for i, kind in enumerate(types)
    ]
    call = f'%r = call i64 @"{name}"({", ".join(f"{kind} %x{i}" for i, kind in enumerate(types))})'
    return f"\ndefine i64 @{ENTRY}(ptr %w) {{\n{''.join(loads)}{call}\nret i64 %r\n}}\n"


def _rebuild(arguments: tuple[object, ...], leaves: Iterator[tuple[int, str]], scope: dict[str, Any]) -> str:
    """Python text that puts the leaves x0, x1, ... back into their named tuples."""
    parts = []
    for argument in arguments:
        if isinstance(argument, tuple):
            name = f"Tuple{len(scope)}"
            scope[name] = type(argument)
            parts.append(f"{name}({_rebuild(argument, leaves, scope)})")
        else:
            place, kind = next(leaves)
            parts.append(f"x{place}" + " * 0" * (kind == "never"))
    return ", ".join(parts)


@cache
def _registered(function: Any, _description: str) -> FunctionType:
    """A copy of a function that numba can call, with copies of its helpers.

    numba compiles a function object once. After a reload has changed what it reads, only a new one gives new code.
    """
    from numba.extending import intrinsic, overload, register_jitable

    scope = {"__name__": function.__module__} | {
        name: _registered(value, describe(value)) if isinstance(value, FunctionType) else value
        for name, value in globals_read(function).items()
    }
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    name = function.__module__, function.__name__
    if name == ("verishield.native.kernel", "prefetch"):
        hint = intrinsic(_prefetch)
        overload(copy, strict=False)(lambda array, index: lambda array, index: hint(array, index))
    elif name == ("verishield.native.kernel", "wrapped_product"):
        bits = function.__globals__["LOW_BITS"]
        overload(copy)(lambda left, right: lambda left, right: np.int64(np.uint64(left) * np.uint64(right)) & bits)
    else:
        register_jitable(error_model="numpy")(copy)
    return copy


def _prefetch(_context: Any, array: Any, index: Any) -> tuple[Any, Any]:
    import numba
    from llvmlite import ir

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = numba.core.cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [builder.bitcast(builder.gep(values[0], [values[1]]), pointer), word(0), word(3), word(1)])
        return context.get_dummy_value()

    return numba.void(array, numba.intp), emit


def _standalone(assembly: str, machine: Any) -> bytes:
    """Hide all but the entry, so that LLVM sees that nothing raises and drops the calls into Python."""
    from llvmlite import binding

    module = binding.parse_assembly(assembly)
    for value in [*module.functions, *module.global_variables]:
        if value.name != ENTRY and not value.is_declaration:
            value.linkage = "internal"
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    declared = [f.name for f in module.functions if f.is_declaration and f.name not in _MATHS]
    if needed := [name for name in declared if not name.startswith("llvm.")]:
        raise TypeError(f"a kernel may not raise or allocate, but this one needs {', '.join(needed)}")
    return bytes(machine.emit_object(module))
