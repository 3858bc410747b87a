"""Find the definitions and arithmetics that explain an answer which the tight budget refuses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from conformance import causes
from conformance.calls import Call
from conformance.catalogue.common import ZERO_GRADIENT
from conformance.causes import Cause
from conformance.declarations import Variant
from conformance.fits import Answer, Fit, Place
from conformance.graphs import Variants, graph_of
from conformance.references import rounding
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Scan, Sum, walk
from conformance.references.formats import FORMATS, Array
from conformance.reports.model import PASSING

# A variant displaces an honest explanation only if chance would fit it so well this rarely.
_BY_CHANCE = 1 / 256
_LEAST_GAIN = 1 / 16  # rows may all drift alike, so each must also be this much nearer


class Explanation(NamedTuple):
    variants: Variants
    arithmetic: Arithmetic
    fit: Fit
    from_arithmetic: Cause | None = None
    tentative: bool = False  # it fits, but so would nearly any answer

    @property
    def cause(self) -> Cause:
        """The gravest of its parts."""
        parts = [*(variant.cause for variant in reversed(self.variants)), self.from_arithmetic]
        return max(filter(None, parts), key=lambda cause: cause.severity)

    @property
    def is_narrow(self) -> bool:
        return self.from_arithmetic in _NARROW

    @property
    def grows_with_length(self) -> bool:
        """Whether its budget could hide a real fault in a long sum."""
        return self.arithmetic.any_order or bool(self.variants)


_NARROW = (causes.NARROW_INTERMEDIATES, causes.NARROW_RANGE, causes.NARROW_ACCUMULATOR)


def applicable(call: Call) -> list[Variant]:
    return [
        variant
        for variant in (*call.operator.variants, ZERO_GRADIENT)
        if (call.gradient or not variant.only_gradient) and variant.when(call.arguments)
    ]


def loosest(tight: Arithmetic, any_order: bool = True) -> Arithmetic:
    return replace(tight, any_order=any_order, limits="flush")


class Diagnosis:
    """`order_proof` says that every partial sum of this input is exact, so order can excuse nothing.
    `preference` ranks variants that fit equally well."""

    def __init__(
        self,
        answer: Answer,
        *,
        order_proof: bool = False,
        preference: Callable[[Variants], int] = lambda variants: 0,
    ) -> None:
        self.answer, self.tight, self.any_order = answer, answer.tight, not order_proof
        self.variants = applicable(answer.call)
        self.preference = preference

    def excuse(self, given: Variants = ()) -> Explanation | None:
        """An explanation by the limits of ordinary arithmetic, or by a customary formula."""
        customary = [(*given, variant) for variant in self.variants if variant.cause.grade in PASSING]
        return next(filter(None, map(self._within_limits, [given, *customary])), None)

    def _within_limits(self, variants: Variants) -> Explanation | None:
        """The least that ordinary arithmetic must be granted for the variants to fit."""
        orders = (False, True) if self.any_order else (False,)
        for any_order in orders:
            arithmetic = replace(self.tight, any_order=any_order)
            if (fit := self.answer.fits(variants, arithmetic)).passed:
                return Explanation(variants, arithmetic, fit, causes.SUMMATION_ORDER if any_order else None)
        if fit.mismatch or not self.answer.fits(variants, loosest(self.tight, self.any_order)).passed:
            return None
        for limits, cause in (
            ("overflow", causes.OVERFLOW),
            ("range", causes.UNDERFLOW),
            ("flush", causes.FLUSH),
        ):
            for any_order in orders:
                arithmetic = replace(self.tight, any_order=any_order, limits=limits)  # type: ignore[arg-type]
                if (fit := self.answer.fits(variants, arithmetic)).passed:
                    return Explanation(variants, arithmetic, fit, cause)
        return None

    def _combinations(self, others: Callable[[Variant], bool], *, alone: bool) -> list[Variants]:
        """Any readings of the arguments, then one other variant, or none if `alone`. Fewest first."""
        readings = [variant for variant in self.variants if variant.combines]
        rest = [(variant,) for variant in self.variants if not variant.combines and others(variant)]
        chosen = [
            group + other
            for count in range(len(readings) + 1)
            for group in combinations(readings, count)
            for other in [()] * alone + rest
            if self._compatible(group + other)
        ]
        return sorted(chosen, key=lambda variants: (len(variants), -self.preference(variants)))

    def _compatible(self, variants: Variants) -> bool:
        arguments = self.answer.call.arguments
        changed = [
            name for v in variants for name in (v.changes(arguments) if callable(v.changes) else v.changes)
        ]
        return len(changed) == len(set(changed))

    def _failing(self, *, vague: bool) -> list[Variants]:
        every = self._combinations(lambda variant: variant.vague == vague, alone=not vague)
        return [variants for variants in every if any(v.cause.grade not in PASSING for v in variants)]

    def rivals(self) -> Iterator[Explanation]:
        """Other conventions and known mistakes with a value of their own, within their tight budgets."""
        for variants in self._failing(vague=False):
            if (fit := self.answer.fits(variants, self.tight)).passed:
                yield Explanation(variants, self.tight, fit, tentative=self._proves_little(fit))

    def _proves_little(self, fit: Fit) -> bool:
        return bool(fit.flags & ~self.answer.fit.flags & rounding.UNBOUNDED) and not fit.exact

    def faults(self) -> Iterator[Explanation]:
        """Every explanation that does not pass, the most specific first."""
        yield from self.rivals()
        readings = self._combinations(lambda variant: False, alone=True)
        yield from self._under(replace(self.tight, truncates=True), causes.TRUNCATING_STORE, readings)
        yield from self._loosely(self._failing(vague=False))
        narrow = list(self._narrow_arithmetics())
        vague = self._failing(vague=True)
        for arithmetic, cause in narrow:
            if cause in _NARROW:
                yield from self._under(
                    arithmetic, cause, self._combinations(lambda v: v.cause.grade in PASSING, alone=True)
                )
        yield from self._loosely(vague)
        for arithmetic, cause in narrow:
            yield from self._under(arithmetic, cause, vague if cause in _NARROW else readings)

    def _loosely(self, candidates: list[Variants]) -> Iterator[Explanation]:
        for found in filter(None, map(self._within_limits, candidates)):
            yield found._replace(tentative=self._proves_little(found.fit))

    def _under(
        self, arithmetic: Arithmetic, cause: Cause, candidates: list[Variants]
    ) -> Iterator[Explanation]:
        if not self._stored or self.tight.steps is None:
            return
        for variants in candidates:
            if (fit := self.answer.fits(variants, arithmetic)).passed:
                # Arithmetic in another format leaves its mark: results with only that format's digits.
                unmarked = cause is causes.NARROW_ARITHMETIC and not self._is_made_of(arithmetic)
                summed = cause is causes.NARROW_ARITHMETIC and self._needs_sums(variants, arithmetic)
                yield Explanation(
                    variants, arithmetic, fit, causes.NARROW_ACCUMULATOR if summed else cause, unmarked
                )

    def _needs_sums(self, variants: Variants, arithmetic: Arithmetic) -> bool:
        return not self.answer.fits(
            variants, replace(arithmetic, sums=self.tight.sums, any_order=False)
        ).passed

    @property
    def _stored(self) -> list[Array]:
        return [got for got in self.answer.got if got is not None and got.dtype in FORMATS]

    def _is_made_of(self, arithmetic: Arithmetic) -> bool:
        dtype = next(dtype for dtype, stored in FORMATS.items() if stored == arithmetic.steps)
        with np.errstate(all="ignore"):
            return all(
                np.array_equal(got.astype(dtype).astype(got.dtype), got, equal_nan=True)
                for got in self._stored
            ) and any(np.any(np.isfinite(got) & (got != 0)) for got in self._stored)

    def _narrow_arithmetics(self) -> Iterator[tuple[Arithmetic, Cause]]:
        tight = self.tight
        if tight.sums is None:
            return
        own = {
            FORMATS[array.dtype]
            for array in (*self.answer.call.flat, *self._stored)
            if array.dtype in FORMATS
        }
        for narrow in (each for each in FORMATS.values() if each.precision < tight.sums.precision):
            everywhere = replace(tight, steps=narrow, sums=narrow, any_order=True, limits="range")
            if narrow in own and narrow.precision < 16:
                yield replace(tight, steps=narrow, limits="inputs"), causes.NARROW_INTERMEDIATES
                yield (
                    replace(tight, steps=narrow, any_order=self.any_order, limits="range"),
                    causes.NARROW_RANGE,
                )
                yield everywhere, causes.NARROW_ACCUMULATOR
            elif all(narrow.precision < each.precision for each in own):
                yield everywhere, causes.NARROW_ARITHMETIC

    def is_convincing(self, rival: Explanation) -> bool:
        """Whether a rival is so much nearer than the definition that rounding errors would not land there."""
        answer = self.answer
        if rival.tentative or not rival.fit.conclusive:
            return False
        gain = answer.relative_error(
            answer.compare(rival.variants, rival.arithmetic)
        ) / answer.relative_error(answer.fit)
        sums = [node.size for node in walk(*graph_of(answer.call).outputs) if isinstance(node, Sum | Scan)]
        distinct = max(
            len(np.unique(got.flat[:64].astype(np.float64))) for got in answer.got if got is not None
        )
        return bool(gain <= _LEAST_GAIN and gain ** min([distinct, *sums]) <= _BY_CHANCE)


def is_contestable(excuse: Explanation) -> bool:
    """Beyond a format's range results are zero or not finite, which many variants fit by accident."""
    return excuse.from_arithmetic in (None, causes.SUMMATION_ORDER)


def default_cause(fit: Fit) -> Cause:
    """What can be said when nothing explains a failure."""
    by_mismatch = {
        "shape": causes.WRONG_SHAPE,
        "dtype": causes.WRONG_DTYPE,
        "refused": causes.ACCEPTS_REFUSED,
    }
    return by_mismatch.get(fit.mismatch or "", causes.UNEXPLAINED)


class Blemish(NamedTuple):
    """Something worth reporting in an answer that is within its budget, and where the element should lie."""

    cause: Cause
    place: Place
    bounds: tuple[float, float] | None = None  # None: exactly on the true value


def blemish(answer: Answer) -> Blemish | None:
    call, fit = answer.call, answer.fit
    if call.operator.signed_zeros and not call.gradient and (place := fit.worst(rounding.ZERO_SIGN)):
        return Blemish(causes.ZERO_SIGN, place)
    if fit.exact or call.gradient or len(answer.got) != 1 or answer.got[0] is None:
        return None
    got = answer.got[0]
    for invariant in call.operator.invariants:
        with np.errstate(all="ignore"):
            if (bounds := invariant.bounds(call.arguments, got)) is None:
                continue
            low, high = (np.broadcast_to(each, got.shape) for each in bounds)
            broken = (got < low) | (got > high) | (np.isnan(got) & (low == high))
        if (
            fit.comparisons[0]
            and (broken := broken & (fit.comparisons[0].flags & rounding.INEXACT != 0)).any()
        ):
            element = tuple(map(int, np.unravel_index(broken.argmax(), got.shape)))
            return Blemish(invariant.cause, Place(0, element), (float(low[element]), float(high[element])))
    return None


def singular_convention(answer: Answer) -> Blemish | None:
    """Where the budget has no bound nothing can fail, but a named convention may give those very values."""
    if not answer.fit.flags & rounding.UNBOUNDED or answer.fit.exact:
        return None
    singular = rounding.UNBOUNDED | rounding.INEXACT
    masks = [each and each.flags & singular == singular for each in answer.fit.comparisons]
    places = [
        Place(n, tuple(map(int, np.argwhere(mask)[0])))
        for n, mask in enumerate(masks)
        if mask is not None and mask.any()
    ]
    for variant in applicable(answer.call):
        if places and variant.singular:
            fit = answer.compare((variant,), answer.tight)
            doubts = rounding.INEXACT | rounding.MAYBE_INEXACT
            if fit.passed and not any(
                each and (each.flags[mask] & doubts).any()
                for each, mask in zip(fit.comparisons, masks, strict=True)
            ):
                return Blemish(variant.cause, places[0])
    return None
