"""Kernels that a graph can call. Each has an entry point that reads its arguments from a record of 64-bit words.

A record starts with the address for the kernel's results. An array then takes its address, shape and strides. A scalar
takes an address to read a float64 from, and a float64 to use if that address is 0.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, compiler, compiler_machinery, lowering, sigutils, typed_passes, types

from sb3_ext._jit import compile_kernel, numba_options

ENTRY_SIGNATURE = types.int64(types.int64)
"""An entry point takes the address of a record. It returns 0 if the kernel returned ``False``, and otherwise 1."""

_WORD, _DOUBLE = ir.IntType(64), ir.DoubleType()


class GraphKernel:
    """It is compiled or loaded when a graph first uses it. It returns nothing, float64s, or whether to go on."""

    def __init__(self, function: Callable[..., Any], signature: str, options: dict[str, Any]) -> None:
        self._name, self._signature = function.__name__, signature
        self._dispatcher = numba.njit(pipeline_class=_Compiler, no_cpython_wrapper=True, **options)(function)

    @cached_property
    def address(self) -> int:
        compile_kernel(self._dispatcher, self._signature)
        (compiled,) = self._dispatcher.overloads.values()
        return int(compiled.library.get_pointer_to_function(_entry_name(compiled.fndesc)))

    @cached_property
    def n_results(self) -> int:
        _, returned = sigutils.normalize_signature(self._signature)
        return len(returned) if isinstance(returned, numba.types.UniTuple) else int(returned == types.float64)

    @cached_property
    def _arrays(self) -> list[tuple[np.dtype[Any], int, bool] | None]:
        """The dtype and the number of axes of each array parameter, and whether it must be contiguous."""
        return [
            (np.dtype(str(each.dtype)), each.ndim, each.layout == "C") if isinstance(each, types.Array) else None
            for each in sigutils.normalize_signature(self._signature)[0]
        ]

    def record(self, arguments: Sequence[Any], results: np.ndarray) -> np.ndarray:
        """Return the record for a call. A scalar is a number, or a float64 array of one element that is read late."""
        words = [results.ctypes.data]
        for index, (given, expected) in enumerate(zip(arguments, self._arrays, strict=True)):
            if expected is None and not isinstance(given, np.ndarray):
                words += 0, *struct.unpack("q", struct.pack("d", given))
            elif expected is None and given.dtype == np.float64 and given.size == 1:
                words += given.ctypes.data, 0
            elif expected and (given.dtype, given.ndim) == expected[:2] and given.flags.c_contiguous >= expected[2]:
                words += given.ctypes.data, *given.shape, *given.strides
            else:
                raise TypeError(f"argument {index} does not fit {self._name}, whose signature is {self._signature}")
        return np.array(words, np.int64)


def graph_kernel(
    signature: str, *, reorder: bool = False, checked: bool = False
) -> Callable[[Callable[..., Any]], GraphKernel]:
    """Make a function a kernel for ``Graph.add``. The options are those of ``_jit.kernel``."""
    return lambda function: GraphKernel(function, signature, {"boundscheck": checked, **numba_options(reorder)})


def _entry_name(description: Any) -> str:
    return f"{description.llvm_func_name}.entry"


def _unpack(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """Generate the code that reads one argument. ``words`` gives pointers to the record's next words."""
    address = builder.load(next(words))
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        shape, strides = ([builder.load(next(words)) for _ in range(kind.ndim)] for _ in range(2))
        data, itemsize = builder.inttoptr(address, array.data.type), np.dtype(str(kind.dtype)).itemsize
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
        return array._getvalue()
    pointer = _DOUBLE.as_pointer()
    is_constant = builder.icmp_signed("==", address, _WORD(0))
    source = builder.select(is_constant, builder.bitcast(next(words), pointer), builder.inttoptr(address, pointer))
    return context.cast(builder, builder.load(source), types.float64, kind)


class _Lower(lowering.Lower):  # type: ignore[misc]
    def create_cfunc_wrapper(self) -> None:
        """Add the entry point to the kernel's library, in place of Numba's wrapper for callers in C."""
        context, convention, described = self.context, self.context.call_conv, self.fndesc
        module = context.create_module("entry")
        callee_type = convention.get_function_type(described.restype, described.argtypes)
        callee = ir.Function(module, callee_type, described.llvm_func_name)
        entry_type = convention.get_function_type(ENTRY_SIGNATURE.return_type, ENTRY_SIGNATURE.args)
        entry = ir.Function(module, entry_type, _entry_name(described))
        builder = ir.IRBuilder(entry.append_basic_block())

        record = builder.inttoptr(convention.get_arguments(entry)[0], _WORD.as_pointer())
        words = (builder.gep(record, [_WORD(index)]) for index in range(2**31))
        results = builder.inttoptr(builder.load(next(words)), _DOUBLE.as_pointer())
        arguments = [_unpack(context, builder, kind, words) for kind in described.argtypes]
        status, returned = convention.call_function(
            builder, callee, described.restype, described.argtypes, arguments, attrs=("noinline",)
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        if described.restype == types.float64:
            builder.store(returned, results)
        elif isinstance(described.restype, numba.types.UniTuple):
            for index, value in enumerate(cgutils.unpack_tuple(builder, returned)):
                builder.store(value, builder.gep(results, [_WORD(index)]))
        goes_on = builder.zext(returned, _WORD) if described.restype == types.boolean else _WORD(1)
        convention.return_value(builder, goes_on)
        self.library.add_ir_module(module)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "sb3_ext_lowering"
    lowering_class = _Lower


class _Compiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_Lowering if each is typed_passes.NativeLowering else each, text) for each, text in manager.passes
        ]
        manager.finalize()
        return [manager]
