"""`Value`: a `Ball` as users' definitions see it, with Python's operators and NumPy's indexing.

The engine tells `Ball`s apart with `==`, so on a bare one `x == 0` would silently be False.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from conformance.composing.parts import part
from conformance.composing.substitutes import absolute
from conformance.references.ball import Axes, Ball, Operand, Shape, apply, as_ball, constant, square, where
from conformance.references.operators import lines
from conformance.references.primitives import STORED

USE_OPS = "Use the functions of conformance.ops, not those of NumPy, PyTorch, JAX or math."
_ALIASES = {"dim": "axis", "keepdim": "keepdims"}


def operand_of(given: Any) -> Operand:
    """A number stays one. A table of numbers is a constant that an implementation may round."""
    if isinstance(given, Value):
        return given.ball
    array = (
        np.asarray(given) if isinstance(given, int | float | list | tuple | np.ndarray | np.generic) else None
    )
    if array is None or array.dtype.kind not in "biuf":
        raise TypeError(f"A step takes values, numbers and NumPy arrays, not {type(given).__name__}.")
    if not array.ndim:
        return float(array) if np.isfinite(array) else constant(float(array))
    exact = constant(array.astype(np.float64))
    return exact if array.dtype.kind == "b" else apply(STORED, exact)


def ball_of(given: Any) -> Ball:
    return as_ball(operand_of(given))


def is_condition(given: Any) -> bool:
    return given.is_condition if isinstance(given, Value) else np.asarray(given).dtype.kind == "b"


def with_own_names(keywords: dict[str, Any]) -> dict[str, Any]:
    return {_ALIASES.get(name, name): value for name, value in keywords.items()}


def _binary(step: Callable[[Ball, Operand], Ball], condition: bool = False) -> Callable[[Value, Any], Value]:
    return lambda self, other: Value(step(self.ball, operand_of(other)), condition)


def _logical(step: Callable[[Ball, Ball], Ball]) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        if not (self.is_condition and is_condition(other)):
            raise TypeError("& and | take conditions, each in parentheses: (x > 0) & (x < 1).")
        return Value(step(self.ball, ball_of(other)), True)

    return method


def _reduction(name: str) -> Callable[..., Value]:
    def method(self: Value, axis: Axes = None, keepdims: bool = False, **params: Any) -> Value:
        return Value(part(name, x=self.ball, **{"axis": axis, "keepdims": keepdims} | with_own_names(params)))

    return method


def _power(x: Operand, y: Operand) -> Ball:
    if isinstance(x, Ball) and y in (1, 2, 0.5, -0.5):  # kernels do not call pow for these
        return x if y == 1 else square(x) if y == 2 else part("sqrt" if y == 0.5 else "rsqrt", x=x)
    return part("power", x=x, y=y)


def _numbers(given: tuple[Any, ...]) -> list[int]:
    """From f(2, 3) or f((2, 3))."""
    return list(map(operator.index, given[0] if given and isinstance(given[0], tuple | list) else given))


class Value:
    """An array inside a definition. It has a shape, and no numbers yet."""

    def __init__(self, ball: Ball, is_condition: bool = False) -> None:
        self.ball, self.is_condition = ball, is_condition

    @property
    def shape(self) -> Shape:
        return self.ball.shape

    @property
    def ndim(self) -> int:
        return self.ball.ndim

    @property
    def size(self) -> int:
        return self.ball.size

    def __repr__(self) -> str:
        return f"Value(shape={self.shape})"

    __add__ = __radd__ = _binary(operator.add)
    __mul__ = __rmul__ = _binary(operator.mul)
    __sub__, __rsub__ = _binary(operator.sub), _binary(lambda a, b: b - a)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(lambda a, b: b / a)
    __pow__, __rpow__ = _binary(_power), _binary(lambda a, b: _power(b, a))
    __matmul__ = _binary(lambda a, b: part("matmul", x=a, y=as_ball(b)))
    __rmatmul__ = _binary(lambda a, b: part("matmul", x=as_ball(b), y=a))
    __lt__, __gt__ = _binary(operator.lt, True), _binary(operator.gt, True)
    __le__ = _binary(lambda a, b: where(a < b, 1, a.equals(b)), True)
    __ge__ = _binary(lambda a, b: where(a > b, 1, a.equals(b)), True)
    __eq__ = _binary(Ball.equals, True)  # type: ignore[assignment]
    __ne__ = _binary(lambda a, b: where(a.equals(b), 0, 1), True)  # type: ignore[assignment]
    __and__ = __rand__ = _logical(lambda a, b: where(a, b, 0))
    __or__ = __ror__ = _logical(lambda a, b: where(a, 1, b))
    sum, mean, max, min, var, std = map(_reduction, ("sum", "mean", "max", "min", "var", "std"))

    def __neg__(self) -> Value:
        return Value(-self.ball)

    def __abs__(self) -> Value:
        return Value(absolute(self.ball))

    def __invert__(self) -> Value:
        if not self.is_condition:
            raise TypeError("~ takes a condition, such as x > 0 or a bool mask.")
        return Value(where(self.ball, 0, 1), True)

    def _moved(self, ball: Ball) -> Value:
        return Value(ball, self.is_condition)

    def reshape(self, *shape: Any) -> Value:
        # NumPy works out a -1, and refuses a wrong size.
        return self._moved(self.ball.reshape(np.broadcast_to(0, self.shape).reshape(_numbers(shape)).shape))

    def swapaxes(self, first: int, second: int) -> Value:
        order = list(range(self.ndim))
        first, second = normalize_axis_tuple((first, second), self.ndim, allow_duplicate=True)
        order[first], order[second] = second, first
        return self._moved(self.ball.view(order))

    @property
    def T(self) -> Value:
        return self._moved(self.ball.view(range(self.ndim)[::-1]))

    @property
    def mT(self) -> Value:
        return self.swapaxes(-2, -1)

    def __getitem__(self, index: Any) -> Value:
        keys = list(index) if isinstance(index, tuple) else [index]
        if not all(key is None or key is ... or type(key) in (int, slice) for key in keys):
            raise TypeError(
                "An index holds whole numbers, slices, None and ... only. To mask, use ops.where."
            )
        shape = np.broadcast_to(0, self.shape)[index].shape  # NumPy refuses what is out of range
        keys = [key for key in keys if key is not None]
        place = keys.index(...) if ... in keys else len(keys)
        keys[place : place + 1] = [slice(None)] * (self.ndim - len(keys) + (... in keys))
        ball = self.ball
        for axis, key in enumerate(keys):
            if key != slice(None):
                ball = lines.part(ball, axis, key if isinstance(key, slice) else slice(key, key + 1 or None))
        return self._moved(ball.reshape(shape))

    def __len__(self) -> int:
        return self.shape[normalize_axis_index(0, self.ndim)]

    def __iter__(self) -> Iterator[Value]:
        return (self[place] for place in range(len(self)))

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("float", "to", "astype", "type_as", "half", "bfloat16", "double", "dtype"):
            raise AttributeError(
                f"A definition is exact and has no dtypes, so leave out .{name}. "
                "Where a kernel may round to the arrays' dtype, write ops.stored(x)."
            )
        raise AttributeError(
            f"A value has no .{name}. It has sum, mean, var, std, max, min, reshape, swapaxes, T, mT and "
            "indexing, and the rest is in conformance.ops."
        )

    def __bool__(self) -> NoReturn:
        raise TypeError("A definition cannot branch on a value. Use ops.where, ops.maximum or ops.minimum.")

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("A value cannot be changed in place. Use ops.where or ops.concatenate.")

    def _refuse(*given: Any, **keywords: Any) -> NoReturn:
        raise TypeError(f"A value holds no numbers yet. {USE_OPS}")

    __array__ = __array_function__ = __float__ = __int__ = __jax_array__ = _refuse
    __torch_function__ = classmethod(_refuse)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Value:
        """NumPy comes here for `array * value` too."""
        if ufunc not in _OPERATORS or method != "__call__" or keywords:
            self._refuse()
        first, second = operands
        if not isinstance(first, Value):
            first = Value(ball_of(first), is_condition(first))
        result: Value = _OPERATORS[ufunc](first, second)
        return result


_OPERATORS: dict[Any, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.matmul: operator.matmul,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
}
