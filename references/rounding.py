"""The last step: round a cell to the result's dtype, and hold an answer against it."""

from __future__ import annotations

import math
from typing import NamedTuple

from conformance.references.arithmetic import Settings
from conformance.references.budgets import Cell, Context
from conformance.references.primitives import MARGIN
from conformance.references.scalar import (
    INF,
    Condition,
    Scalar,
    binade,
    copysign,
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
_PAST_OVERFLOW = 2  # times a format's largest value, which no rounding comes back from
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
    # Processors differ in which NaN they make, so one of them stands for all.
    return where(is_finite(head), nearest, where(is_nan(head), math.nan, head)), certain


def wrapped(context: Context, cell: Cell) -> Cell:
    """Integer results are whole by construction, and wrap around as NumPy's do."""
    tier, settings, _ = context
    span = settings.result_largest - settings.result_lowest
    raised, first = tier.add(cell.value, tier.number(-settings.result_lowest))
    turns = tier.floor(tier.multiply(raised, tier.number(1 / span))[0])  # exact: span is a power of two
    value, second = tier.add(cell.value, tier.multiply(turns, tier.number(-span))[0])
    is_exact = (first + second == 0) & ((cell.radius == 0) | (tier.head(turns) == 0))
    head = tier.head(cell.value)  # in range it needs no arithmetic, which float64 could not do exactly
    stays = ((head > settings.result_lowest) & (head < settings.result_largest)) | (head == 0)
    radius = where(stays, cell.radius, where(is_exact, cell.radius, INF))
    return cell._replace(value=tier.select(stays, cell.value, value), radius=radius)


def allowance(settings: Settings, cell: Cell) -> Scalar:
    """How far from the true value an answer may be before it is stored."""
    return BUDGET_FACTOR * cell.error + settings.final_underflow


def _float_distance(context: Context, cell: Cell, got: Scalar, truncates: Condition) -> tuple[Scalar, Scalar]:
    """From the value to the answer, and to the nearest number that is stored as the answer."""
    tier, settings, _ = context
    overflowed = tier.careful and abs(got) == INF
    finite = where(overflowed, where(got < 0, -settings.result_largest, settings.result_largest), got)
    offset = (tier.head(cell.value) - finite) + tier.tail(cell.value)
    short = where(got < 0, -offset, offset)  # positive where the answer is too small in magnitude
    gap = _gap(settings, where(short > 0, finite, finite * _JUST_BELOW))  # on the side of the value
    excess = abs(offset) - where(truncates, where((short > 0) | (finite == 0), gap, 0.0), 0.5 * gap)
    return where(overflowed, INF, abs(offset)), where(overflowed, 0.5 * gap - short, excess)


class _Standing(NamedTuple):
    """How an answer stands to a cell, whatever the kind of result."""

    distance: Scalar
    radius: Scalar
    allowed: Scalar
    exact: Condition
    inexact: Condition
    inside: Condition
    beyond: Condition  # outside, unless it is inside


def _integer_standing(context: Context, cell: Cell, got: Number) -> _Standing:
    tier, settings, _ = context
    distance = abs(tier.head(tier.add(cell.value, tier.negate(got))[0]))
    # The doubling must not turn "either side of a jump" into two steps.
    allowed = where(cell.risk > 0, INF, where(cell.error > 1, allowance(settings, cell), cell.error * MARGIN))
    exact = (cell.radius == 0) & (distance == 0)
    # On a jump both sides pass, so it does not matter which is the true one.
    inside = exact | ((cell.radius < allowed) & (distance < allowed))
    beyond = distance - cell.radius > allowed
    return _Standing(
        distance, cell.radius, allowed, exact, distance > cell.radius, inside, beyond | (cell.radius == 0)
    )


def _float_standing(context: Context, cell: Cell, answer: Scalar) -> _Standing:
    tier, settings, _ = context
    head, radius, allowed = tier.head(cell.value), cell.radius * MARGIN, allowance(settings, cell)
    truncates = tier.careful and settings.truncates > 0
    distance, excess = _float_distance(context, cell, answer, truncates)
    if tier.careful:
        nearest, certain = nearest_float(context, cell)
        same = (nearest == answer) | (is_nan(nearest) & is_nan(answer))
        exact, inexact = certain & same, (certain & negation(same)) | (excess > radius)
    else:  # results near overflow are left to the next tier
        radius = where(abs(head) + allowed < settings.result_largest, radius, INF)
        exact, inexact = excess + radius < 0, excess > radius
        if tier.remainders:
            pairs, is_tie = answer / (2 * _gap(settings, answer)), (radius == 0) & (excess == 0)
            is_even = pairs == rint(pairs)
            exact, inexact = (
                exact | (is_tie & is_even),
                inexact | (is_tie & negation(is_even) & (distance > 0)),
            )
    sharp = (radius == 0) | (radius < allowed * RADIUS_SHARE)
    within = sharp & (excess + radius < allowed * MARGIN)
    if tier.careful:  # with no budget, only the tie rule says which of two neighbours is right
        # The allowance for a flushed result is no budget either, unless the result is that small.
        within = within & ((cell.error > 0) | (allowed > distance * 2.0**-53) | truncates)
    stored_right = exact & (
        negation(truncates) | (tier.careful and negation(distance > 0) | negation(is_finite(head)))
    )
    far = negation(excess * (1 - RADIUS_SHARE) < larger(allowed, radius * (1 / RADIUS_SHARE)))
    return _Standing(
        distance, radius, allowed, exact, inexact, stored_right | within, far | (tier.careful and sharp)
    )


def compare(context: Context, cell: Cell, got: Number, *, integer: bool) -> tuple[Scalar, Scalar]:
    """The error in ulps, less the radius, and the flags."""
    tier, settings, _ = context
    head, answer = tier.head(cell.value), tier.head(got)
    standing = _integer_standing(context, cell, got) if integer else _float_standing(context, cell, answer)
    distance, radius, allowed, exact, inexact, inside, beyond = standing
    known, unbounded = radius < INF, False
    if tier.careful:
        unbounded = (allowed == INF) | ((allowed > settings.result_largest) & (allowed > abs(head)))
        is_infinite = negation(abs(head) < settings.result_largest * _PAST_OVERFLOW)  # or NaN
        may_be_lost = (cell.risk > 0) | (is_infinite & (settings.derivative > 0))
        inside = inside | (known & (unbounded | (may_be_lost & negation(is_finite(answer)))))
    rounded = where(known & inexact, INEXACT, where(exact, 0.0, MAYBE_INEXACT))
    nonzero = negation(abs(head) < larger(radius, 0.5 * settings.result_smallest)) & (head != 0)
    signs_differ = not integer and tier.is_negative(cell.value) != tier.is_negative(got)
    is_zero = (head == 0) & (radius == 0 if tier.careful else known)
    flags = (
        where(inside, rounded, where(known & beyond, OUTSIDE + INEXACT, rounded + MAYBE_OUTSIDE))
        + where(unbounded | (cell.risk > 0), UNBOUNDED, 0.0)
        + where(nonzero, where(abs(head) < allowed, NONZERO, NONZERO + REJECTS_ZERO), 0.0)
        + where(answer == 0, where(is_zero & signs_differ, ZERO_SIGN, 0.0), 0.0)
    )
    ulps = smaller(larger(0.0, distance - radius) / _gap(settings, abs(head) + radius), INF)
    ulps = where(known & negation(tier.careful and exact & negation(is_finite(answer))), ulps, 0.0)
    return (ulps, flags) if tier.careful or integer else _unless_plain(context, cell, answer, ulps, flags)


def _unless_plain(
    context: Context, cell: Cell, got: Scalar, ulps: Scalar, flags: Scalar
) -> tuple[Scalar, Scalar]:
    """The same ulps and flags, in half the steps where an answer is well inside its budget.

    A vector of such elements skips the general rules. The value must have no tail.
    """
    tier, settings, _ = context
    head, radius, allowed = cell.value, cell.radius * MARGIN, allowance(settings, cell)
    size, distance = abs(head), abs(head - got)
    gap = _gap(settings, size + radius)
    plain_ulps = larger(0.0, distance - radius) / gap
    exact, inexact = distance + radius < 0.5 * _gap(settings, size - radius), distance - radius > 0.5 * gap
    if tier.remainders:
        exact = exact | ((radius == 0) & (rint(head / gap) * gap == got))
    inside = exact | (inexact & (distance + radius * (1 / RADIUS_SHARE) < allowed))
    is_sized = (size > larger(settings.result_smallest, allowed)) & (size + allowed < settings.result_largest)
    is_plain = inside & is_sized & (cell.risk == 0)
    plain_flags = where(exact, NONZERO + REJECTS_ZERO, NONZERO + REJECTS_ZERO + INEXACT)
    is_zero = (size + abs(got) + radius + allowed + cell.risk == 0) & (copysign(1.0, head * got) > 0)
    return (
        where(is_plain, plain_ulps, where(is_zero, 0.0, ulps)),
        where(is_plain, plain_flags, where(is_zero, 0.0, flags)),
    )


def answer(context: Context, kind: str, cell: Cell, got: Number, *, integer: bool) -> tuple[Scalar, Scalar]:
    """One element of the answer to a `Question`: a scalar, or a `Number` for a rounded integer."""
    if integer and kind != "budget":
        cell = wrapped(context, cell)
    if kind == "compare":
        return compare(context, cell, got, integer=integer)
    if kind == "budget":
        allowed = allowance(context.settings, cell)
        sharp = (cell.radius == 0) | (cell.radius < allowed * RADIUS_SHARE)
        return allowed, where(sharp, 0.0, MAYBE_OUTSIDE)
    value, certain = (cell.value, cell.radius == 0) if integer else nearest_float(context, cell)
    if not integer:  # even after an underflow, since the radius decides whether that sign is known
        value = where((value == 0) & (context.settings.unsigned_zero > 0), 0.0, value)
    return value, where(certain, 0.0, MAYBE_INEXACT)
