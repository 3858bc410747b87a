"""The calls that are put to a function."""

from __future__ import annotations

import math
import random
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from conformance.calls import Call
from conformance.cases import filled
from conformance.checking.forms import broadcasts, elements, objection_to, shapes_of
from conformance.declarations import FLOATS, Arguments, Operator
from conformance.profiles import PROFILES
from conformance.recipes import RECIPES, Source
from conformance.references.ball import Shape
from conformance.references.formats import FORMATS, Array, DType
from conformance.signatures import OWN_DTYPE, Draw, Layout, Signature

USUAL_LENGTH = 8
# Two values of a parameter that any function which has it takes, and that give different results.
PLAIN_VALUES: dict[str, tuple[Any, Any]] = {
    "axis": (-1, 0),
    "ddof": (0, 1),
    "eps": (2**-8, 2**-5),
    "decimals": (0, 1),
    "q": (0.3, 0.8),
    "dtype": ("int32", "int8"),
}
LINE_ARRAYS = ("weights", "weight", "bias")
_MOST_ELEMENTS = 3000
_TWO_RANGES = ("ordinary", "positive")


def works_on_lines(operator: Operator) -> bool:
    """Whether it treats each line along an axis alike, so that one line shows what it computes."""
    return "axis" in operator.parameters and "out_of_bounds" not in operator.parameters


def required(operator: Operator) -> tuple[str, ...]:
    return tuple(name for name, each in operator.parameters.items() if each.default is each.empty)


def values(shape: Shape, seed: int = 0) -> Array:
    """Ordinary ones, in float64."""
    source = Source((seed, *shape), np.dtype(np.float64), RECIPES["ordinary"])
    return np.asarray(source.values(shape) + 0.25)


def cotangent(shape: Shape, dtype: DType) -> Array:
    return values(shape).astype(dtype)


def call_of(operator: Operator, arguments: Arguments) -> Call:
    names = [*(name for name in operator.inputs if name in arguments), *arguments]
    arrays = {name: arguments[name] for name in names if isinstance(arguments[name], np.ndarray)}
    return Call(operator, arrays, {name: value for name, value in arguments.items() if name not in arrays})


def scaled(call: Call, factors: Mapping[str, float]) -> Call:
    arrays: dict[str, Any] = dict(call.arrays)
    if "running_var" in arrays:  # statistics of x
        factors = {**factors, "running_mean": factors.get("x", 1), "running_var": factors.get("x", 1) ** 2}
    for name, factor in factors.items():
        arrays[name] = (arrays[name].astype(np.float64) * factor).astype(arrays[name].dtype)
    return replace(call, arrays=arrays)


def is_valid(call: Call) -> bool:
    return call.arguments.keys() >= set(required(call.operator)) and not objection_to(call)


def line_array_shape(name: str, x: Array) -> Shape:
    return x.shape if name == "weights" else x.shape[-1:]


def lines(operator: Operator, shape: Shape, dtype: DType, names: Collection[str] = (), turn: int = 0) -> Call:
    """Ordinary inputs of one shape, with these parameters and optional arrays."""
    arguments = {name: values(shape, 2 * turn + n).astype(dtype) for n, name in enumerate(operator.inputs)}
    x = arguments[operator.inputs[0]]
    for seed, name in enumerate(names, 9):
        if name in LINE_ARRAYS:
            arguments[name] = (abs(values(line_array_shape(name, x), seed + turn)) + 0.5).astype(dtype)
        elif name in PLAIN_VALUES:
            arguments[name] = PLAIN_VALUES[name][turn % 2]
    return call_of(operator, arguments)


@cache
def _drawn(operator: Operator) -> list[Signature]:
    """Its own cases, with contiguous arrays of one float dtype. The plainest come first."""
    index_below = random.Random(0).randrange
    sizes = ("tiny", "medium", "tiny") * 40
    draws = (Draw(index_below, size, PROFILES["quick"], integer=False, gradient=False) for size in sizes)
    found = [
        Signature({name: each._replace(layout=Layout()) for name, each in operands.items()}, params)
        for operands, params in (*map(operator.cases, draws), *operator.staples)
        if not any(isinstance(each.shapes, list) or each.dtype in FLOATS for each in operands.values())
    ]

    def oddness(signature: Signature) -> tuple[bool, ...]:
        shapes = shapes_of(signature)
        return (
            any(math.prod(shape) < 2 for shape in shapes.values()),
            bool(shapes) and any(name in signature.params for name in operator.inputs),
            broadcasts(operator, shapes),
            any(1 in shape for shape in shapes.values()),
        )

    return sorted((each for each in found if elements(each) <= _MOST_ELEMENTS), key=oddness)


def drawn(
    operator: Operator,
    dtype: DType,
    needed: Collection[str],
    allowed: Collection[str] = (),
    recipes: Collection[str] = ("ordinary",),
    length: int | None = None,
) -> Iterator[list[Call]]:
    """For each distinct signature that has what is needed, a call per recipe, with only what is allowed."""
    kept, known = {*operator.inputs, *required(operator), *needed, *allowed}, set()
    for seed, (operands, params) in enumerate(_drawn(operator)):
        operands = {name: each for name, each in operands.items() if name in kept}
        if length:
            operands = {name: each._replace(shapes=(length,)) for name, each in operands.items()}
        params = {
            k: dtype.name if v == OWN_DTYPE else v for k, v in params.items() if k in kept and v is not None
        }
        signature = Signature(operands, params)
        if repr(signature) in known or not set(needed) <= {*operands, *params}:
            continue
        known.add(repr(signature))
        sources = (Source((seed, turn), dtype, RECIPES[name], params) for turn, name in enumerate(recipes))
        calls = [filled(operator, signature, source, False).call for source in sources]
        if is_valid(calls[0]):
            yield calls


def dwarfing_eps(call: Call) -> Call:
    """With inputs so large that no eps matters, wherever it goes."""
    if "eps" not in call.operator.parameters:
        return call
    if "running_var" in call.arrays:
        call = call_of(call.operator, call.arguments | {"running_var": call.arguments["running_var"] + 1})
    factor = 2.0 ** min(20, FORMATS[call.dtype].max_exponent // 3)
    return scaled(call, dict.fromkeys(call.operator.inputs, factor))


def _elements(operator: Operator, dtype: DType, needed: Collection[str], length: int) -> Iterator[Call]:
    names = [*(name for name in needed if name not in PLAIN_VALUES), *required(operator)]
    for turn, call in enumerate(next(drawn(operator, dtype, names, (), _TWO_RANGES, length), ())):
        params = {name: value for name, value in call.params.items() if name not in PLAIN_VALUES}
        yield replace(
            call, params=params | {name: PLAIN_VALUES[name][turn] for name in needed if name in PLAIN_VALUES}
        )


def ordinary(operator: Operator, dtype: DType, needed: Collection[str], length: int) -> list[Call]:
    """Calls on which conventions differ little. Lines of other lengths follow two of this one."""
    if works_on_lines(operator):
        lengths = (length, length, 3, 13) if length == USUAL_LENGTH else (length, length, 2 * length)
        calls = [lines(operator, (n,), dtype, needed, turn) for turn, n in enumerate(lengths)]
        if "eps" not in operator.parameters:  # one that it adds nonetheless shows on small values
            calls.append(scaled(calls[0], {operator.inputs[0]: 2**-5}))
        if "missing" in operator.recipes:  # or it could not be told from the operator that keeps NaN
            calls[1].inputs[0][2] = np.nan
    elif operator.elementwise:
        calls = [call for n in (length, 75) for call in _elements(operator, dtype, needed, n)]
        calls += [scaled(call, {operator.inputs[0]: 8}) for call in calls[2:3]]
    else:
        calls = [each[0] for each, _ in zip(drawn(operator, dtype, needed), range(5), strict=False)]
    return list(map(dwarfing_eps, calls))


def with_positive_input(call: Call) -> Call:
    return replace(call, arrays={**call.arrays, call.operator.inputs[0]: abs(call.inputs[0])})


def is_positive(calls: Iterable[Call]) -> bool:
    """Whether these are lines that have been through `with_positive_input`."""
    return all(works_on_lines(each.operator) and not (each.inputs[0] < 0).any() for each in calls)
