"""The signatures of one check: few, each chosen for what a blocked kernel gets wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from conformance.catalogue.statistics import reduced_axes
from conformance.checking import forms
from conformance.checking.forms import Axis, Resize
from conformance.checking.limits import Limits
from conformance.errors import UsageError
from conformance.recipes import Source
from conformance.signatures import Signature

SHORT = (2, 3, 5, 4, 7, 6)
MEDIUM = (67, 75, 100, 131, 150, 197, 259)  # one block or a few, and a tail
_LONG = (4099, 8197)
TALL = 1031
_EDGES = (513, 1024, 20011)  # a tail of one, no tail for any usual block, and more than any usual block
_GRID = 2**16 + 3  # past the second and third axes of a CUDA grid
# Several blocks along two axes at once, by the number of axes.
_RAGGED = {1: (1000,), 2: (70, 150), 3: (131, 37, 150), 4: (133, 8, 150, 5)}
_ATTEMPTS = 100
_LOOKS = 3  # signatures, of which the one with the newest parameters is taken
_USUAL_ELEMENTS, _HEAVY_ELEMENTS, _MOST_ELEMENTS = 2**16, 5 * 2**16, 2**23


class Plan(NamedTuple):
    size: str = "tiny"
    stretch: int = 0  # the length of one axis, while the others are short
    turn: int = 0  # which axis that is. Where `axis` says which are reduced, an even turn takes one of those
    blocks: str = ""  # for every axis at once: "ragged", "aligned" or "short"
    broadcasts: bool = False
    most: int = _USUAL_ELEMENTS
    every_recipe: bool = False
    patterns: bool = False
    layouts: bool = False
    switched: bool | None = None  # the value of the operator's first switch, such as `causal`

    @property
    def resizes(self) -> bool:
        return bool(self.stretch or self.blocks)


class Planner:
    def __init__(self, limits: Limits, dtype: str, gradient: bool, source: Source, on_gpu: bool) -> None:
        self.limits, self.dtype, self.gradient, self.source = limits, dtype, gradient, source
        self.on_gpu, self.has_axis = on_gpu, "axis" in limits.operator.parameters
        self.objection = ""  # the definition's, to the last draw that it refused
        self._switches = [
            name for name in limits.named if limits.operator.kinds[name] == {bool} and name != "keepdims"
        ]
        self._seen: Counter[Any] = Counter()

    def signatures(self) -> Iterator[tuple[Plan, Signature, int]]:
        """Each with the length of the axis that it is about."""
        counts: list[int] = []

        def shortest(axes: Sequence[Axis]) -> list[int]:
            counts.append(len(_inner(axes)))
            return [min(each.length, 2) for each in axes]

        def is_bearable(signature: Signature) -> bool:
            if (elements := forms.elements(signature)) > _MOST_ELEMENTS:
                limit = f"and the limit is {_MOST_ELEMENTS:,}. Leave the number of rows free."
                raise UsageError(f"These sizes make {elements:,} elements a call, {limit}")
            return True

        least = self._draw("tiny", shortest, is_bearable, 10 * _ATTEMPTS)
        if not (least := least or self._draw("tiny", None, is_bearable, 40 * _ATTEMPTS)):
            return
        elements, drawn = forms.elements(least), list[Signature]()
        for plan in self._plans(max(counts, default=1), elements):
            plan = plan._replace(most=max(plan.most, 3 * elements, 5 * plan.stretch))
            found = self._signature(plan)
            if not found and (
                plan.patterns or plan.layouts
            ):  # where no axis can stretch, they must still run
                found = self._signature(plan._replace(stretch=0, turn=0, blocks="short"))
            if found:
                is_spare = found[0] in drawn and not (plan.patterns or plan.layouts or plan.every_recipe)
                if not (is_spare and elements > _USUAL_ELEMENTS):
                    drawn.append(found[0])
                    yield plan, *found

    def _plans(self, axes: int, least: int) -> Iterator[Plan]:
        pick, turns = self.source.pick, range(3 if self.has_axis else min(axes, 4))
        yield from (Plan(every_recipe=True), Plan(every_recipe=True), Plan("medium"))
        yield from [Plan()] * max(len(self.limits.named), 1)  # for the parameters' combinations
        yield from [Plan(broadcasts=True)] * 2 if self.limits.broadcasts else ()
        for turn in turns:
            yield Plan(
                stretch=pick(*MEDIUM),
                turn=turn,
                patterns=not turn,
                layouts=turn < 2,
                switched=None if turn else False,
            )
        if self._switches:  # a switch chooses other code, which must meet the patterns too
            yield Plan(stretch=pick(*MEDIUM), patterns=True, switched=True)
        yield from (Plan(blocks="aligned"), Plan(blocks="ragged"), Plan(blocks="ragged", turn=1))
        for turn in turns[: 2 if axes > 3 else None]:  # the widths of attention's heads are never this long
            yield Plan(
                stretch=TALL if turn % 2 else pick(*_LONG), turn=turn, patterns=turn < (1 if axes > 3 else 2)
            )
        yield from (Plan(stretch=length) for length in _EDGES[: 2 + self.has_axis])
        if least > _USUAL_ELEMENTS // min(MEDIUM):  # rows so long that no plan so far has had many
            yield Plan(stretch=min(MEDIUM), turn=1, most=_HEAVY_ELEMENTS)
        for turn in turns[:2] if self.on_gpu else ():
            yield Plan(stretch=_GRID, turn=turn, most=8 * _GRID)

    def _draw(
        self, size: str, resize: Resize | None, wanted: Callable[[Signature], bool], attempts: int = _ATTEMPTS
    ) -> Signature | None:
        def index_below(count: int) -> int:
            return self.source.integer(0, count - 1)

        draws = (
            forms.signature_within(
                self.limits,
                index_below,
                size,
                self.gradient,
                dtype=self.dtype,
                resize=resize,
                wanted=wanted,
                objects=partial(setattr, self, "objection"),
            )
            for _ in range(attempts)
        )
        return next(filter(None, draws), None)

    def _signature(self, plan: Plan) -> tuple[Signature, int] | None:
        # Shorter lengths are tried where a plan's own make the arrays too large.
        for divisor in (1, 2, 4) if plan.resizes else (1,):
            found: list[Signature] = []
            while len(found) < _LOOKS and (signature := self._sized(plan, divisor)):
                found.append(signature)
            if found:
                kind = plan.blocks or plan.resizes
                if plan.patterns or plan.layouts:  # these are about the arrays, so they take all there are
                    found = [max(found, key=_richness)]
                signature = min(
                    found, key=lambda each: sum(self._seen[kind, trait] for trait in _traits(each))
                )
                self._seen.update((kind, trait) for trait in _traits(signature))
                lengths = [n for shape in forms.shapes_of(signature).values() for n in shape]
                wanted = (
                    max(lengths, default=0)
                    if plan.blocks == "short"
                    else plan.stretch // divisor or _RAGGED[2][0]
                )
                longer = [n for n in lengths if n > max(SHORT)] or lengths
                return signature, min(longer, key=lambda n: abs(n - wanted), default=0)
        return None

    def _sized(self, plan: Plan, divisor: int) -> Signature | None:
        def wanted(signature: Signature) -> bool:
            # A kernel may refuse to broadcast, and then no other plan must be lost with it.
            broadcasts = forms.broadcasts(self.limits.operator, forms.shapes_of(signature))
            is_light = forms.elements(signature) <= plan.most
            if plan.switched is not None and any(
                signature.params[name] != plan.switched for name in self._switches[:1]
            ):
                return False
            return is_light and broadcasts == plan.broadcasts and self._is_stretched(plan, signature)

        return self._draw(
            plan.size, (lambda axes: self._lengths(plan, divisor, axes)) if plan.resizes else None, wanted
        )

    def _lengths(self, plan: Plan, divisor: int, axes: Sequence[Axis]) -> list[int]:
        start, inner = self.source.integer(0, 1), _inner(axes)
        batches = (2, 1) if plan.blocks or plan.stretch >= TALL else (2, 3)
        lengths = [
            batches[(start + n) % 2] if each.is_batch and n not in inner else SHORT[(start + n) % len(SHORT)]
            for n, each in enumerate(axes)
        ]
        if plan.blocks == "short":
            return [min(each.length, 3) if divisor > 1 else each.length for each in axes]
        if plan.blocks and (inner := inner[-max(_RAGGED) :]):
            ragged = _RAGGED[len(inner)]
            ragged = (*ragged[1:], ragged[0]) if plan.turn and len(inner) < 4 else ragged
            for n, length in zip(inner, ragged, strict=True):
                lengths[n] = max((64 if plan.blocks == "aligned" else length) // divisor, 2)
        elif inner:
            # The last but one of three or four axes is the inner one of a product, or attention's keys.
            order = inner[::-1] if len(inner) < 3 else [inner[-2], *inner[:-2], inner[-1]]
            stretched = (
                self.source.pick(*range(len(axes))) if self.has_axis else order[plan.turn % len(order)]
            )
            lengths[stretched] = plan.stretch // divisor
        return lengths

    def _is_stretched(self, plan: Plan, signature: Signature) -> bool:
        """Along the kind of axis that the turn asks for."""
        if not plan.stretch or not self.has_axis:
            return True
        shape = next(iter(forms.shapes_of(signature).values()))
        try:
            reduced = reduced_axes(
                signature.params.get("axis", self.limits.operator.parameters["axis"].default), len(shape)
            )
        except (TypeError, ValueError):
            return False
        others = [n for n in range(len(shape)) if n not in reduced]
        return max((shape[n] for n in (others if plan.turn % 2 and others else reduced)), default=0) > max(
            SHORT
        )


def _inner(axes: Sequence[Axis]) -> list[int]:
    """The axes that are stretched: all but the batch's, or the last two if that leaves fewer."""
    named = [n for n, each in enumerate(axes) if not each.is_batch]
    return named if len(named) > 1 else list(range(len(axes)))[-2:]


def _richness(signature: Signature) -> tuple[int, int]:
    shapes = forms.shapes_of(signature).values()
    return len(shapes), -sum(shape.count(1) for shape in shapes)


def _traits(signature: Signature) -> list[str]:
    ranks = (f"{name} of rank {len(shape)}" for name, shape in forms.shapes_of(signature).items())
    # Numbers count as one, so that a default of None gets as many turns as all of them.
    kinds = (
        f"{name}={'a number' if type(value) is float else value}" for name, value in signature.params.items()
    )
    return [*kinds, *ranks]
