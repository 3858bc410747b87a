"""The compiled precisions: float64, in a careful and a hasty form, and double-double.

Each operation returns its result and a bound on the error that it made itself. The bound comes
from the actual remainder, so it is zero when the operation was exact: that is what decides ties.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

from conformance.references.scalar import (
    Condition,
    Scalar,
    copysign,
    floor,
    fma,
    is_finite,
    smaller,
    sqrt,
    where,
)

Number: TypeAlias = Any  # each tier has its own representation
Rounded = tuple[Number, Scalar]

TINY = 2.0**-1022
REMAINDERS_UNDERFLOW = 2.0**-960


class Tier(ABC):
    """Arithmetic at one precision. Infinities and NaN follow IEEE 754, whatever the error says."""

    name: str
    parts: tuple[str, ...]  # the float64 planes that hold a number
    careful = True  # it settles ties, exact zeros, infinities and NaN itself
    remainders = True  # an exact operation adds nothing to the radius
    tiny: float = TINY  # covers whatever underflows in a bound

    @abstractmethod
    def number(self, head: Scalar, tail: Scalar = 0.0) -> Number: ...

    @abstractmethod
    def head(self, x: Number) -> Scalar:
        """x rounded to 53 bits."""

    @abstractmethod
    def tail(self, x: Number) -> Scalar:
        """x - head(x), exactly."""

    @abstractmethod
    def add(self, a: Number, b: Number) -> Rounded: ...

    @abstractmethod
    def multiply(self, a: Number, b: Number) -> Rounded: ...

    @abstractmethod
    def divide(self, a: Number, b: Number) -> Rounded: ...

    @abstractmethod
    def sqrt(self, x: Number) -> Rounded: ...

    @abstractmethod
    def floor(self, x: Number) -> Number: ...

    def accumulate(self, total: Number, term: Number) -> Rounded:
        """Like `add`, but the result may serve only as a total or a term again, until it is `closed`."""
        return self.add(total, term)

    def closed(self, total: Number) -> Number:
        return total

    def negate(self, x: Number) -> Number:
        return self.number(-self.head(x), -self.tail(x))

    def is_negative(self, x: Number) -> Condition:
        """True for -0.0 too."""
        return copysign(1.0, self.head(x)) < 0

    def select(self, condition: Condition, a: Number, b: Number) -> Number:
        return self.number(
            where(condition, self.head(a), self.head(b)), where(condition, self.tail(a), self.tail(b))
        )

    def absolute(self, x: Number) -> Number:
        return self.select(self.is_negative(x), self.negate(x), x)

    def times(self, a: Scalar, b: Scalar) -> Scalar:
        """A bound on the product of two magnitudes that underflow cannot turn into zero."""
        return a * b + smaller(smaller(a, b), self.tiny)

    def over(self, a: Scalar, b: Scalar) -> Scalar:
        """The same for a quotient."""
        return a / b + smaller(a, self.tiny)


def exact_sum(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """head + tail equals a + b, unless head overflows (Knuth)."""
    head = a + b
    share = head - a
    return head, (a - (head - share)) + (b - share)


def _exact_product(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """head + tail is within `lost` of a * b, unless head overflows. Only underflow loses anything."""
    head = a * b
    lost = where(abs(head) < REMAINDERS_UNDERFLOW, smaller(smaller(abs(a), abs(b)), TINY), 0.0)
    return head, fma(a, b, -head), lost


def _remainder(a: Scalar, quotient: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """a - quotient * b, and what underflow may have taken from it."""
    return fma(-quotient, b, a), where(abs(a) < REMAINDERS_UNDERFLOW, smaller(abs(a), TINY), 0.0)


class Float64(Tier):
    name = "float64"
    parts = ("head",)

    def number(self, head: Scalar, tail: Scalar = 0.0) -> Number:
        return head

    def head(self, x: Number) -> Scalar:
        return x

    def tail(self, x: Number) -> Scalar:
        return 0.0

    def add(self, a: Number, b: Number) -> Rounded:
        head, tail = exact_sum(a, b)
        return head, abs(tail)

    def multiply(self, a: Number, b: Number) -> Rounded:
        head, tail, lost = _exact_product(a, b)
        return head, abs(tail) + lost

    def divide(self, a: Number, b: Number) -> Rounded:
        quotient = a / b
        rest, lost = _remainder(a, quotient, b)
        return quotient, self.over(abs(rest) + lost, abs(b))

    def sqrt(self, x: Number) -> Rounded:
        root = sqrt(x)
        rest, lost = _remainder(x, root, root)
        return root, where(root > 0, (abs(rest) + lost) / root, 0.0)

    def floor(self, x: Number) -> Number:
        return floor(x)

    def absolute(self, x: Number) -> Number:
        return abs(x)


class FiniteFloat64(Float64):
    """For large arrays that are full of ties: remainders, but whatever is special comes out as unknown."""

    name = "finite_float64"
    careful = False


class HastyFloat64(Float64):
    """For large arrays: worst-case errors instead of remainders. Whatever is special comes out as unknown."""

    name = "hasty_float64"
    careful = remainders = False
    tiny = 2.0**-400  # its square is still normal, and some processors are slow on subnormals

    def _rounded(self, x: Scalar) -> Rounded:
        return x, fma(abs(x), 2.0**-53, self.tiny)

    def add(self, a: Number, b: Number) -> Rounded:
        return a + b, abs(a + b) * 2.0**-53

    def multiply(self, a: Number, b: Number) -> Rounded:
        return self._rounded(a * b)

    def divide(self, a: Number, b: Number) -> Rounded:
        return self._rounded(a / b)

    def sqrt(self, x: Number) -> Rounded:
        return self._rounded(sqrt(x))

    def times(self, a: Scalar, b: Scalar) -> Scalar:
        return a * b  # the step's own error has a floor already

    def over(self, a: Scalar, b: Scalar) -> Scalar:
        return a / b


def _normalised(head: Scalar, tail: Scalar) -> Number:
    # A tail of zero or NaN must not disturb the sign of a zero, or an infinity.
    counts = is_finite(tail) & (tail != 0)
    total, rest = exact_sum(head, tail)
    return where(counts, total, head), where(counts, rest, 0.0)


class DoubleDouble(Tier):
    name = "double_double"
    parts = ("head", "tail")

    def number(self, head: Scalar, tail: Scalar = 0.0) -> Number:
        return head, tail

    def head(self, x: Number) -> Scalar:
        return x[0]

    def tail(self, x: Number) -> Scalar:
        return x[1]

    def add(self, a: Number, b: Number) -> Rounded:
        head, carry = exact_sum(a[0], b[0])
        tails, first = exact_sum(a[1], b[1])
        tail, second = exact_sum(carry, tails)
        return _normalised(head, tail), abs(first) + abs(second)

    def multiply(self, a: Number, b: Number) -> Rounded:
        head, carry, lost = _exact_product(a[0], b[0])
        left, left_rest, left_lost = _exact_product(a[0], b[1])
        right, right_rest, right_lost = _exact_product(a[1], b[0])
        cross, first = exact_sum(left, right)
        tail, second = exact_sum(carry, cross)
        dropped = abs(left_rest) + abs(right_rest) + abs(first) + abs(second)
        underflow = lost + left_lost + right_lost
        return _normalised(head, tail), dropped + underflow + self.times(abs(a[1]), abs(b[1]))

    def divide(self, a: Number, b: Number) -> Rounded:
        head = a[0] / b[0]
        rest, lost = _remainder(a[0], head, b[0])
        rest, dropped = exact_sum(rest, a[1])
        rest = fma(-head, b[1], rest)
        tail = rest / b[0]
        last, last_lost = _remainder(rest, tail, b[0])
        # |rest| <= 3 * 2**-53 * |a|. With a tail in b, it was rounded once and divided by b[0] for b.
        inexact_divisor = where(b[1] != 0, self.times(abs(a[0]), 2.0**-102), 0.0)
        unaccounted = abs(dropped) + abs(last) + lost + last_lost + inexact_divisor
        return _normalised(head, tail), self.over(unaccounted, abs(b[0]))

    def sqrt(self, x: Number) -> Rounded:
        root = sqrt(x[0])
        rest, lost = _remainder(x[0], root, root)
        # One Newton step: two roundings of a correction below 2**-52 * root, and its square left out.
        inexact = where((rest != 0) | (x[1] != 0), root * 2.0**-102, 0.0)
        return _normalised(root, (rest + x[1]) / (2 * root)), where(root > 0, inexact + lost / root, 0.0)

    def floor(self, x: Number) -> Number:
        head = floor(x[0])
        return _normalised(head, where(head == x[0], floor(x[1]), 0.0))


class Compensated(DoubleDouble):
    """For long sums: the tail collects the remainders, and no addition waits for it to be normalised.

    The tail then grows with the number of terms, and so does what it loses to the radius.
    """

    name = "compensated"

    def accumulate(self, total: Number, term: Number) -> Rounded:
        head, carry = exact_sum(total[0], term[0])
        carry, first = (carry, 0.0) if type(term[1]) is float and term[1] == 0 else exact_sum(carry, term[1])
        tail, second = exact_sum(total[1], carry)
        return (head, tail), abs(first) + abs(second)

    def closed(self, total: Number) -> Number:
        return _normalised(*total)


FLOAT64_TIER = Float64()
FINITE_TIER = FiniteFloat64()
HASTY_TIER = HastyFloat64()
COMPENSATED_TIER = Compensated()
DOUBLE_DOUBLE_TIER = DoubleDouble()
