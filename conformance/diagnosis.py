"""Find the definitions and arithmetics that explain an answer which the tight budget refuses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from conformance import causes
from conformance.calls import Call
from conformance.catalogue.common import ZERO_GRADIENT
from conformance.causes import Cause
from conformance.declarations import Variant
from conformance.fits import Answer, Fit
from conformance.graphs import Variants, graph_of
from conformance.references import rounding
from conformance.references.arithmetic import Arithmetic, loosest
from conformance.references.ball import Scan, Sum, walk
from conformance.references.formats import FLOAT32, FLOAT64, WORKING_FORMATS, DType, Format
from conformance.references.ladder import has_sums
from conformance.reports.model import PASSING

# A variant displaces an honest explanation only if chance would fit it so well this rarely.
_BY_CHANCE = 1 / 256
_LEAST_GAIN = 1 / 64  # rows may all drift alike, so each must also be this much nearer


class Explanation(NamedTuple):
    variants: Variants
    arithmetic: Arithmetic
    fit: Fit
    from_arithmetic: Cause | None = None
    tentative: bool = False  # it fits, but so would nearly any answer
    in_storage: bool = True
    is_needless: bool = False  # it would fit without the part that is blamed

    @property
    def cause(self) -> Cause:
        """The gravest of its parts."""
        parts = [*(variant.cause for variant in reversed(self.variants)), self.from_arithmetic]
        if self.is_narrow and self.variants and self.variants[-1].cause.grade in PASSING:
            del parts[0]  # a customary formula only sets the scene for the narrow arithmetic
        return max(filter(None, parts), key=lambda cause: cause.severity)

    @property
    def is_mixed(self) -> bool:
        """Whether it needs a fault or a convention besides its cause."""
        others = (each.cause for each in self.variants if each.cause is not self.cause)
        return any(cause.grade not in PASSING for cause in others)

    @property
    def is_in_other_floats(self) -> bool:
        """Whether it says that floats are worked on in a narrower format, which would show nearly always."""
        return not self.in_storage and self.arithmetic.sums != FLOAT64

    @property
    def is_narrow(self) -> bool:
        """Whether it says that 16-bit arrays are worked on in 16 bits, which a rerun in float32 can test."""
        return self.in_storage and self.from_arithmetic in _NARROW


_NARROW = (causes.NARROW_INTERMEDIATES, causes.NARROW_RANGE, causes.NARROW_ACCUMULATOR)


def storage_format(answer: Answer) -> Format | None:
    """The arrays' format, if it is narrower than the one that an honest implementation works in."""
    call = answer.call
    results = () if call.inputs and call.params.get("dtype") else answer.got  # which are only converted
    formats = (WORKING_FORMATS.get(array.dtype) for array in (*call.flat, *results) if array is not None)
    widest = max(filter(None, formats), key=lambda each: each.precision, default=FLOAT32)
    return widest if widest.precision < FLOAT32.precision else None


_applicable: dict[str, list[Variant]] = {}


def applicable(call: Call) -> list[Variant]:
    """It depends on the signature alone, and calls come in runs of one signature."""
    if call.signature not in _applicable:
        if len(_applicable) > 1024:
            _applicable.clear()
        _applicable[call.signature] = [
            variant
            for variant in (*call.operator.variants, ZERO_GRADIENT)
            if (call.gradient or not variant.only_gradient) and variant.when(call.arguments)
        ]
    return _applicable[call.signature]


def lenient(answer: Answer) -> Arithmetic:
    """So lenient that only a different value can fail it."""
    narrow = storage_format(answer)
    return replace(loosest(answer.tight), steps=narrow) if narrow else loosest(answer.tight)


@cache
def _in_any_order(tight: Arithmetic) -> Arithmetic:
    return replace(tight, any_order=True)


class Diagnosis:
    """`order_proof` says that every partial sum of this input is exact, so order can excuse nothing.
    `preference` ranks variants that fit equally well."""

    def __init__(
        self,
        answer: Answer,
        *,
        order_proof: bool = False,
        preference: Mapping[Variants, int] | None = None,
    ) -> None:
        self.answer, self.tight, self.any_order = answer, answer.tight, not order_proof
        self.variants = [
            each for each in applicable(answer.call) if not each.shows_as_nan or not answer.is_finite
        ]
        self.preference = preference or {}

    def excuse(self, given: Variants = ()) -> Explanation | None:
        """An explanation by the limits of ordinary arithmetic, or by a customary formula."""
        customary = [(*given, variant) for variant in self.variants if variant.cause.grade in PASSING]
        found = filter(None, map(self.within_limits, [given, *customary]))
        first = next(found, None)
        if first and first.from_arithmetic is causes.FLUSH:  # a tiny result is lost in many ways
            return next((each for each in found if each.from_arithmetic is not causes.FLUSH), first)
        return first

    def within_limits(self, variants: Variants) -> Explanation | None:
        """The least that ordinary arithmetic must be granted for the variants to fit."""
        orders = (False, True) if self.any_order else (False,)
        for any_order in orders:
            arithmetic = _in_any_order(self.tight) if any_order else self.tight
            if (fit := self.answer.fits(variants, arithmetic)).passed:
                return Explanation(variants, arithmetic, fit, causes.SUMMATION_ORDER if any_order else None)
        if any(variant.pervasive for variant in variants):  # it must show within the range
            return None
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
            if len(group + other) < 2 or self._compatible(group + other)
        ]
        return sorted(chosen, key=lambda variants: (len(variants), -self.preference.get(variants, 0)))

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
                yield self._weighed(Explanation(variants, self.tight, fit))

    def _weighed(self, found: Explanation) -> Explanation:
        """A variant explains a failure by its value. One that only leaves more room is tentative."""
        answer = self.answer
        last = found.variants[-1]
        if answer.fit.mismatch:
            return found
        if answer.is_blank and not (last.shows_as_nan or last.differentiate or last.singular):
            return found._replace(tentative=True)  # zero and NaN come about in many ways
        if found.fit.exact and not answer.call.gradient:
            return found
        fit = answer.compare(found.variants, found.arithmetic)
        pairs = zip(
            answer.excerpts(answer.fit.each("flags")), answer.excerpts(fit.each("flags")), strict=True
        )
        unbounded = any(
            np.any((own & rounding.OUTSIDE != 0) & (other & rounding.UNBOUNDED != 0)) for own, other in pairs
        )
        is_nearer = (
            answer.relative_error(fit) < answer.relative_error(answer.fit) or fit.ulps < answer.fit.ulps / 2
        )
        is_pinned = fit.exact or fit.flags & rounding.REJECTS_ZERO
        return found._replace(tentative=unbounded or not (last.vague or (is_nearer and is_pinned)))

    @property
    def is_undecided(self) -> bool:
        return self.answer.fit.undecided or self.answer.fits((), loosest(self.tight)).undecided

    def faults(self, *, can_rerun: bool = True) -> Iterator[Explanation]:
        """Every explanation that does not pass, the most specific first.

        A narrow format that left no mark on the results is worth its passes only if a rerun can test it.
        """
        found = chain(self._faults(), self._in_other_formats(unmarked=can_rerun))
        return (fault._replace(is_needless=not self._is_minimal(fault)) for fault in found)

    def _is_minimal(self, fault: Explanation) -> bool:
        """Whether the part that would be blamed is needed for the fit."""
        rest = tuple(variant for variant in fault.variants if variant.cause is not fault.cause)
        if any(variant.control for variant in fault.variants if variant not in rest):
            return True  # its control says whether it is needed
        if rest != fault.variants:
            return not self.answer.fits(rest, fault.arithmetic).passed
        return not self.answer.fits(rest, self.tight).passed

    def fits_without_control(self, fault: Explanation) -> bool:
        """Whether its other variants are enough, so that a control would pass whatever the cause."""
        rest = tuple(variant for variant in fault.variants if not variant.control)
        return (
            bool(rest) and self.answer.fits(rest, replace(fault.arithmetic, any_order=self.any_order)).passed
        )

    def _faults(self) -> Iterator[Explanation]:
        sharp, vague = self._failing(vague=False), self._failing(vague=True)
        yield from self.rivals()
        yield from self.truncations()
        yield from self._loosely(sharp)
        in_storage = list(self._in_storage_format())
        for arithmetic, cause in in_storage:
            # A customary formula's allowance grows with the accumulator's, and then holds nearly anything.
            honest = self.readings if cause is causes.NARROW_ACCUMULATOR else self._honest
            for found in self._under(arithmetic, cause, honest):
                yield self._weighed(found) if found.cause is not cause else found
        yield from self._loosely(vague)
        for arithmetic, cause in in_storage:
            others = [each for each in vague + sharp if each not in self._honest]
            yield from map(self._weighed, self._under(arithmetic, cause, others))
        for arithmetic, cause in in_storage[-1:]:
            yield from self._under(arithmetic, cause, self._honest)

    def truncations(self) -> Iterator[Explanation]:
        if self.tight.steps and not self.answer.is_blank:
            yield from self._under(
                replace(self.tight, truncates=True), causes.TRUNCATING_STORE, self.readings
            )

    @cached_property
    def readings(self) -> list[Variants]:
        return self._combinations(lambda variant: False, alone=True)

    @cached_property
    def _honest(self) -> list[Variants]:
        return self._combinations(lambda variant: variant.cause.grade in PASSING, alone=True)

    def narrow_intermediates(self) -> Explanation | None:
        """An explanation by 16-bit steps that stay in range, with no other convention."""
        honest = [each for each in self._honest if all(variant.cause.grade in PASSING for variant in each)]
        in_range = (pair for pair in self._in_storage_format() if pair[1] is causes.NARROW_INTERMEDIATES)
        return next((found for pair in in_range for found in self._under(*pair, honest)), None)

    def _loosely(self, candidates: list[Variants]) -> Iterator[Explanation]:
        return map(self._weighed, filter(None, map(self.within_limits, candidates)))

    def retried(self, earlier: Explanation) -> Explanation | None:
        """What explained another answer, if it explains this one."""
        if set(earlier.variants) <= set(self.variants) and (
            self.any_order or not earlier.arithmetic.any_order
        ):
            fit = self.answer.fits(earlier.variants, earlier.arithmetic)
            return earlier._replace(fit=fit, tentative=not fit.conclusive) if fit.passed else None
        return None

    def _under(
        self, arithmetic: Arithmetic, cause: Cause, candidates: list[Variants]
    ) -> Iterator[Explanation]:
        for variants in candidates:
            if (fit := self.answer.fits(variants, arithmetic)).passed:
                yield Explanation(variants, arithmetic, fit, cause)

    def _in_storage_format(self) -> Iterator[tuple[Arithmetic, Cause]]:
        """Ways to work in the 16-bit format of the arrays, the mildest first."""
        narrow, wide = storage_format(self.answer), self.tight.sums
        if (
            narrow is None
            or wide is None
            or narrow == wide
            or self.answer.fit.mismatch in ("refused", "invalid")
        ):
            return
        steps = replace(self.tight, steps=narrow, any_order=self.any_order)
        if self.answer.is_finite or not self.answer.is_blank:  # an infinity has not stayed in range
            yield replace(steps, limits="inputs"), causes.NARROW_INTERMEDIATES
        if narrow.max_exponent < wide.max_exponent:
            yield replace(steps, limits="range"), causes.NARROW_RANGE
        else:  # whatever leaves this format's range would leave float32's too
            yield replace(steps, limits="flush"), causes.NARROW_INTERMEDIATES
        if any(map(has_sums, graph_of(self.answer.call).outputs)):
            yield replace(steps, sums=narrow, any_order=True, limits="range"), causes.NARROW_ACCUMULATOR

    def _in_other_formats(self, *, unmarked: bool) -> Iterator[Explanation]:
        """Work in floating-point formats with fewer digits than the arrays have, the widest first."""
        own = storage_format(self.answer) or self.tight.steps
        for dtype, narrow in WORKING_FORMATS.items():
            if not (narrow.precision < own.precision if own else narrow.precision >= FLOAT32.precision):
                continue
            if not (has_mark := self._has_mark_of(dtype)) and not unmarked:
                continue
            arithmetic = replace(self.tight, steps=narrow, sums=narrow, any_order=True, limits="range")
            wide_sums = replace(arithmetic, sums=self.tight.sums or FLOAT64, any_order=False)
            for found in self._under(arithmetic, causes.NARROW_ARITHMETIC, self.readings):
                if not self.answer.fits(found.variants, wide_sums).passed:
                    found = found._replace(from_arithmetic=causes.NARROW_ACCUMULATOR)
                yield found._replace(tentative=not has_mark, in_storage=False)

    def _has_mark_of(self, dtype: DType) -> bool:
        """Work in a narrow format fits any small error, unless results use all its digits and no more."""
        results = self.answer.excerpts(self.answer.got)
        whole = 2 ** WORKING_FORMATS[dtype].precision  # smaller integers fit it whatever made them
        if all(got.dtype.kind in "iub" and (abs(got.astype(float)) <= whole).all() for got in results):
            return False
        with np.errstate(all="ignore"):
            narrowed = [got.astype(dtype) for got in results]
            return all(
                np.array_equal(each.astype(got.dtype), got, equal_nan=True)
                for each, got in zip(narrowed, results, strict=True)
            ) and any(
                (each.view(f"u{dtype.itemsize}") & 7 != 0)[np.isfinite(each)].any() for each in narrowed
            )

    def is_convincing(self, rival: Explanation) -> bool:
        """Whether a rival is so much nearer than the definition that rounding errors would not land there."""
        answer = self.answer
        if (
            rival.tentative
            or not rival.fit.conclusive
            or (rival.variants[1:] and not self._is_minimal(rival))
        ):
            return False
        if ZERO_GRADIENT in rival.variants and (excuse := self.excuse()) and excuse.variants:
            return False  # a customary formula such as 1 - y² gives exact zeros too, where it saturates
        gain = answer.relative_error(
            answer.compare(rival.variants, rival.arithmetic)
        ) / answer.relative_error(answer.fit)
        sums = [node.size for node in walk(*graph_of(answer.call).outputs) if isinstance(node, Sum | Scan)]
        distinct = max(
            len(np.unique(got.flat[:64].astype(np.float64))) for got in answer.excerpts(answer.got)
        )
        return bool(gain <= _LEAST_GAIN and gain ** min([distinct, *sums]) <= _BY_CHANCE)


def is_contestable(excuse: Explanation, answer: Answer) -> bool:
    """Beyond a format's range results are zero or not finite, which many variants fit by accident."""
    is_in_range = excuse.from_arithmetic in (None, causes.SUMMATION_ORDER)
    return is_in_range or (bool(excuse.variants) and not answer.is_blank)


def default_cause(fit: Fit) -> Cause:
    """What can be said when nothing explains a failure."""
    by_mismatch = {
        "shape": causes.WRONG_SHAPE,
        "dtype": causes.WRONG_DTYPE,
        "refused": causes.ACCEPTS_REFUSED,
    }
    return by_mismatch.get(fit.mismatch or "", causes.UNEXPLAINED)
