"""Whether an answer is wrong, by a rule that owes nothing to the suite's budgets.

It is wrong if it has another shape or dtype than the oracle's. An element is wrong if it is another kind of
value (finite, NaN, +inf or -inf), or farther from the oracle than every honest implementation is and than a
few units in the last place of the working precision. Integers, and operators that IEEE 754 makes exact, get
no such units.
"""

import math
from contextlib import suppress
from fractions import Fraction

import ml_dtypes
import numpy as np
import oracle
import stepwise
from oracle.formulas import is_float_array
from oracle.real import on_each_side
from sound import SOUND

from conformance.calls import leaves, mapped

FEW_ULPS = 2
MOST_EXACT = 2000  # elements; beyond them, float64 stands in for fractions where the result is narrower
CORRECTLY_ROUNDED = {
    *("add", "subtract", "multiply", "divide", "reciprocal", "sqrt", "remainder", "fmod", "floor_divide"),
    *("rint", "floor", "ceil", "trunc", "cast", "frexp", "ldexp", "nextafter", "maximum", "minimum", "clip"),
    *(
        "max",
        "min",
        "nanmax",
        "nanmin",
        "cummax",
        "sort",
        "slice",
        "crop",
        "resize_nearest",
        "relu",
        "hardtanh",
    ),
}
HONEST = (stepwise, SOUND["pairwise"], SOUND["blocked"], SOUND["float64-inside"])
SHARED = "an overflow or NaN that an honest implementation has too"


def _answers(implementation, name, arguments, cotangent):
    """Lists of arrays: one result, or the gradients on each side of a kink."""
    if cotangent is None:
        answers = [implementation.forward(name, arguments)]
    elif implementation in (oracle, stepwise):
        answers = on_each_side(lambda lean: implementation.backward(name, arguments, cotangent, lean))
    else:
        answers = [implementation.backward(name, arguments, cotangent)]
    return [list(leaves(answer)) for answer in answers]


def _honest(name, arguments, cotangent, implementations=HONEST):
    for implementation in implementations:
        with suppress(NotImplementedError):
            yield from _answers(implementation, name, arguments, cotangent)


def _distance(value, truths):
    """To the nearest number between the truths. It is infinite for another kind of value."""
    if any(value == true or (value != value and true != true) for true in truths):
        return 0
    if not all(map(math.isfinite, (value, *truths))):
        return math.inf
    return max(Fraction(min(truths)) - Fraction(value), Fraction(value) - Fraction(max(truths)), 0)


def _ulp(value, dtype):
    info = ml_dtypes.finfo(dtype)
    return Fraction(2) ** (max(math.frexp(value)[1] - 1 if value else info.minexp, info.minexp) - info.nmant)


def _widened(call):
    """The same call in float64."""

    def wide(value):
        return value.astype(float) if is_float_array(value) else value

    arguments = call.arguments | {name: mapped(wide, value) for name, value in call.arrays.items()}
    arguments |= {"dtype": "float64"} if arguments.get("dtype") else {}
    return call.operator.name, arguments, mapped(wide, call.cotangent)


def why_wrong(call, got, output, element):
    """The reason, or None. `got` lists the arrays that a library returned, and one element is looked at."""
    name = call.operator.name
    given, dtype = (name, call.arguments, call.cotangent), got[output].dtype

    def values(answers):
        return [answer[output][element].item() for answer in answers]

    honest = list(_honest(*given))
    is_exact = dtype.kind in "iu" or (name in CORRECTLY_ROUNDED and not call.gradient)
    is_narrow = dtype.itemsize < 8 and not is_exact
    is_large = is_narrow and sum(each.size for each in leaves(list(call.arrays.values()))) > MOST_EXACT
    rounded = honest[:1] if is_large else _answers(oracle, *given)
    if [(each.shape, each.dtype) for each in got] != [(each.shape, each.dtype) for each in rounded[0]]:
        return "shape or dtype"
    if len(element) != got[output].ndim:
        return None  # the report has another shape or dtype, which is gone

    (value,), allowed = values([got]), 0
    if is_narrow:  # float32 work, stored once, so the truth is needed to more digits than the result has
        wide = _widened(call)
        truths = values(_honest(*wide, HONEST[:2]) if is_large else _answers(oracle, *wide))
    else:
        truths = values(rounded)
    finite = [true for true in truths if math.isfinite(true)]
    if value in values(rounded):
        return None
    if call.gradient and len(finite) < len(truths) and (finite or not math.isfinite(value)):
        return None  # at a jump any value may stand, and at a pole any that is not finite
    error = _distance(value, truths)
    if error == math.inf:
        return SHARED if repr(value) in map(repr, values(honest)) else "kind of value"
    if finite and not is_exact:
        allowed = FEW_ULPS * _ulp(finite[0], np.float32 if is_narrow else dtype) + _ulp(finite[0], dtype) / 2
    errors = (_distance(each, truths) for each in values(honest))
    return "distance" if error > max([allowed, *(each for each in errors if each < math.inf)]) else None
