"""The cases of one check: few signatures, each chosen for what a blocked kernel gets wrong."""

from __future__ import annotations

import itertools
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from conformance.cases import Sample
from conformance.catalogue.statistics import reduced_axes
from conformance.checking import forms, patterns
from conformance.checking.filling import recipe_names, sample_of, within
from conformance.checking.forms import Axis, Resize
from conformance.checking.limits import Limits
from conformance.errors import UsageError
from conformance.order_proof import order_proof_samples
from conformance.recipes import RECIPES, Source
from conformance.references.ball import Refused
from conformance.references.formats import DTYPES, FORMATS
from conformance.signatures import Layout, Signature
from conformance.trials import references_for

_MEDIUM = (67, 75, 100, 131, 150, 197, 259)  # one block or a few, and a tail
_LONG = (4099, 8197)
_TALL = 1031
_GRID = 2**16 + 3  # past a CUDA grid's second and third axes
_SHORT = (2, 3, 5, 4, 7, 6)
# Several blocks along two axes at once, by the number of axes.
_BLOCKS = {1: (1000,), 2: (70, 150), 3: (131, 37, 150), 4: (133, 8, 150, 5)}
_ATTEMPTS = 400
_LOOKS = 3  # signatures, of which the one with the newest parameters is taken
_ELEMENTS = 2**17  # of all the recipes' samples for one signature
_MOST_SAMPLES, _LEAST_SAMPLES = 12, 2
_LARGEST = 2**26  # elements of one call


class Plan(NamedTuple):
    size: str = "tiny"
    stretch: int = 0  # the length of one axis, while the others are short
    turn: int = 0  # which axis that is: an even turn takes one that is reduced, where `axis` says which are
    blocks: str = ""  # "ragged" or "aligned": every axis is long enough for blocks
    patterns: bool = False
    layouts: bool = False


@dataclass
class Batch:
    """Samples of one signature."""

    length: int  # of the axis that it is about
    plain: list[Sample] = field(default_factory=list)  # of ordinary values
    hard: list[Sample] = field(default_factory=list)
    order_proof: list[Sample] = field(default_factory=list)


class Battery:
    def __init__(
        self, limits: Limits, dtype: str, gradient: bool, seed: int, *, on_gpu: bool, exact_sums: bool
    ) -> None:
        self.exact_sums = exact_sums  # False where a narrow accumulator is declared
        self.limits, self.dtype, self.gradient, self.on_gpu = limits, dtype, gradient, on_gpu
        stream = zlib.crc32(f"{seed} {limits.operator.name} {dtype} {gradient}".encode())
        self.source = Source((stream,), DTYPES[dtype], RECIPES["ordinary"])
        names = recipe_names(limits, dtype, gradient)
        self._plain = "ordinary" if DTYPES[dtype] in FORMATS else "small_integers"
        self._count = len(names)
        self._recipes = itertools.cycle(names)
        self._seen: Counter[Any] = Counter()

    def _plans(self, axes: int) -> list[Plan]:
        pick = self.source.pick
        turns = range(3 if "axis" in self.limits.operator.parameters else min(axes, 4))
        return [
            *[Plan()] * 3,
            *(Plan(stretch=pick(*_MEDIUM), turn=turn, patterns=not turn, layouts=not turn) for turn in turns),
            Plan("medium"),
            Plan(blocks="aligned"),
            *(Plan(blocks="ragged", turn=turn, layouts=not turn) for turn in range(2)),
            *(
                Plan(stretch=_TALL if turn % 2 else pick(*_LONG), turn=turn, patterns=turn < 2)
                for turn in turns
            ),
            *(Plan(stretch=_GRID, turn=turn) for turn in turns[:2] if self.on_gpu),
        ]

    def batches(self) -> Iterator[Batch]:
        counted: list[int] = []

        def count(axes: Sequence[Axis]) -> list[int]:
            counted.append(sum(not each.is_batch for each in axes) or len(axes))
            return [each.length for each in axes]

        if not (least := self._draw("tiny", count)):
            return
        self._least = forms.elements(least)
        if self._least > _LARGEST:
            raise UsageError(
                f"These sizes make {self._least:,} elements a call, and the limit is {_LARGEST:,}."
            )
        for number, plan in enumerate(self._plans(max(counted))):
            if found := self._signature(plan):
                try:
                    yield self._batch(plan, *found, every_recipe=number < 2)
                except Refused:  # a call with no result has no gradient
                    continue

    def _draw(
        self, size: str, resize: Resize | None, wanted: Any = bool, attempts: int = 10 * _ATTEMPTS
    ) -> Any:
        def index_below(count: int) -> int:
            return self.source.integer(0, count - 1)

        draws = (
            forms.signature_within(
                self.limits, index_below, size, self.gradient, dtype=self.dtype, resize=resize, wanted=wanted
            )
            for _ in range(attempts)
        )
        return next(filter(None, draws), None)

    def _signature(self, plan: Plan) -> tuple[Signature, int] | None:
        """And the length of the axis that the plan is about."""
        most = max(2**16, 4 * plan.stretch, min(24 * self._least, 2**19 - 2**17), 2 * self._least)
        found = []
        for divisor in (1, 2, 4, 8):
            resizing = _Resizing(plan, self.source, divisor, "axis" in self.limits.operator.parameters)

            def wanted(signature: Signature, resizing: _Resizing = resizing) -> bool:
                return forms.elements(signature) <= most and resizing.suits(signature, self.limits)

            while len(found) < _LOOKS:
                resize = resizing if plan.stretch or plan.blocks else None
                if not (signature := self._draw(plan.size, resize, wanted, _ATTEMPTS // 4)):
                    break
                found.append((signature, resizing.length))
            if found or (not plan.blocks and not plan.stretch):
                break
        if not found:
            return None
        kind = plan.blocks or bool(plan.stretch)
        signature, length = min(found, key=lambda each: sum(self._seen[kind, t] for t in _traits(each[0])))
        self._seen.update((kind, each) for each in _traits(signature))
        lengths = [n for shape in forms.shapes_of(signature).values() for n in shape]
        return signature, length if length in lengths and length > max(_SHORT) else max(lengths, default=0)

    def _sample(self, signature: Signature, recipe: str) -> Sample:
        return sample_of(
            self.limits, signature, self.dtype, recipe, self.source.integer(0, 2**32), self.gradient
        )

    def _batch(self, plan: Plan, signature: Signature, length: int, *, every_recipe: bool) -> Batch:
        limits, size = self.limits, max(forms.elements(signature), 1)
        count = self._count if every_recipe or limits.operator.elementwise else _MOST_SAMPLES
        count = max(min(count, _ELEMENTS // size // (2 if plan.stretch >= _TALL else 1)), _LEAST_SAMPLES)
        if every_recipe and size < 2**16:
            count = max(count, (self._count + 1) // 2)
        batch = Batch(length, [self._sample(signature, self._plain) for _ in range(2)])
        batch.hard = [self._sample(signature, next(self._recipes)) for _ in range(count)]
        base = batch.plain[0]
        if plan.layouts:
            batch.hard += self._laid_out(base)
        if plan.patterns and length > max(_SHORT) and DTYPES[self.dtype] in FORMATS:
            if not limits.operator.elementwise:
                arranged = list(patterns.arranged(base, length, self.source))
                batch.hard += [within(limits, each) for each in arranged[: max(8 * _ELEMENTS // size, 4)]]
            batch.order_proof = [each for each in self._order_proof(batch) if limits.admits(each)]
        return batch

    def _laid_out(self, base: Sample) -> Iterator[Sample]:
        """Each array alone, so that a finding can say which."""
        for name, array in base.values.items():
            rank = getattr(array, "ndim", 0)
            swapped = Layout((*range(rank - 2), rank - 1, rank - 2))
            outer = Layout((1, 0, *range(2, rank)))
            for layout in [Layout(step=2), Layout(gap=8), swapped, outer][: (0, 1, 3, 4)[min(rank, 3)]]:
                if self.limits.admits(sample := base.relaid({name: layout})):
                    yield sample

    def _order_proof(self, batch: Batch) -> Iterator[Sample]:
        if not self.exact_sums or batch.length < min(_MEDIUM) or self.limits.operator.elementwise:
            return
        yield from order_proof_samples(batch.plain[0])
        for base in batch.plain:
            for candidates in patterns.sparse_candidates(base, batch.length):
                pairs = zip(candidates, references_for(candidates), strict=True)
                chosen = next((each for each, truth in pairs if patterns.is_order_harmless(truth)), None)
                yield from [replace(chosen, ordinariness=0.8)] if chosen else []


def _traits(signature: Signature) -> list[str]:
    shapes = forms.shapes_of(signature)
    return [
        *(f"{name}={value}" for name, value in signature.params.items()),
        *(f"{k}{len(v)}" for k, v in shapes.items()),
    ]


@dataclass
class _Resizing:
    plan: Plan
    source: Source
    divisor: int  # of the lengths, where a plan's own make the arrays too large
    has_axis: bool
    length: int = 0

    def __call__(self, axes: Sequence[Axis]) -> list[int]:
        plan, start = self.plan, self.source.integer(0, 1)
        lengths = [_SHORT[(start + n) % (2 if each.is_batch else len(_SHORT))] for n, each in enumerate(axes)]
        inner = [n for n, each in enumerate(axes) if not each.is_batch]
        inner = inner if len(inner) > 1 else list(range(len(axes)))[-2:]
        if plan.blocks:
            inner = inner[-4:]
            chosen = _BLOCKS.get(len(inner), ())
            chosen = [32 if len(inner) > 3 else 64] * len(inner) if plan.blocks == "aligned" else chosen
            for n, length in zip(
                inner, chosen[::-1] if plan.turn and len(inner) == 2 else chosen, strict=True
            ):
                lengths[n] = max(length // self.divisor, 2)
            self.length = lengths[inner[0]] if inner else 0
        elif inner:
            # The second of three or four axes is the inner one of a product, and the third its keys.
            order = inner[::-1] if len(inner) < 3 else [inner[-2], *inner[:-2], inner[-1]]
            stretched = (
                self.source.pick(*range(len(axes))) if self.has_axis else order[plan.turn % len(order)]
            )
            self.length = lengths[stretched] = plan.stretch // self.divisor
        return lengths

    def suits(self, signature: Signature, limits: Limits) -> bool:
        if not self.plan.stretch or not self.has_axis:
            return True
        shape = next(iter(forms.shapes_of(signature).values()))
        axis = signature.params.get("axis", limits.operator.parameters["axis"].default)
        try:
            reduced = reduced_axes(axis, len(shape))
        except (TypeError, ValueError):
            return False
        others = [n for n in range(len(shape)) if n not in reduced]
        wanted = others if self.plan.turn % 2 and others else reduced
        return max((shape[n] for n in wanted), default=0) > max(_SHORT) or self.divisor == 8
