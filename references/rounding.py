"""The last step: round a cell to the result's dtype, and hold an answer against it."""

from __future__ import annotations

from conformance.references.arithmetic import Settings
from conformance.references.budgets import Cell, Context
from conformance.references.primitives import MARGIN
from conformance.references.scalar import (
    INF,
    Condition,
    Scalar,
    binade,
    is_finite,
    is_nan,
    larger,
    negation,
    rint,
    smaller,
    where,
)
from conformance.references.tiers import Number

# What is known of one element of an answer. The flags of an array are the union of its elements'.
INEXACT = 1  # certainly not the correctly rounded value
OUTSIDE = 2  # certainly beyond the budget
MAYBE_INEXACT = 4  # this tier cannot tell
MAYBE_OUTSIDE = 8
UNBOUNDED = 16  # the budget admits anything, or admits an overflow
REJECTS_ZERO = 32  # the budget would not admit zero
NONZERO = 64  # the true value does not round to zero
ZERO_SIGN = 128  # a zero of the wrong sign

# The definition is one honest way among several, whose steps differ. The store is never doubled.
BUDGET_FACTOR = 2
# A budget is computed from approximate values, so it counts only if they are much finer than it.
RADIUS_SHARE = 2.0**-8
_JUST_BELOW = 1 - 2.0**-53


def _gap(settings: Settings, x: Scalar) -> Scalar:
    """From |x| to the next value of the result's format that is farther from zero."""
    return larger(binade(x) * settings.result_epsilon, settings.result_smallest)


def nearest_float(context: Context, cell: Cell) -> tuple[Scalar, Condition]:
    """The correctly rounded value, and whether the radius leaves no doubt of it."""
    tier, settings, _ = context
    head, tail = tier.head(cell.value), tier.tail(cell.value)
    gap = _gap(settings, head)
    nearest = rint(head / gap) * gap
    rest = head - nearest
    if "tail" in tier.parts:  # the head may sit on a tie that the tail breaks
        beyond = (2 * abs(rest) == gap) & (((rest > 0) & (tail > 0)) | ((rest < 0) & (tail < 0)))
        nearest, rest = where(beyond, head + rest, nearest), where(beyond, -rest, rest)
    # Distances are doubled, because half of float64's smallest gap is not a float64.
    outward = where(head < 0, -2.0, 2.0)
    above = (_gap(settings, nearest) - outward * rest) - outward * tail
    below = (_gap(settings, nearest * _JUST_BELOW) + outward * rest) + outward * tail
    certain = (cell.radius == 0) | (2 * MARGIN * cell.radius < smaller(above, below))
    nearest = where(abs(nearest) > settings.result_largest, nearest * INF, nearest)
    return where(is_finite(head), nearest, head), certain


def wrapped(context: Context, cell: Cell) -> Cell:
    """Integer results are whole by construction, and wrap around as NumPy's do."""
    tier, settings, _ = context
    span = settings.result_largest - settings.result_lowest
    raised, first = tier.add(cell.value, tier.number(-settings.result_lowest))
    turns = tier.floor(tier.multiply(raised, tier.number(1 / span))[0])  # exact: span is a power of two
    value, second = tier.add(cell.value, tier.multiply(turns, tier.number(-span))[0])
    is_exact = (first + second == 0) & ((cell.radius == 0) | (tier.head(turns) == 0))
    return cell._replace(value=value, radius=where(is_exact, cell.radius, INF))


def allowance(settings: Settings, cell: Cell) -> Scalar:
    """How far from the true value an answer may be before it is stored."""
    return BUDGET_FACTOR * cell.error + settings.final_underflow


def _float_distance(context: Context, cell: Cell, got: Scalar) -> tuple[Scalar, Scalar]:
    """From the value to the answer, and to the nearest number that is stored as the answer."""
    tier, settings, _ = context
    head, tail = tier.head(cell.value), tier.tail(cell.value)
    overflowed = abs(got) == INF
    sign = where(got < 0, -1.0, 1.0)
    finite = where(overflowed, sign * settings.result_largest, got)
    gap = _gap(settings, finite)
    short = sign * ((head - finite) + tail)  # positive where the answer is too small in magnitude
    inner_gap = where(finite == 0, gap, _gap(settings, finite * _JUST_BELOW))
    rounded = where(short > 0, short - gap / 2, -short - inner_gap / 2)
    truncated = where((short > 0) | (finite == 0), abs(short) - gap, -short)
    excess = where(overflowed, gap / 2 - short, where(settings.truncates > 0, truncated, rounded))
    return where(overflowed, INF, abs(short)), excess


def compare(context: Context, cell: Cell, got: Number, *, integer: bool) -> tuple[Scalar, Scalar]:
    """The error in ulps, less the radius, and the flags."""
    tier, settings, limited = context
    head, answer = tier.head(cell.value), tier.head(got)
    radius, allowed = cell.radius * MARGIN, allowance(settings, cell)
    if integer:
        nearest, certain = head, radius == 0
        distance = excess = abs(tier.head(tier.add(cell.value, tier.negate(got))[0]))
        same = distance == 0
        # The doubling must not turn "either side of a jump" into two steps.
        allowed = where(cell.risk > 0, INF, where(cell.error > 1, allowed, cell.error * MARGIN))
    else:
        nearest, certain = nearest_float(context, cell)
        distance, excess = _float_distance(context, cell, answer)
        same = (nearest == answer) | (is_nan(nearest) & is_nan(answer))
    exact = certain & same
    special = negation(is_finite(head))
    admits_all = (allowed == INF) | ((allowed > settings.result_largest) & (allowed > abs(head)))
    unbounded = admits_all | (special & (settings.derivative > 0))
    excused = unbounded | ((cell.risk > 0) & negation(is_finite(answer))) if limited else unbounded
    known = radius < INF
    sharp = (radius == 0) | (radius < allowed * RADIUS_SHARE)
    slack = (allowed > 0) | (settings.truncates > 0)
    stored_right = exact & (special | (settings.truncates == 0))
    inside = stored_right | (known & excused) | (sharp & slack & (excess + radius < allowed * MARGIN))
    if integer:  # on a jump both sides pass, so it does not matter which is the true one
        inside = inside | ((cell.radius < allowed) & (distance < allowed))
    far = negation(is_finite(excess)) | ((excess - radius > allowed) & (radius < excess * RADIUS_SHARE))
    if integer:
        far = distance - cell.radius > allowed
    outside = negation(inside) & known & (sharp | far)
    inexact = outside | (certain & negation(same)) | (known & (excess > radius))
    nonzero = negation(nearest == 0) & negation(abs(head) < radius)
    wrong_sign = (
        (head == 0) & (answer == 0) & (radius == 0) & (tier.is_negative(cell.value) != tier.is_negative(got))
    )
    if integer:
        wrong_sign = False
    conditions = {
        INEXACT: inexact,
        OUTSIDE: outside,
        MAYBE_INEXACT: negation(exact | inexact),
        MAYBE_OUTSIDE: negation(inside | outside),
        UNBOUNDED: unbounded | (cell.risk > 0),
        REJECTS_ZERO: nonzero & negation(abs(head) < allowed),
        NONZERO: nonzero,
        ZERO_SIGN: wrong_sign,
    }
    flags = sum(where(condition, float(flag), 0.0) for flag, condition in conditions.items())
    ulps = larger(0.0, distance - radius) / _gap(settings, abs(head) + radius)
    return where(exact & negation(is_finite(nearest)), 0.0, where(known, smaller(ulps, INF), 0.0)), flags


def answer(context: Context, kind: str, cell: Cell, got: Number, *, integer: bool) -> tuple[Scalar, Scalar]:
    """One element of the answer to a `Question`: a scalar, or a `Number` for a rounded integer."""
    if integer and kind != "budget":
        cell = wrapped(context, cell)
    if kind == "compare":
        return compare(context, cell, got, integer=integer)
    head = context.tier.head(cell.value)
    if kind == "budget":
        allowed = allowance(context.settings, cell)
        sharp = (cell.radius == 0) | (cell.radius < allowed * RADIUS_SHARE)
        return allowed, where(sharp, 0.0, MAYBE_OUTSIDE)
    value, certain = (cell.value, cell.radius == 0) if integer else nearest_float(context, cell)
    return value, where(certain, 0.0, MAYBE_INEXACT)
