"""Products, and the scans other than `cumsum`."""

from __future__ import annotations

from conformance.references.ball import (
    Axes,
    Ball,
    budget,
    constant,
    doubt,
    is_nan,
    loosen,
    maximum,
    minimum,
    settled,
    where,
    with_gradient,
)
from conformance.references.digits import WRAPPING_MULTIPLY
from conformance.references.functions import LOGADDEXP, exp, log
from conformance.references.operators.elementary import FUNCTION_ROUNDINGS
from conformance.references.operators.lines import is_integer, neighbour, places, reduced, tally
from conformance.references.operators.specials import INF, NAN, is_finite, unbounded

# log(cumsum(exp(x))) turns the 4 ulp of exp into an absolute error, however near zero the result is.
_EXP_ROUNDINGS = FUNCTION_ROUNDINGS
_NO_DERIVATIVE = unbounded(NAN, 1)


def _walked(x: Ball, axis: int | None) -> tuple[Ball, int]:
    return (x.reshape((x.size,)), 0) if axis is None or not x.ndim else (x, x.axes(axis)[0])


def _is_singular(x: Ball) -> Ball:
    """Whether a product cannot be divided by this factor to give the product of the others."""
    return where(is_finite(x), x.equals(0), 1)


def prod(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    if is_integer(x) and x.count(axis):
        return x.fold(WRAPPING_MULTIPLY, axis, keepdims)

    def rule(g: Ball) -> list[Ball]:
        is_singular = _is_singular(x)
        regular = where(is_singular, 1, x)
        # Among the singular factors only their kinds count, and one of each kind may be this element.
        others = where(is_singular, where(x < 0, -1, 1), 1)
        others = others * others.prod(axis, keepdims=True)
        for kind, factor in ((x.equals(0), 0), (abs(x).equals(INF), INF), (is_nan(x), NAN)):
            others = where(tally(kind, axis) > kind, others * factor, others)
        return [g * regular.prod(axis, keepdims=True) / regular * settled(others)]

    result = with_gradient(x.prod(axis, keepdims=True), [x], rule)
    return reduced(result, x, axis, keepdims)


def prod_divided(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    """The gradient is the whole product over each element, with no thought for zeros."""
    total = x.prod(axis, keepdims=True)
    result = with_gradient(total, [x], lambda g: [g * total / x])
    return reduced(result, x, axis, keepdims)


def cumprod(x: Ball, *, axis: int | None = None) -> Ball:
    x, axis = _walked(x, axis)
    if is_integer(x):
        return x.scan(WRAPPING_MULTIPLY, axis)
    y = x.cumprod(axis)

    def rule(g: Ball) -> list[Ball]:
        is_singular = _is_singular(x)
        is_first = where(settled(is_singular.cumsum(axis)).equals(1), is_singular, 0)
        without_first = (g * where(is_first, 1, x).cumprod(axis)).cumsum(axis, reverse=True)
        divided = (g * y).cumsum(axis, reverse=True) / where(x.equals(0), 1, x)
        # A zero before an infinity leaves 0 * inf, which has no value.
        is_lost = where(is_finite(x), 0, is_nan(y))
        return [where(is_first, without_first, unbounded(divided, is_lost))]

    return with_gradient(y, [x], rule)


def cummax(x: Ball, *, axis: int | None = None) -> Ball:
    x, axis = _walked(x, axis)
    y = x.cummax(axis)

    def rule(g: Ball) -> list[Ball]:
        """A record collects the cotangents up to the next record."""
        is_record, here, last = x.equals(y), places(x, axis), x.shape[axis] - 1
        breaks = where(is_nan(y), 1, is_record)
        ends = settled(-where(neighbour(breaks, axis, 1, 1), -here, -INF).cummax(axis, reverse=True))

        def collected(terms: Ball) -> Ball:
            rest = terms.cumsum(axis, reverse=True)
            return settled(rest - neighbour(rest, axis, 1, 0).take({axis: ends}))

        terms = where(is_finite(g), g, 0)
        total = collected(terms)
        for sign in (1, -1):
            total = settled(total + where(collected(where(g * sign < INF, 0, 1)), sign * INF, 0))
        # The budget of a sum of that many terms, as a share of their mass.
        shares = doubt(constant(1.0).broadcast_to(here.shape).cumsum(axis)) / (here + 1)
        total = total + shares.take({axis: settled(ends - here)}) * collected(abs(terms))
        following = y.take({axis: settled(minimum(ends + 1, last))})
        is_tied = where(ends < last, following.equals(x), 0) + neighbour(y, axis, -1, NAN).equals(x)
        is_open = where(settled(is_record), is_tied, 0) + budget(is_record)  # flushing makes ties too
        return [where(is_nan(y), _NO_DERIVATIVE, unbounded(where(is_record, total, 0), is_open))]

    return with_gradient(y, [x], rule)


def logcumsumexp(x: Ball, *, axis: int | None = None) -> Ball:
    x, axis = _walked(x, axis)
    y = loosen(x.scan(LOGADDEXP, axis), _EXP_ROUNDINGS)

    def rule(g: Ball) -> list[Ball]:
        """Σ g exp(x - y) over the later results, summed in logarithms so that nothing overflows."""
        is_masked = y.equals(-INF)

        def share(size: Ball) -> Ball:
            logs = where(where(is_masked, 1, size.equals(0)), -INF, log(size) - y)
            return exp(x + logs.scan(LOGADDEXP, axis, reverse=True))

        # A result of -inf has no derivative, but that matters only if the cotangent asks for it.
        is_asked = where(is_masked, abs(g), 0).cummax(axis, reverse=True) > 0
        is_open = where(x.max(axis, keepdims=True) < INF, is_asked, 1)
        up, down = share(maximum(g, 0)), share(maximum(-g, 0))
        # The weights exp(x - y) may underflow before the cotangents scale them up.
        mass = settled(maximum(abs(g).cumsum(axis, reverse=True), 1))
        return [where(is_open, _NO_DERIVATIVE, up - down + doubt(settled(up + down) / mass) * mass)]

    return with_gradient(y, [x], rule)
