"""Composed weighted averages and cosines, for libraries that lack them."""

import math

import numpy as np

from .binding import Binding, Call, Unsupported, literal, resolve_axes
from .dialect import Dialect, Formula, common_float, reduce, working_dtype


def average(dialect: Dialect, call: Call) -> Binding:
    xp, x = dialect.xp, call.array()
    axes = resolve_axes(call.params.get("axis"), len(x.shape))
    keepdims = call.params.get("keepdims", False)
    dtype = _average_dtype(call)
    formula = Formula(dialect, working_dtype([dtype]))
    formula.widen("x", x)
    if "weights" in call.operands:
        formula.widen("weights", call.array("weights"))
        formula.let("weights", _along_axes(xp, call.array("weights").shape, x.shape, axes))
        formula.let("total", reduce("sum", "weights", axes, keepdims))
        formula.do(dialect.require("(total != 0).all()", "the weights sum to zero"))
        formula.let("y", f"{reduce('sum', '(x * weights)', axes, keepdims)} / total")
        total = f"{xp}.broadcast_to(total, y.shape)"
    else:
        formula.let("y", reduce("mean", "x", axes, keepdims))
        total = f"{xp}.full_like(y, {math.prod(x.shape[axis] for axis in axes)})"
    y = dialect.cast("y", dtype)
    return formula.binding(f"({y}, {dialect.cast(total, dtype)})" if call.container else y)


def _average_dtype(call: Call) -> str:
    """NumPy's promotion, with float32 standing in where bfloat16 meets another dtype."""
    if not call.array().is_float:
        return "float64"
    if "bfloat16" in call.dtypes:
        return common_float(call.dtypes)
    return np.result_type(*call.dtypes).name


def _along_axes(xp: str, weights: tuple[int, ...], shape: tuple[int, ...], axes: tuple[int, ...]) -> str:
    """Weights have x's shape, or the lengths of the reduced axes in the order that `axis` lists them."""
    if weights == shape:
        return "weights"
    if weights != tuple(shape[axis] for axis in axes):
        raise Unsupported(f"weights of shape {weights} do not fit axes {axes} of shape {shape}")
    ranks = tuple(sorted(axes).index(axis) for axis in axes)
    in_order = tuple(range(len(axes)))
    ordered = "weights" if ranks == in_order else f"{xp}.moveaxis(weights, {in_order}, {ranks})"
    return f"{ordered}.reshape({tuple(length if axis in axes else 1 for axis, length in enumerate(shape))})"


def cosine_similarity(dialect: Dialect, call: Call) -> Binding:
    xp, operands = dialect.xp, {name: call.array(name) for name in ("x", "y")}
    if not all(operand.is_float for operand in operands.values()):
        raise Unsupported("cosine_similarity is composed for floats only")
    try:
        shape = np.broadcast_shapes(*(operand.shape for operand in operands.values()))
    except ValueError:
        raise Unsupported("x and y do not broadcast") from None
    axes = resolve_axes(call.params.get("axis", -1), len(shape))
    keepdims, eps = call.params.get("keepdims", False), call.params.get("eps", 0)
    formula = Formula(dialect, working_dtype(call.dtypes))
    for name, operand in operands.items():
        formula.widen(name, operand)
        if operand.shape != shape:
            formula.let(name, f"{xp}.broadcast_to({name}, {shape})")
        squares = reduce("sum", f"({name} * {name})", axes, keepdims)
        norm = f"{xp}.sqrt({squares})"
        if eps > 0:
            # Not maximum(norm, eps): the root's infinite slope at 0 would make the gradient NaN.
            formula.let("squares", squares)
            formula.let("small", f"{xp}.sqrt(squares) < {literal(eps)}")
            norm = f"{xp}.where(small, {literal(eps)}, {xp}.sqrt({xp}.where(small, 1, squares)))"
        formula.let(f"norm_{name}", norm)
    cosine = f"({reduce('sum', '(x * y)', axes, keepdims)} / norm_x / norm_y)"
    return formula.binding(dialect.cast(cosine, common_float(call.dtypes)))
