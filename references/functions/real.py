"""Plain arithmetic for the compiled approximations, whose errors are bounded beforehand.

Unlike a `Tier`, it tracks no error and knows no special value, and so takes far fewer operations.
With u = 2**-53 in float64 and 2**-102 in double-double, a product, quotient or root errs by u of its
result and a sum by u of its operands. Underflow adds a few times 2**-1074.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from flint import arb, ctx

from conformance.references.exact import FLINT_LOCK
from conformance.references.scalar import Condition, Scalar, Term, fma, sqrt, where
from conformance.references.tiers import Tier, exact_sum


@contextmanager
def ample_precision(bits: int = 256) -> Iterator[None]:
    with FLINT_LOCK, ctx.workprec(bits):
        yield


class Constant(NamedTuple):
    """A real number as the sum of three float64s."""

    head: float
    tail: float = 0.0
    rest: float = 0.0


def expansion(exact: arb, length: int) -> list[float]:
    """Float64s that sum to it, to 53 bits each."""
    head = float(exact)
    return [head, *expansion(exact - head, length - 1)] if length else []


def constant(compute: Callable[[], arb]) -> Constant:
    with ample_precision():
        return Constant(*expansion(compute(), 3))


PI = constant(arb.pi)
LN2 = constant(arb.const_log2)
LOG2_E = constant(lambda: 1 / arb.const_log2())

Factor: TypeAlias = "Real | Constant | Scalar"


def _fused(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """A tail that is known to be zero leaves no code behind."""
    return c if any(type(each) is not Term and each == 0 for each in (a, b)) else fma(a, b, c)


@dataclass(frozen=True, eq=False)
class Real:
    """A number of a compiled tier. A `Term` may stand only on the right of an operator."""

    tier: Tier
    head: Scalar
    tail: Scalar = 0.0

    @property
    def is_double(self) -> bool:
        return "tail" in self.tier.parts

    @property
    def tolerance(self) -> float:
        """The relative error that every approximation claims: 32 times that of a fitted polynomial."""
        return 2.0**-72 if self.is_double else 2.0**-44

    def like(self, other: Factor) -> Real:
        if isinstance(other, Real | Constant):
            return Real(self.tier, other.head, other.tail if self.is_double else 0.0)
        return Real(self.tier, other)

    def _normalised(self, head: Scalar, tail: Scalar) -> Real:
        total = head + tail
        return Real(self.tier, total, tail - (total - head))

    def __neg__(self) -> Real:
        return Real(self.tier, -self.head, -self.tail)

    def __abs__(self) -> Real:
        return Real(self.tier, abs(self.head), where(self.head < 0, -self.tail, self.tail))

    def __add__(self, other: Factor) -> Real:
        other = self.like(other)
        if not self.is_double:
            return self.like(self.head + other.head)
        head, carry = exact_sum(self.head, other.head)
        return self._normalised(head, carry + (self.tail + other.tail))

    def __sub__(self, other: Factor) -> Real:
        return self + -self.like(other)

    def __rsub__(self, other: float) -> Real:
        return -self + other

    def __mul__(self, other: Factor) -> Real:
        product = self._product(self.like(other))
        return self._normalised(product.head, product.tail) if self.is_double else product

    __radd__, __rmul__ = __add__, __mul__

    def _product(self, other: Real) -> Real:
        head = self.head * other.head
        if not self.is_double:
            return self.like(head)
        tail = _fused(self.head, other.tail, fma(self.head, other.head, -head))
        return Real(self.tier, head, _fused(self.tail, other.head, tail))

    def times_plus(self, factor: Factor, term: Factor) -> Real:
        factor, term = self.like(factor), self.like(term)
        if self.is_double:
            return self._product(factor) + term
        return self.like(fma(self.head, factor.head, term.head))

    def __truediv__(self, other: Factor) -> Real:
        other = self.like(other)
        head = self.head / other.head
        if not self.is_double:
            return self.like(head)
        rest = _fused(-head, other.tail, fma(-head, other.head, self.head) + self.tail)
        return self._normalised(head, rest / other.head)

    def __rtruediv__(self, other: float) -> Real:
        return self.like(other) / self

    def sqrt(self) -> Real:
        """Where the remainder underflows, it errs by up to 2**-537 more."""
        root = sqrt(self.head)
        if not self.is_double:
            return self.like(root)
        rest = fma(-root, root, self.head) + self.tail
        return self._normalised(root, where(root > 0, rest / (2 * root), 0.0))

    def scaled(self, power_of_two: Scalar) -> Real:
        """Exactly, unless it leaves the range. The power may be negated."""
        return Real(self.tier, self.head * power_of_two, self.tail * power_of_two)

    def unless(self, condition: Condition, other: Factor) -> Real:
        other = self.like(other)
        return Real(
            self.tier, where(condition, other.head, self.head), where(condition, other.tail, self.tail)
        )

    def reduced(self, count: Scalar, period: Constant) -> Real:
        """self - count * period, to within 3 u of itself and 2**-50 u of count * period."""
        if not self.is_double:
            return self.like(fma(-count, period.tail, fma(-count, period.head, self.head)))
        multiple = count * period.head
        heads = Real(self.tier, *exact_sum(self.head, -multiple))
        tails = Real(self.tier, *exact_sum(self.tail, fma(-count, period.head, multiple)))
        return heads + self.like(-count).times_plus(Constant(period.tail, period.rest), tails)


class Estimate(NamedTuple):
    """What an approximation returns if it may err by more than the tolerance."""

    value: Real
    extra_error: Scalar
