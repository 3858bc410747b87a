"""The functions that a user's own operator is written with. See `conformance.operator`.

Most are the catalogue's operators, with the same parameters. An operator that uses one inherits its
customary formulas and its known mistakes.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from conformance.catalogue import OPERATORS
from conformance.composing import parts
from conformance.composing.values import Value, ball_of, is_condition, operand_of, with_own_names
from conformance.errors import unknown_name
from conformance.references import ball
from conformance.references.formats import FORMATS
from conformance.references.operators.attention import is_boolean
from conformance.references.operators.storage import stored_in


def _part(name: str) -> Callable[..., Value]:
    operator = OPERATORS[name]
    declared = inspect.signature(operator.definition).parameters
    signature = inspect.Signature(
        [
            inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=declared[key].default)
            for key in (*operator.inputs, *operator.parameters)
        ]
    )

    def read(key: str, value: Any) -> Any:
        if value is None or ball.Ball not in operator.kinds[key]:
            if isinstance(value, Value):
                raise TypeError(f"{key} of ops.{name} is a parameter, and cannot be an array.")
            return value
        operand = operand_of(value) if key in operator.scalars else ball_of(value)
        if key == "mask" and is_condition(value) and not is_boolean(ball_of(value)):
            # Attention adds any mask but a plain array of bools to its scores.
            return ball.with_slopes(ball.where(operand, 0, ball.constant(-math.inf)))
        return operand

    def function(*inputs: Any, **params: Any) -> Value:
        parts.current_trace()
        params = with_own_names(params)
        for key in params.keys() - signature.parameters.keys():
            raise unknown_name(f"parameter of ops.{name}", key, signature.parameters)
        given = signature.bind(*inputs, **params).arguments
        return Value(parts.part(name, **{key: read(key, value) for key, value in given.items()}))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The catalogue's `{name}`, as a step of a definition."
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


sum, mean, var, std, cumsum = map(_part, ("sum", "mean", "var", "std", "cumsum"))
max, min, logsumexp, vector_norm = map(_part, ("max", "min", "logsumexp", "vector_norm"))
l2_normalize, rms_norm, layer_norm = map(_part, ("l2_normalize", "rms_norm", "layer_norm"))
group_norm, instance_norm = map(_part, ("group_norm", "instance_norm"))
softmax, log_softmax, attention = map(_part, ("softmax", "log_softmax", "attention"))
matmul, conv2d, cosine_similarity = map(_part, ("matmul", "conv2d", "cosine_similarity"))
mse_loss, huber_loss, kl_div = map(_part, ("mse_loss", "huber_loss", "kl_div"))
relu, leaky_relu, elu, selu, gelu, silu = map(_part, ("relu", "leaky_relu", "elu", "selu", "gelu", "silu"))
mish, softplus, sigmoid, log_sigmoid = map(_part, ("mish", "softplus", "sigmoid", "log_sigmoid"))
hardswish, hardtanh = map(_part, ("hardswish", "hardtanh"))
maximum, minimum, clip, power, logaddexp = map(_part, ("maximum", "minimum", "clip", "power", "logaddexp"))
sqrt, rsqrt, exp, exp2, expm1 = map(_part, ("sqrt", "rsqrt", "exp", "exp2", "expm1"))
log, log2, log1p, erf, erfc = map(_part, ("log", "log2", "log1p", "erf", "erfc"))
sin, cos, arctan, sinh, cosh, tanh = map(_part, ("sin", "cos", "arctan", "sinh", "cosh", "tanh"))


def square(x: Any) -> Value:
    return Value(ball.square(ball_of(x)))


def abs(x: Any) -> Value:
    return Value(ball_of(x)).__abs__()


def isnan(x: Any) -> Value:
    return Value(ball.is_nan(ball_of(x)), True)


def where(condition: Any, a: Any, b: Any) -> Value:
    """As in PyTorch and JAX, a branch that is not taken still spoils the gradient if its slope is NaN."""
    if not is_condition(condition):
        raise TypeError("ops.where takes a condition first, such as x > 0 or a bool mask.")
    return Value(ball.where(*map(ball_of, (condition, a, b))), is_condition(a) and is_condition(b))


def concatenate(values: Sequence[Any], axis: int = 0) -> Value:
    pieces = list(map(ball_of, values))
    axis = normalize_axis_index(axis, pieces[0].ndim)
    if len({(each.ndim, *each.shape[:axis], *each.shape[axis + 1 :]) for each in pieces}) > 1:
        raise ValueError(f"Shapes {[each.shape for each in pieces]} differ outside axis {axis}.")
    pieces = [each for each in pieces if each.shape[axis]] or pieces[:1]
    ends = np.cumsum([each.shape[axis] for each in pieces])
    places, whole = np.arange(ends[-1]), pieces[0]
    for piece, end in zip(pieces if len(pieces) > 1 else (), ends, strict=False):
        start = end - piece.shape[axis]
        # Repeated in turn, so that no element has many readers in the reverse pass.
        spread = piece.take({axis: ball.along_axis((places - start) % (end - start), axis, piece.ndim)})
        is_own = ball.along_axis((places >= start).astype(np.uint8), axis, piece.ndim)
        whole = ball.where(is_own, spread, whole) if start else spread
    return Value(whole, all(map(is_condition, values)))


def stop_gradient(x: Any) -> Value:
    return Value(ball.with_slopes(ball_of(x)), is_condition(x))


def stored(x: Any) -> Value:
    """x, which a kernel may round to the first array's dtype here, and so too its gradient."""
    narrow, value = FORMATS[parts.current_trace().dtype], ball_of(x)
    return Value(ball.with_gradient(stored_in(narrow, value), [value], lambda g: [stored_in(narrow, g)]))


__all__ = [
    "Value",
    *sorted(
        name
        for name, each in globals().items()
        if inspect.isfunction(each) and each.__module__ == __name__ and not name.startswith("_")
    ),
]

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "reciprocal": "1 / x", "dot": "@"}


def __getattr__(name: str) -> Any:
    if name in _SYMBOLS:
        raise AttributeError(f"There is no ops.{name}. Write {_SYMBOLS[name]}.")
    if name in OPERATORS:
        raise AttributeError(
            f"{name} cannot be a step of a definition, since it is known to be right only on exact inputs. "
            "Check it on its own, or write it out."
        )
    raise AttributeError(str(unknown_name("function of conformance.ops", name, __all__)))
