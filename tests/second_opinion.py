"""Whether an answer is wrong, by a rule that owes nothing to the suite's budgets.

It is wrong if it has another shape or dtype than the oracle's. An element is wrong if it is farther from the
oracle than every honest implementation is, and than a few units in the last place of the working precision.
Integers, and operators that IEEE 754 makes exact, get no such units.
"""

import math
from contextlib import suppress
from fractions import Fraction

import ml_dtypes
import numpy as np
import oracle
import stepwise
from oracle.formulas import is_float_array
from sound import SOUND

from conformance.calls import leaves, mapped

FEW_ULPS = 3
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


def _answers(implementation, name, arguments, cotangent):
    """Lists of arrays: one result, or the gradients on both sides of a kink."""
    if cotangent is None:
        return [list(leaves(implementation.forward(name, arguments)))]
    sides = ({"lean": 1}, {"lean": -1}) if implementation in (oracle, stepwise) else ({},)
    return [list(leaves(implementation.backward(name, arguments, cotangent, **side))) for side in sides]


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


def _widened(value):
    return value.astype(float) if is_float_array(value) else value


def is_wrong(call, got, output, element):
    """`got` lists the arrays that a library returned. Only one element is looked at."""
    name, arguments, cotangent = call.operator.name, call.arguments, call.cotangent

    def values(answers):
        return [answer[output][element].item() for answer in answers]

    exact = _answers(oracle, name, arguments, cotangent)
    if [(each.shape, each.dtype) for each in got] != [(each.shape, each.dtype) for each in exact[0]]:
        return True
    (value,), truths, dtype = values([got]), values(exact), got[output].dtype
    if call.gradient and not math.isfinite(value) and not all(map(math.isfinite, truths)):
        return False  # where there is no derivative, one NaN or infinity says so as well as another
    if len({true != true for true in truths}) > 1:
        return False  # a jump
    honest = []
    for implementation in HONEST:
        with suppress(NotImplementedError):
            honest += values(_answers(implementation, name, arguments, cotangent))
    error, errors = _distance(value, truths), [_distance(each, truths) for each in honest]
    # An honest implementation that overflows does not vouch for an answer that is finite, or differs from it.
    if error <= max((each for each in errors if each < math.inf), default=0) or repr(value) in map(
        repr, honest
    ):
        return False
    if error == math.inf or dtype.kind in "iu" or (name in CORRECTLY_ROUNDED and not call.gradient):
        return True
    if dtype.itemsize >= 4:
        return error > FEW_ULPS * _ulp(truths[0], dtype)
    # A narrow result is float32 work, stored once, so the truth is needed to more digits than it has.
    wide = {key: mapped(_widened, each) if key in call.arrays else each for key, each in arguments.items()}
    wide |= {"dtype": "float64"} if arguments.get("dtype") else {}
    truths = values(_answers(oracle, name, wide, mapped(_widened, cotangent)))
    return _distance(value, truths) > _ulp(truths[0], dtype) / 2 + FEW_ULPS * _ulp(truths[0], np.float32)
