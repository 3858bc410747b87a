"""Hold an answer against one definition under one arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import or_
from typing import Literal

import numpy as np

from conformance.calls import Call, Nested, leaves
from conformance.errors import UsageError
from conformance.graphs import Graph, OutOfMemoryError, Variants, graph_of
from conformance.references import rounding
from conformance.references.arithmetic import Arithmetic, loosest
from conformance.references.ball import Refused
from conformance.references.formats import FLOAT64, FORMATS, Array
from conformance.references.plain import device_of
from conformance.references.truth import Comparison, Undecided
from conformance.stacks import LARGEST, Stack
from conformance.truths import Place, Reference, within_memory

_EXCERPT = 2**16
_WORTH_A_LOOK = 2**11  # elements of a call, from which a look at the worst one saves time
_NEAR = 16  # elements along an axis

Mismatch = Literal["shape", "dtype", "refused", "invalid"]


@dataclass(frozen=True)
class Fit:
    flags: int = 0
    mismatch: Mismatch | None = None
    comparisons: tuple[Comparison | None, ...] = ()

    @property
    def passed(self) -> bool:
        return not (self.mismatch or self.flags & (rounding.OUTSIDE | rounding.MAYBE_OUTSIDE))

    @property
    def exact(self) -> bool:
        return self.passed and not self.flags & (rounding.INEXACT | rounding.MAYBE_INEXACT)

    @property
    def undecided(self) -> bool:
        return bool(self.flags & rounding.MAYBE_OUTSIDE and not self.flags & rounding.OUTSIDE)

    @property
    def conclusive(self) -> bool:
        """Whether the budget is bounded, and would refuse an all-zero answer to a non-zero result."""
        admits_zeros = self.flags & rounding.NONZERO and not self.flags & rounding.REJECTS_ZERO
        return not (self.flags & rounding.UNBOUNDED or admits_zeros)

    @cached_property
    def ulps(self) -> float:
        errors = (device_of(each.ulps).largest(each.ulps) for each in self.comparisons if each)
        return np.inf if self.mismatch else max(errors, default=0.0)

    def worst(self, flags: int = 0) -> Place | None:
        """The element with the largest error, among those that have all these flags."""
        found = [
            (worst[0], -position, Place(position, worst[1]))
            for position, each in enumerate(self.comparisons)
            if each
            and each.union & flags == flags
            and (worst := device_of(each.ulps).worst(each.ulps, each.flags, flags))
        ]
        return max(found)[2] if found else None

    def each(self, field: Literal["ulps", "flags"]) -> list[Array | None]:
        return [each and getattr(each, field) for each in self.comparisons]


class Answer:
    """What an implementation returned for a call. An entry of None is an output that it was not asked for."""

    def __init__(self, reference: Reference, got: Nested, declared: Arithmetic | None = None) -> None:
        self.reference, self.call = reference, reference.call
        self.got: list[Array | None] = list(leaves(got))
        self.tight = declared or reference.tight()
        self._stack: tuple[Stack, int] | None = None
        self._fits: dict[tuple[Variants, Arithmetic], Fit] = {}
        self._far_off: dict[tuple[Variants, Arithmetic], bool] = {}
        self._latest: dict[tuple[Variants, Arithmetic], Fit] = {}  # what passed last, with its elements

    @cached_property
    def _placed(self) -> list[Array | None]:
        return [None if each is None else self.reference.device.put(each) for each in self.got]

    @cached_property
    def fit(self) -> Fit:
        """Against the definition, within the tight budget."""
        return self.compare((), self.tight)

    @cached_property
    def is_finite(self) -> bool:
        return all(np.isfinite(got).all() for got in self.excerpts(self.got))

    @cached_property
    def is_blank(self) -> bool:
        """Whether every element that is outside its budget is zero, infinite or NaN."""
        if self.fit.mismatch:
            return False
        pairs = zip(self.excerpts(self.got), self.excerpts(self.fit.each("flags")), strict=True)
        return not any(
            np.any((flags & rounding.OUTSIDE != 0) & np.isfinite(got) & (got != 0)) for got, flags in pairs
        )

    def fits(self, variants: Variants, arithmetic: Arithmetic) -> Fit:
        """Like `compare`, but remembered, and without the elements."""
        if not variants and arithmetic == self.tight:
            return self.fit
        if (variants, arithmetic) not in self._fits:
            with within_memory(self.call):
                fit = self._compare(variants, arithmetic, self._suspect)
            self._fits[variants, arithmetic] = Fit(fit.flags, fit.mismatch)
            if fit.passed and self._suspect:  # a diagnosis will weigh it next, at the cost of a whole pass
                self._latest = {(variants, arithmetic): fit}
        return self._fits[variants, arithmetic]

    @cached_property
    def _suspect(self) -> Place | None:
        return self.fit.worst(rounding.OUTSIDE) if self.call.size > _WORTH_A_LOOK else None

    def compare(self, variants: Variants, arithmetic: Arithmetic) -> Fit:
        with within_memory(self.call):
            return self._latest.pop((variants, arithmetic), None) or self._compare(variants, arithmetic, None)

    def _fails_at(self, suspect: Place, variants: Variants, arithmetic: Arithmetic) -> bool:
        """What the loosest arithmetic refuses, every other in its formats does: one look serves them all."""
        (graph, truth), got = self.reference.truth(variants), self._placed[suspect.output]
        assert got is not None
        fails = partial(truth.fails_near, graph.outputs[suspect.output], suspect.element, got)
        key = variants, loosest(arithmetic)
        if key not in self._far_off:
            self._far_off[key] = fails(1, key[1])
        return self._far_off[key] or fails(_NEAR, arithmetic)

    def _compare(self, variants: Variants, arithmetic: Arithmetic, suspect: Place | None) -> Fit:
        """`suspect` is an element to try first, since one failure settles it."""
        try:
            graph = graph_of(self.call, variants)
            if graph.guards:
                self.reference.truth(variants)
        except Refused:
            return Fit(mismatch="refused")
        except OutOfMemoryError:
            raise
        except UsageError:
            return Fit(mismatch="invalid")
        except Undecided:  # whether the input is refused
            return Fit(rounding.MAYBE_OUTSIDE)
        if mismatch := self.mismatch(graph):
            return Fit(mismatch=mismatch)
        if (
            variants
            and graph.working != self.reference.tight().steps
            and arithmetic.steps == self.tight.steps
        ):
            arithmetic = replace(
                arithmetic, steps=graph.working, sums=graph.working
            )  # the variant's own dtype
        comparisons: tuple[Comparison | None, ...] | None
        comparisons = self._stack and self._stack[0].comparisons(graph, arithmetic, self._stack[1])
        if comparisons is None:
            if suspect and self._fails_at(suspect, variants, arithmetic):
                return Fit(rounding.OUTSIDE)
            graph, truth = self.reference.truth(variants)
            comparisons = tuple(
                None if got is None else truth.compare(output, got, arithmetic)
                for output, got in zip(graph.outputs, self._placed, strict=True)
            )
        fit = Fit(reduce(or_, (each.union for each in comparisons if each), 0), None, comparisons)
        if fit.passed and not fit.exact and self.has_inner_jump:
            return self._on_a_side(fit, variants, arithmetic)
        return fit

    @property
    def has_inner_jump(self) -> bool:
        call = self.call
        return not (call.gradient or "_answer" in call.arrays) and bool(
            call.operator.has_inner_jump(call.arguments)
        )

    def _on_a_side(self, fit: Fit, variants: Variants, arithmetic: Arithmetic) -> Fit:
        """A budget spans both sides of a jump and all that lies between, but only the sides may pass."""
        (own,), (got,), call = fit.comparisons, self._placed, self.call
        assert own is not None and got is not None

        def sided(x: Array, got: Array) -> Fit:
            told = Reference(
                with_answer(call, x, got),
                self.reference.effort,
                self.reference.device_name,
            )
            return Answer(told, got, self.tight).compare(variants, arithmetic)

        doubts = rounding.INEXACT | rounding.MAYBE_INEXACT
        if (
            got.size > _EXCERPT
            and (points := device_of(own.flags).marked(own.flags, doubts, got.size // 16)) is not None
        ):
            few = np.ravel_multi_index(tuple(points.T), got.shape)
            if sided(*(each.reshape((got.size,))[few] for each in (call.flat[0], got))).passed:
                return fit
        sharper = sided(call.flat[0], got)
        if sharper.flags & rounding.OUTSIDE and (other := sharper.comparisons[0]):
            return Fit(sharper.flags, None, (other._replace(ulps=own.ulps),))
        return fit

    def mismatch(self, graph: Graph) -> Mismatch | None:
        if len(self.got) != len(graph.outputs):
            return "shape"
        found: Mismatch | None = None
        for output, dtype, got in zip(graph.outputs, graph.dtypes, self.got, strict=True):
            if got is not None and got.shape != output.shape:
                return "shape"
            if got is not None and got.dtype != dtype:
                found = "dtype"
        return found

    @cached_property
    def _focus(self) -> Place | None:
        fit = self.fit
        return fit.worst(rounding.OUTSIDE) or fit.worst(rounding.UNBOUNDED | rounding.INEXACT) or fit.worst()

    def excerpts(self, outputs: Sequence[Array | None]) -> list[Array]:
        """Arrays shaped like the outputs, on the host. If they are large, what is near the worst element."""
        present = [each for each in outputs if each is not None]
        if sum(each.size for each in present) <= _EXCERPT:
            return list(map(np.asarray, present))
        output, element = self._focus or next(
            Place(n, (0,) * each.ndim) for n, each in enumerate(outputs) if each is not None
        )
        array, room, window = outputs[output], _EXCERPT, []
        assert array is not None
        for position, extent in zip(reversed(element), reversed(array.shape), strict=True):
            side = min(extent, room)
            room, start = room // max(side, 1), max(min(position - side // 2, extent - side), 0)
            window.append(slice(start, start + side))
        return [np.asarray(array[(*reversed(window), ...)])]

    def relative_error(self, fit: Fit, flags: int = 0) -> float:
        """Roughly the largest error as a share of the largest value: from half an ulp up to 1.

        Only the errors of elements that have all these flags count.
        """
        if fit.mismatch:
            return 1.0
        parts = zip(*map(self.excerpts, (self.got, fit.each("ulps"), fit.each("flags"))), strict=True)
        errors = (
            _relative_error(got, np.where(own & flags == flags, ulps, 0))
            for got, ulps, own in parts
            if got.size
        )
        return max(errors, default=0.0)


def with_answer(call: Call, x: Array, got: Array) -> Call:
    """The call whose definition takes the answer's side of a jump."""
    return replace(call, arrays={"x": x, "_answer": got})


def stack_up(answers: Sequence[Answer]) -> None:
    """Let answers to one signature share their passes."""
    kinds = [[None if got is None else (got.shape, got.dtype) for got in answer.got] for answer in answers]
    alike = [answer for answer, kind in zip(answers, kinds, strict=True) if kind == kinds[0] and all(kind)]
    if (
        len(alike) > 1
        and 0 < alike[0].call.size <= LARGEST
        and alike[0].reference.device.is_host
        and all(got is not None and got.size for got in alike[0].got)
    ):
        stack = Stack([answer.call for answer in alike], [answer.got for answer in alike])  # type: ignore[misc]
        for position, answer in enumerate(alike):
            answer._stack = stack, position


def _relative_error(got: Array, ulps: Array) -> float:
    stored = FORMATS.get(got.dtype)
    sizes, errors = np.abs(got.astype(np.float64)).ravel(), np.maximum(ulps, 0.5).ravel()
    shares = np.minimum(errors * stored.unit if stored else errors / np.maximum(sizes, 1), 1)
    # An answer of zero, infinity or NaN that is far off says nothing about the size of the true value.
    is_sized = np.isfinite(sizes) & (sizes > 0)
    if np.any(shares[~is_sized] > 0.25):
        return 1.0
    worst, largest = (shares[is_sized] * sizes[is_sized]).max(initial=0), sizes.max(where=is_sized, initial=0)
    return max(worst / (largest or 1), (stored or FLOAT64).unit / 2)
