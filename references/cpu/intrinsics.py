"""Machine operations that Numba does not spell: what generated kernels and the sweep call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_DOUBLE, _WORD, _HALF_WORD = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
_EXPONENT_BITS = 0x7FF << 52


def _llvm(name: str, arity: int) -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = builder.module.declare_intrinsic(
            f"llvm.{name}", [_DOUBLE], ir.FunctionType(_DOUBLE, [_DOUBLE] * arity)
        )
        return builder.call(function, arguments)

    return types.float64(*[types.float64] * arity), generate


def _unary(name: str) -> Any:
    return intrinsic(lambda typing, x: _llvm(name, 1))


fabs, sqrt, floor, rint = map(_unary, ("fabs", "sqrt", "floor", "rint"))
copysign = intrinsic(lambda typing, a, b: _llvm("copysign", 2))
fma = intrinsic(lambda typing, a, b, c: _llvm("fma", 3))


def _where(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    """A selection with no branch, which keeps a kernel one basic block and so quick to compile."""
    signature = types.float64(types.boolean, types.float64, types.float64)
    return signature, lambda context, builder, signature, arguments: builder.select(*arguments)


def _binade(typing: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(
            builder.and_(builder.bitcast(arguments[0], _WORD), _WORD(_EXPONENT_BITS)), _DOUBLE
        )

    return types.float64(types.float64), generate


def _exponent(typing: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        biased = builder.trunc(builder.lshr(builder.bitcast(arguments[0], _WORD), _WORD(52)), _HALF_WORD)
        return builder.sitofp(builder.sub(biased, _HALF_WORD(1023)), _DOUBLE)

    return types.float64(types.float64), generate


def _pointer(typing: Any, address: Any, element: Any) -> Any:
    result = types.CPointer(element.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, element), generate


def _prefetch(typing: Any, address: Any) -> Any:
    """Start reading a cache line. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte = ir.IntType(8).as_pointer()
        prototype = ir.FunctionType(ir.VoidType(), [byte, *[_HALF_WORD] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], prototype)
        builder.call(function, [builder.inttoptr(arguments[0], byte), *map(_HALF_WORD, (0, 3, 1))])

    return types.void(types.int64), generate


def _call(typing: Any, function: Any, arguments: Any) -> Any:
    """Call the compiled kernel at an address. Every kernel takes only 64-bit integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        prototype = ir.FunctionType(ir.VoidType(), [_WORD] * len(arguments))
        words = [builder.extract_value(values[1], position) for position in range(len(arguments))]
        builder.call(builder.inttoptr(values[0], prototype.as_pointer()), words)

    return types.void(types.int64, types.UniTuple(types.int64, len(arguments))), generate


where, binade, exponent, pointer = map(intrinsic, (_where, _binade, _exponent, _pointer))
prefetch, call = map(intrinsic, (_prefetch, _call))
