"""Arithmetic on arrays that broadcast, and on Python numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from conformance.references import digits, functions, primitives
from conformance.references.ball import (
    Ball,
    Operand,
    apply,
    as_ball,
    constant,
    differentiated_as,
    is_nan,
    refuse_if,
    to_integer,
    where,
    with_gradient,
    with_slopes,
)
from conformance.references.ball import maximum as larger
from conformance.references.ball import minimum as smaller
from conformance.references.formats import FORMATS, promote
from conformance.references.operators.casts import floor
from conformance.references.operators.specials import INF, no_answer_if
from conformance.references.regions import exact_dtype

Binary = Callable[[Operand, Operand], Ball]


def are_integers(*operands: Operand) -> bool:
    """Whether they promote to an integer dtype."""
    dtypes = [exact_dtype(each) for each in operands if isinstance(each, Ball)]
    known = [dtype for dtype in dtypes if dtype is not None]
    if len(known) < len(dtypes) or any(isinstance(each, float) for each in operands):
        return False
    return not known or promote(*known) not in FORMATS


def exactly(operand: Operand) -> Ball:
    """With no allowance for reading a number. At a jump that would hide what its rounding does."""
    if isinstance(operand, Ball):
        return operand
    return constant(operand if isinstance(operand, int) and 2**53 < abs(operand) < 2**64 else float(operand))


def _with_kinks(value: Ball, is_kink: Ball, *slopes: tuple[Operand, Operand]) -> Ball:
    """Where there is no derivative, the gradient is zero and has no bound."""
    pairs = [(x, slope) for x, slope in slopes if isinstance(x, Ball)]

    def shares(g: Ball) -> Sequence[Ball]:
        return [no_answer_if(is_kink, g * slope) for _, slope in pairs]

    return with_gradient(value, [x for x, _ in pairs], shares)


def add(x: Operand, y: Operand) -> Ball:
    return apply(primitives.ADD, x, y)


def subtract(x: Operand, y: Operand) -> Ball:
    return apply(primitives.SUBTRACT, x, y)


def multiply(x: Operand, y: Operand) -> Ball:
    return apply(digits.WRAPPING_MULTIPLY if are_integers(x, y) else primitives.MULTIPLY, x, y)


def divide(x: Operand, y: Operand) -> Ball:
    return apply(primitives.DIVIDE, x, y)


def reciprocal(x: Ball) -> Ball:
    inverse = 1 / x
    return with_slopes(inverse, (x, -(inverse / x)))


def _unless_zero_divisor(x: Operand, y: Operand, result: Ball) -> Ball:
    if not are_integers(x, y):
        return result
    return refuse_if(exactly(y).equals(0), "An integer is divided by zero.", result)


def floor_divide(x: Operand, y: Operand) -> Ball:
    quotient = apply(digits.FLOOR_DIVIDE, exactly(x), exactly(y))
    return _unless_zero_divisor(x, y, with_slopes(quotient))


def _modulo(x: Operand, y: Operand, rest: Ball, count: Ball, is_jump: Ball) -> Ball:
    is_kink = where(abs(rest) < INF, is_jump, 1)  # remainder(-1, inf) is infinite, and has no slope
    return _unless_zero_divisor(x, y, _with_kinks(rest, is_kink, (x, 1), (y, -count)))


def remainder_by(x: Operand, y: Operand, quotient: Ball) -> Ball:
    rest = apply(digits.REMAINDER, exactly(x), exactly(y))
    return _modulo(x, y, rest, floor(quotient), rest.equals(0))


def fmod_by(x: Operand, y: Operand, quotient: Ball) -> Ball:
    rest = apply(digits.FMOD, exactly(x), exactly(y))
    is_jump = where(exactly(x).equals(0), 0, rest.equals(0))
    return _modulo(x, y, rest, to_integer(quotient, "truncate"), is_jump)


def remainder(x: Operand, y: Operand) -> Ball:
    return remainder_by(x, y, divide(x, y))


def fmod(x: Operand, y: Operand) -> Ball:
    return fmod_by(x, y, divide(x, y))


def power(x: Operand, y: Operand) -> Ball:
    if are_integers(x, y):
        result = apply(digits.WRAPPING_POWER, exactly(x), exactly(y))
        return refuse_if(exactly(y) < 0, "An integer has no negative integer power.", result)
    is_whole = not isinstance(y, Ball) and y % 1 == 0  # the sign hangs on its last digit
    return functions.power(as_ball(x), exactly(y) if is_whole else as_ball(y))


def hypot(x: Operand, y: Operand) -> Ball:
    return functions.hypot(as_ball(x), as_ball(y))


def logaddexp(x: Operand, y: Operand) -> Ball:
    return functions.logaddexp(as_ball(x), as_ball(y))


def lerp(x: Operand, y: Operand, weight: Operand) -> Ball:
    share = as_ball(weight)
    plain = lerp_from_start(x, y, share)
    ends = (where(part.equals(0), -0.0, part * end) for part, end in ((1 - share, x), (share, y)))
    has_infinite_end = larger(abs(as_ball(x)), abs(as_ball(y))).equals(INF)
    return differentiated_as(where(has_infinite_end, add(*ends), plain), plain)


def _picked(x: Operand, y: Operand, pick: Binary) -> Ball:
    a, b = exactly(x), exactly(y)
    picked = pick(a, b)
    is_kink = where(is_nan(picked), 1, a.equals(b))
    return _with_kinks(picked, is_kink, (x, picked.equals(a)), (y, picked.equals(b)))


def maximum(x: Operand, y: Operand) -> Ball:
    return _picked(x, y, larger)


def minimum(x: Operand, y: Operand) -> Ball:
    return _picked(x, y, smaller)


def clip(
    x: Ball,
    *,
    min: Ball | float | None = None,
    max: Ball | float | None = None,
    _pick: Callable[[Binary], Binary] = lambda pick: pick,
) -> Ball:
    raised = x if min is None else _pick(maximum)(x, min)
    return raised if max is None else _pick(minimum)(raised, max)


def lerp_from_start(x: Operand, y: Operand, weight: Operand) -> Ball:
    return add(x, as_ball(weight) * subtract(y, x))
