"""Machine operations that Numba does not spell, for the sweep and the sort."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LINE = 64  # bytes
_WORD, _HALF_WORD = ir.IntType(64), ir.IntType(32)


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


def _exchange(typing: Any, low: Any, high: Any, like: Any) -> Any:
    """Order, lane by lane, the cache lines at two addresses. They hold unsigned integers as `like` does."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        line = ir.VectorType(ir.IntType(like.dtype.bitwidth), 8 * LINE // like.dtype.bitwidth)
        places = [builder.inttoptr(address, line.as_pointer()) for address in values[:2]]
        a, b = (builder.load(place, align=1) for place in places)
        is_less = builder.icmp_unsigned("<", a, b)
        builder.store(builder.select(is_less, a, b), places[0], align=1)
        builder.store(builder.select(is_less, b, a), places[1], align=1)

    return types.void(types.int64, types.int64, like), generate


pointer, prefetch, call, exchange = map(intrinsic, (_pointer, _prefetch, _call, _exchange))
