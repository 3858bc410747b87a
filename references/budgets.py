"""Running error analysis: one step of a definition, with its radius and its budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from conformance.references.arithmetic import Settings
from conformance.references.primitives import (
    ADD,
    BUDGET,
    CLOSE_PRODUCTS,
    CLOSE_SQUARES,
    DOUBT,
    LOOSEN,
    LOOSEN_TO,
    MARGIN,
    MULTIPLY,
    SETTLED,
    STORED,
    Local,
    Primitive,
    either_special,
)
from conformance.references.scalar import (
    INF,
    Condition,
    Scalar,
    binade,
    exponent,
    floor,
    is_finite,
    is_nan,
    larger,
    negation,
    smaller,
    where,
)
from conformance.references.tiers import Number, Tier

_LEAST_COUNT = 2.0**-1030  # below every format's normal range, and not zero


class Cell(NamedTuple):
    """One element of a ball array.

    `mass` and `count` serve while a fold is under way: for a sum, the total size of its terms and their
    number; for a product, the products of its factors above and below 1.
    """

    value: Number
    radius: Scalar = 0.0  # the true value is this near; infinite if this tier cannot tell
    error: Scalar = 0.0  # an honest implementation is this near the true value
    risk: Scalar = 0.0  # 1 if an honest implementation may have overflowed on the way here
    mass: Scalar = 0.0
    count: Scalar = 0.0


class Context(NamedTuple):
    tier: Tier
    settings: Settings
    limited: bool


def _bound(width: Scalar) -> Scalar:
    """NaN means that no bound is known."""
    return smaller(width, INF)


def _carried(
    primitive: Primitive, local: Local, heads: Sequence[Scalar], widths: Sequence[Scalar], own: Scalar
) -> Scalar:
    """The width of the result, given the widths of the operands and the step's own share."""
    ordinary = _bound(local.spread(*widths) + own)
    if local.special is False:
        return ordinary
    pairs = list(zip(heads, widths, strict=True))
    if primitive.needs_signs:
        rooms = zip(local.rooms or map(abs, heads), widths, strict=True)
        known = reduce(and_, ((width == 0) | (width * MARGIN < room) for room, width in rooms))
        if len(pairs) > 1:
            known = reduce(or_, (is_nan(head) & (width == 0) for head, width in pairs), known)
    else:
        known = reduce(and_, (width < INF for width in widths))
    return where(local.special, where(known, 0.0, INF), ordinary)


def _is_representable(context: Context, x: Number) -> Condition:
    head = context.tier.head(x)
    digits = head / binade(head) * (0.5 / larger(context.settings.unit, 2.0**-53))
    return (digits == floor(digits)) & (context.tier.tail(x) == 0)


def _underflow(settings: Settings, size: Scalar, width: Scalar, steps: Scalar = 1.0) -> Scalar:
    """Underflow costs a fixed amount, but never more than the whole value."""
    loss = smaller(size + width, steps * settings.underflow)
    return where(size - width < settings.smallest_normal, loss, 0.0)


def step(context: Context, primitive: Primitive, cells: Sequence[Cell], *, free_if_exact: bool) -> Cell:
    if primitive in _OWN_RULES:
        return _OWN_RULES[primitive](context, *cells)
    tier, settings, limited = context
    local = primitive.formula(tier, *(cell.value for cell in cells))
    if not tier.careful:
        local = local._replace(special=False)
    heads = [tier.head(cell.value) for cell in cells]
    errors = [cell.error for cell in cells]
    size = abs(tier.head(local.value))
    own_error = local.own_error
    if primitive.roundings and (tier.careful or primitive is STORED):
        own_error = own_error + (size - size)  # NaN if the result is not finite
    radius = _carried(primitive, local, heads, [cell.radius for cell in cells], own_error)

    rounding: Scalar = 0.0
    exact: Condition = False
    inherited = local.spread(*errors)
    if primitive.roundings:
        share = primitive.roundings * settings.unit
        scale = size if local.scale is None else local.scale
        rounding = share * scale + share * inherited if tier.careful else share * (scale + inherited)
        if free_if_exact:
            # Without remainders no radius is zero, but such a value rounds by no more than its radius.
            is_sure = radius == 0 if tier.remainders else radius < size * 2.0**-36
            exact = (inherited == 0) & is_sure & _is_representable(context, local.value)
            rounding = where(exact, 0.0, rounding)
    elif primitive in (LOOSEN, LOOSEN_TO):
        granted = inherited if primitive is LOOSEN_TO else 0.0
        rounding = where(size < INF, larger(0.0, settings.sum_unit * abs(heads[1]) - granted), 0.0)

    risk: Scalar = 0.0
    if limited:
        risk = (
            cells[0].risk
            if primitive in (LOOSEN, LOOSEN_TO)
            else reduce(larger, (cell.risk for cell in cells))
        )
        if primitive.roundings:
            steps = size / settings.underflow  # a subnormal that is exact loses nothing, unless it is flushed
            rounding = rounding + where(
                exact & (steps == floor(steps)), 0.0, _underflow(settings, size, inherited)
            )
            overflows = negation(local.special) & (size + inherited + rounding > settings.largest)
            risk = where(overflows, 1.0, risk)
        if primitive.divisor is not None:
            rounding = rounding + where(cells[primitive.divisor].risk > 0, size, 0.0)
    error = _carried(primitive, local, heads, errors, rounding)
    if primitive.divisor is not None and tier.careful:  # at a pole there is no derivative to demand
        error = where((settings.derivative > 0) & (heads[primitive.divisor] == 0), INF, error)
    return Cell(local.value, radius, error, risk)


def _tracks_factors(context: Context, fold: Primitive) -> bool:
    return fold is MULTIPLY and context.limited


def as_term(context: Context, fold: Primitive, cell: Cell) -> Cell:
    """A fold of this one term."""
    tier = context.tier
    size = abs(tier.head(cell.value))
    if _tracks_factors(context, fold):
        size = where((size < INF) & (size > 0), size, 1.0)
        return cell._replace(mass=larger(size, 1.0), count=smaller(size, 1.0))
    if fold is not ADD:
        return cell._replace(count=1.0)
    return cell._replace(mass=where(size < INF, size, 0.0) if tier.careful else size, count=1.0)


def merge(context: Context, fold: Primitive, a: Cell, b: Cell) -> Cell:
    """Two partial folds as one. A count of zero marks one that has no terms yet."""
    tier = context.tier
    if fold is ADD:
        return _merge_sums(tier, a, b)
    both = step(context._replace(limited=False), fold, (a, b), free_if_exact=False)
    both = both._replace(risk=larger(a.risk, b.risk), count=1.0)
    if _tracks_factors(context, fold):
        both = both._replace(mass=a.mass * b.mass, count=larger(a.count * b.count, _LEAST_COUNT))
    return _selected(tier, a.count == 0, b, _selected(tier, b.count == 0, a, both))


def _selected(tier: Tier, condition: Condition, a: Cell, b: Cell) -> Cell:
    rest = (where(condition, *pair) for pair in zip(a[1:], b[1:], strict=True))
    return Cell(tier.select(condition, a.value, b.value), *rest)


def _merge_sums(tier: Tier, a: Cell, b: Cell) -> Cell:
    """Nothing is charged until the sum is closed, and its count is known."""
    value, own_error = tier.accumulate(a.value, b.value)
    # An overflow of the tier shows in the mass.
    is_special = tier.careful and either_special(tier, a.value, b.value)
    radius = a.radius + b.radius + where(is_special, 0.0, own_error)
    return Cell(value, radius, a.error + b.error, larger(a.risk, b.risk), a.mass + b.mass, a.count + b.count)


def close(context: Context, fold: Primitive, total: Cell) -> Cell:
    if fold is ADD:
        return _close_sum(context, total._replace(value=context.tier.closed(total.value)))
    return _close_product(context, total) if _tracks_factors(context, fold) else Cell(*total[:4])


def _close_products(context: Context, total: Cell, count: Cell, underflow: Cell) -> Cell:
    """Charge a sum of products that float64 BLAS formed, whose widths are so far only its factors'."""
    radius = total.radius + total.mass * (count.value * 2.0**-53) + underflow.value
    error = total.error + context.settings.unit * (total.mass + total.error)
    return _close_sum(context, total._replace(radius=radius, error=error, count=count.value))


def _close_squares(context: Context, total: Cell, count: Cell) -> Cell:
    """Charge a sum of squared differences of exact numbers. Each term errs by (1 + u)³ - 1 of itself."""
    mass, unit = abs(total.value), context.settings.unit
    error = mass * (unit * (3 + unit * (3 + unit)))
    return _close_sum(context, total._replace(value=mass, error=error, mass=mass, count=count.value))


def _settled(context: Context, x: Cell) -> Cell:
    return x._replace(error=0.0)


def _doubt(context: Context, x: Cell) -> Cell:
    return Cell(context.tier.number(0.0), where(x.radius < INF, 0.0, INF), x.error, x.risk)


def _budget(context: Context, x: Cell) -> Cell:
    return _doubt(context, x)._replace(value=context.tier.number(x.error), error=0.0)


_OWN_RULES: dict[Primitive, Callable[..., Cell]] = {
    SETTLED: _settled,
    DOUBT: _doubt,
    BUDGET: _budget,
    CLOSE_PRODUCTS: _close_products,
    CLOSE_SQUARES: _close_squares,
}


def _close_product(context: Context, total: Cell) -> Cell:
    """Some order reaches the product of the factors above 1, and some that of the factors below."""
    settings, size = context.settings, abs(context.tier.head(total.value))
    underflows = total.count < settings.smallest_normal
    lost = where(underflows & (size < INF), settings.smallest_normal * total.mass, 0.0)
    is_at_risk = (total.mass * MARGIN > settings.largest) | (underflows & (size == INF))
    return Cell(total.value, total.radius, _bound(total.error + lost), where(is_at_risk, 1.0, total.risk))


def _close_sum(context: Context, total: Cell) -> Cell:
    """Charge a finished sum. No order rounds one term more than n - 1 times (Higham, section 4.2)."""
    tier, settings, limited = context
    size = abs(tier.head(total.value))
    additions = larger(total.count - 1, 0.0)
    levels = exponent(larger(additions, 1.0)) + 1  # ceil(log2 n)
    # An addition never errs by more than its term, so the doubled budget need not pass the whole mass.
    share = smaller(smaller(additions, settings.extra_roundings + levels) * settings.sum_unit, 0.5)
    rounding = share * total.mass + share * total.error
    rounding = rounding + where(settings.unit > settings.sum_unit, settings.unit * size, 0.0)
    risk = total.risk
    if limited:
        rounding = rounding + _underflow(settings, 0.0, total.mass + total.error, additions)
        risk = where(total.mass + total.error + rounding > settings.largest, 1.0, risk)
    error = where(size < INF, total.error + rounding, where(total.error < INF, 0.0, INF))
    known = is_finite(total.mass * MARGIN) & (total.radius < INF)
    return Cell(total.value, where(known, where(size < INF, total.radius, 0.0), INF), _bound(error), risk)
