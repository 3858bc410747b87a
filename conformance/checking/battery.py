"""The cases of one check: values for each planned signature, as many as its cost allows."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from conformance.cases import Sample
from conformance.checking import patterns
from conformance.checking.filling import other_layouts, recipe_names, sample_of, within
from conformance.checking.limits import Limits
from conformance.checking.plans import MEDIUM, SHORT, Plan, Planner
from conformance.graphs import graph_of
from conformance.order_proof import order_proof_samples
from conformance.recipes import RECIPES, Source
from conformance.references.ball import Refused
from conformance.references.formats import DTYPES, FORMATS
from conformance.references.regions import work
from conformance.signatures import Signature

# Costs are in elements of input. A few steps of a definition cost as much as calling a kernel on one.
_STEPS_PER_ELEMENT = 12
_RECIPES_COST, _PATTERNS_COST = 2**17, 2**20  # for one signature
VAST = 2**19  # only stated sizes cost this much, and they leave many plans one signature
_USUAL_SAMPLES, _LEAST_SAMPLES, _LEAST_PATTERNS = 12, 2, 6


@dataclass
class Batch:
    """Samples of one signature."""

    length: int  # of the axis that it is about
    plain: list[Sample] = field(default_factory=list)  # of ordinary values
    hard: list[Sample] = field(default_factory=list)
    order_proof: list[Sample] = field(default_factory=list)

    @property
    def samples(self) -> list[Sample]:
        return [*self.plain, *self.hard, *self.order_proof]


@dataclass
class _Progress:
    """What a signature has had, so that a later plan with the same one adds only what is new."""

    plain: list[Sample]
    has_layouts: bool = False
    patterns: Iterator[Sample] | None = None


def cost_of(sample: Sample) -> int:
    return max(sample.call.size, sum(map(work, graph_of(sample.call).outputs)) // _STEPS_PER_ELEMENT, 1)


class Battery:
    """`exact_sums` is False where a narrow accumulator is declared, for which no input is order-proof."""

    def __init__(
        self, limits: Limits, dtype: str, gradient: bool, seed: int, *, on_gpu: bool, exact_sums: bool
    ) -> None:
        self.limits, self.dtype, self.gradient, self.exact_sums = limits, dtype, gradient, exact_sums
        stream = zlib.crc32(f"{seed} {limits.operator.name} {dtype} {gradient}".encode())
        self.source = Source((stream,), DTYPES[dtype], RECIPES["ordinary"])
        self.planner = Planner(limits, dtype, gradient, self.source, on_gpu)
        self.is_float = DTYPES[dtype] in FORMATS
        self._names = recipe_names(limits, dtype, gradient)
        self._recipes = itertools.cycle(self._names)
        self._vast: dict[tuple[str, int], _Progress] = {}

    def batches(self) -> Iterator[Batch]:
        for planned in self.planner.signatures():
            with suppress(Refused):  # a call with no result has no gradient
                yield self._batch(*planned)

    def _sample(self, signature: Signature, recipe: str) -> Sample:
        return sample_of(
            self.limits, signature, self.dtype, recipe, self.source.integer(0, 2**32), self.gradient
        )

    def _batch(self, plan: Plan, signature: Signature, length: int) -> Batch:
        limits, plain = self.limits, "ordinary" if self.is_float else "small_integers"
        if not (begun := self._vast.get(key := (repr(signature), length))):
            begun = _Progress([self._sample(signature, plain) for _ in range(2)])
            batch = Batch(length, begun.plain)
        else:
            batch = Batch(length)
        base = begun.plain[0]
        if (cost := cost_of(base)) > VAST:
            self._vast[key] = begun
        wanted = len(self._names) if plan.every_recipe or limits.operator.elementwise else _USUAL_SAMPLES
        room = (_PATTERNS_COST if plan.every_recipe else _RECIPES_COST) // cost
        batch.hard = [
            self._sample(signature, next(self._recipes))
            for _ in range(max(min(wanted, room), _LEAST_SAMPLES))
        ]
        if plan.layouts and not begun.has_layouts:
            batch.hard += self._laid_out(base)
            begun.has_layouts = True
        if plan.patterns and length > max(SHORT) and self.is_float and not limits.operator.elementwise:
            is_first = begun.patterns is None
            begun.patterns = begun.patterns or patterns.arranged(base, length, self.source)
            count = max(_PATTERNS_COST // cost, _LEAST_PATTERNS)
            batch.hard += [within(limits, each) for each in itertools.islice(begun.patterns, count)]
            if is_first and self.exact_sums and length >= min(MEDIUM):
                batch.order_proof = list(filter(limits.admits, _order_proof(begun.plain, length)))
        return batch

    def _laid_out(self, base: Sample) -> Iterator[Sample]:
        """Each array alone, so that a finding can say which."""
        for name, array in base.values.items():
            rank = getattr(array, "ndim", 0)  # the cotangents of several results are left as they are
            samples = (base.relaid({name: layout}) for layout in other_layouts(rank))
            yield from filter(self.limits.admits, samples)


def _order_proof(plain: Sequence[Sample], length: int) -> Iterator[Sample]:
    yield from order_proof_samples(plain[0])
    yield from patterns.nearly_constant(plain[0], length)
    for base in plain:
        yield from patterns.sparse(base, length, "last")
        yield from patterns.sparse(base, length, "apart")
