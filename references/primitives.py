"""The scalar formula of each primitive: its value, and how it passes on uncertainty.

`spread` bounds how far the result moves when each operand moves by up to a given width. The same
bound carries the reference's own radius and the budget of the implementation under test.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import eq, lt
from typing import NamedTuple

from conformance.references.scalar import (
    INF,
    Condition,
    Scalar,
    is_finite,
    is_nan,
    larger,
    negation,
    smaller,
    sqrt,
    where,
)
from conformance.references.tiers import Float64, Number, Tier

# Bounds are themselves rounded, by 2**-53 per operation. Every decision allows this much for that.
MARGIN = 1 + 2.0**-10


class Local(NamedTuple):
    value: Number
    spread: Callable[..., Scalar]
    own_error: Scalar = 0.0
    special: Condition = False  # IEEE 754's table of special cases gave the value
    # How far each operand may move before the special case ends. By default, as far as zero.
    rooms: tuple[Scalar, ...] | None = None
    scale: Scalar = None  # what `roundings` is relative to, where terms of the result may cancel


@dataclass(frozen=True, eq=False)
class Primitive:
    name: str
    formula: Callable[..., Local]
    arity: int
    roundings: float = 0  # what an honest implementation may lose here, in unit roundoffs
    correctly_rounded: bool = False  # so it loses nothing if the result is representable
    needs_signs: bool = True  # a special case depends on whether each operand is <, = or > 0
    divisor: int | None = None  # the operand whose overflow collapses the result to zero
    jumps: bool = False


def either_special(tier: Tier, a: Number, b: Number) -> Condition:
    return negation(is_finite(tier.head(a)) & is_finite(tier.head(b)))


def _add(tier: Tier, a: Number, b: Number) -> Local:
    value, own_error = tier.add(a, b)
    return Local(value, lambda da, db: da + db, own_error, either_special(tier, a, b))


def _subtract(tier: Tier, a: Number, b: Number) -> Local:
    return _add(tier, a, tier.negate(b))


def _multiply(tier: Tier, a: Number, b: Number) -> Local:
    value, own_error = tier.multiply(a, b)
    size_a, size_b = abs(tier.head(a)), abs(tier.head(b))

    def spread(da: Scalar, db: Scalar) -> Scalar:
        return tier.times(size_a + da, db) + tier.times(size_b, da)

    return Local(value, spread, own_error, either_special(tier, a, b))


def _square(tier: Tier, x: Number) -> Local:
    value, own_error = tier.multiply(x, x)
    size = abs(tier.head(x))
    return Local(value, lambda dx: tier.times(2 * size + dx, dx), own_error, negation(size < INF))


def _divide(tier: Tier, a: Number, b: Number) -> Local:
    value, own_error = tier.divide(a, b)
    size, divisor = abs(tier.head(value)) + own_error, abs(tier.head(b))

    def spread(da: Scalar, db: Scalar) -> Scalar:
        nearest_zero = divisor - db * MARGIN
        return where(nearest_zero > 0, tier.over(da + tier.times(size, db), nearest_zero), INF)

    return Local(value, spread, own_error, either_special(tier, a, b) | (divisor == 0))


def _sqrt(tier: Tier, x: Number) -> Local:
    """An inexact operand must be non-negative by construction: its interval is cut off at zero."""
    value, own_error = tier.sqrt(x)
    operand, root = tier.head(x), tier.head(value)

    def spread(dx: Scalar) -> Scalar:
        room = operand - dx * MARGIN
        return where(room > 0, tier.over(dx, root + sqrt(room)), sqrt(dx))

    return Local(value, spread, own_error, negation(is_finite(root)))


def _rsqrt(tier: Tier, x: Number) -> Local:
    root = _sqrt(tier, x)
    inverse = _divide(tier, tier.number(1.0), root.value)
    own_error = inverse.own_error + inverse.spread(0.0, root.own_error)
    return Local(inverse.value, lambda dx: inverse.spread(0.0, root.spread(dx)), own_error, inverse.special)


def _identity(tier: Tier, x: Number) -> Local:
    return Local(x, lambda dx: dx, special=negation(is_finite(tier.head(x))))


def _negative(tier: Tier, x: Number) -> Local:
    return Local(tier.negate(x), lambda dx: dx)


def _absolute(tier: Tier, x: Number) -> Local:
    return Local(tier.absolute(x), lambda dx: dx)


def _difference(tier: Tier, a: Number, b: Number) -> Scalar:
    """a - b with the right sign, and zero for equal infinities."""
    same_infinity = (abs(tier.head(a)) == INF) & (tier.head(a) == tier.head(b))
    return where(same_infinity, 0.0, tier.head(tier.add(a, tier.negate(b))[0]))


def _crosses(distance: Scalar, width: Scalar) -> Condition:
    """Whether moving by up to `width` can reach a jump that is `distance` away."""
    if type(width) is float and width == 0:
        return False
    # The margin rounds away on a subnormal width.
    return (distance < width * MARGIN) | ((distance == width) & (width > 0)) | (width == INF)


def _comparable(tier: Tier, a: Number, b: Number, difference: Scalar) -> tuple[Scalar, Scalar]:
    """Two scalars that compare as a and b do."""
    return (a, b) if isinstance(tier, Float64) else (difference, 0)


def _comparison(holds: Callable[[Scalar, Scalar], Condition], tier: Tier, a: Number, b: Number) -> Local:
    difference = _difference(tier, a, b)
    value = tier.number(where(holds(*_comparable(tier, a, b, difference)), 1.0, 0.0))
    return Local(value, lambda da, db: where(_crosses(abs(difference), da + db), 1.0, 0.0))


def _is_nan(tier: Tier, x: Number) -> Local:
    return Local(tier.number(where(is_nan(tier.head(x)), 1.0, 0.0)), lambda dx: where(dx == INF, 1.0, 0.0))


def _select(tier: Tier, condition: Number, a: Number, b: Number) -> Local:
    holds = tier.head(condition) != 0
    jump = abs(_difference(tier, a, b))

    def spread(doubt: Scalar, da: Scalar, db: Scalar) -> Scalar:
        return where(doubt > 0, jump + larger(da, db), where(holds, da, db))

    return Local(tier.select(holds, a, b), spread)


def _maximum(tier: Tier, a: Number, b: Number, *, skips_nan: bool = False) -> Local:
    difference = _difference(tier, a, b)
    left, right = _comparable(tier, a, b, difference)
    nan_decides = is_nan(tier.head(a if skips_nan else b))
    second = (left < right) | nan_decides | ((left == right) & tier.is_negative(a))

    def spread(da: Scalar, db: Scalar) -> Scalar:
        return where(_crosses(abs(difference), da + db), larger(da, db), where(second, db, da))

    return Local(tier.select(second, b, a), spread)


def _loosen(tier: Tier, x: Number, amount: Number) -> Local:
    return Local(x, lambda dx, doubt: where(doubt < INF, dx, INF))


# Whether a tie goes to the larger magnitude, given "the smaller one is odd" and "x is negative".
TIE_RULES: dict[str, Callable[[Condition, Condition], Condition]] = {
    "even": lambda odd, negative: odd,
    "odd": lambda odd, negative: negation(odd),
    "away": lambda odd, negative: True,
    "zero": lambda odd, negative: False,
    "up": lambda odd, negative: negation(negative),
    "down": lambda odd, negative: negative,
}


def _to_integer(rule: str, tier: Tier, x: Number) -> Local:
    negative = tier.is_negative(x)
    size = tier.absolute(x)
    whole = tier.floor(size)
    fraction, fraction_error = tier.add(size, tier.negate(whole))
    if rule == "truncate":
        value, own_error = whole, 0.0
        distance = smaller(tier.head(fraction), _difference(tier, tier.number(1.0), fraction))
    else:
        past_half = _difference(tier, fraction, tier.number(0.5))
        half, _ = tier.multiply(whole, tier.number(0.5))
        odd = _difference(tier, half, tier.floor(half)) != 0
        up = (past_half > 0) | ((past_half == 0) & TIE_RULES[rule](odd, negative))
        value, own_error = tier.add(whole, tier.number(where(up, 1.0, 0.0)))
        distance = abs(past_half)

    def spread(dx: Scalar) -> Scalar:
        return where(_crosses(distance, dx), 1 + where(dx < 0.5, 0.0, dx), 0.0)

    signed = tier.select(negative, tier.negate(value), value)
    return Local(signed, spread, own_error + spread(fraction_error), negation(is_finite(tier.head(x))))


_basic = partial(Primitive, roundings=1, correctly_rounded=True)

ADD = _basic("add", _add, 2, needs_signs=False)
SUBTRACT = _basic("subtract", _subtract, 2, needs_signs=False)
MULTIPLY = _basic("multiply", _multiply, 2)
SQUARE = _basic("square", _square, 1)
DIVIDE = _basic("divide", _divide, 2, divisor=1)
SQRT = _basic("sqrt", _sqrt, 1)
STORED = _basic("stored", _identity, 1, needs_signs=False)  # a value brought into the working format
# 4 ulp: one Newton step on a 12-bit hardware estimate. An ulp is at most two unit roundoffs.
RSQRT = Primitive("rsqrt", _rsqrt, 1, roundings=8, divisor=0)
HELD = Primitive("held", _identity, 1, needs_signs=False)  # a constant as far as gradients go
# `budgets.step` has rules of its own for these five, in place of a formula.
SETTLED = Primitive("settled", _identity, 1)  # three take a value and its budget apart
DOUBT = Primitive("doubt", _identity, 1)
BUDGET = Primitive("budget", _identity, 1)
CLOSE_PRODUCTS = Primitive("close_products", _identity, 3)  # two charge a sum that BLAS formed
CLOSE_SQUARES = Primitive("close_squares", _identity, 2)
NEGATIVE = Primitive("negative", _negative, 1)
ABSOLUTE = Primitive("absolute", _absolute, 1)
LESS = Primitive("less", partial(_comparison, lt), 2)
EQUAL = Primitive("equal", partial(_comparison, eq), 2)
IS_NAN = Primitive("is_nan", _is_nan, 1)
SELECT = Primitive("select", _select, 3)
MAXIMUM = Primitive("maximum", _maximum, 2)
LARGER_NUMBER = Primitive("larger_number", partial(_maximum, skips_nan=True), 2)  # NaN only if both are
LOOSEN = Primitive("loosen", _loosen, 2)
LOOSEN_TO = Primitive("loosen_to", _loosen, 2)
TO_INTEGER = {
    rule: Primitive(f"round_{rule}", partial(_to_integer, rule), 1, needs_signs=False, jumps=True)
    for rule in (*TIE_RULES, "truncate")
}
