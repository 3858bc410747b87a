"""The stretch of the PyTorch graph between a tensor and the cuts before it, as one definition on `Ball`s."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np
import torch

from conformance.adapters.interop import to_numpy
from conformance.auditing.aten import tensors_in
from conformance.auditing.translation import Untranslated
from conformance.catalogue import OPERATORS
from conformance.composing.parts import Trace, part, tracing
from conformance.declarations import Variant
from conformance.pairing.agreement import overrides
from conformance.pairing.dataflow import ORDERINGS, Formula, Value, View, ancestry
from conformance.pairing.replaying import Replay, positions
from conformance.references.ball import Ball, Input, constant, where
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.operators.storage import one_rounding_of

Edits = Mapping[Value, Formula]
# Which formulas each step may use: the customary ones, the definition's, or also the variance in one pass.
Manner = Literal["customary", "plain", "one-pass-variance"]


def gathered(ball: Ball, places: Array) -> Ball:
    """Its elements at these flat positions."""
    if places.size == ball.size and np.array_equal(places.ravel(), np.arange(ball.size)):
        return ball.reshape(places.shape)
    index = constant(np.atleast_1d(places).astype(np.float64))
    return ball.reshape((ball.size, *[1] * (index.ndim - 1))).take({0: index}).reshape(places.shape)


def chosen(is_first: Array, first: Ball, second: Ball | None) -> Ball:
    if second is None or is_first.all():
        return first
    return where(constant(is_first.astype(np.uint8)), first, second)


def _variants(formula: Formula, manner: Manner) -> tuple[Variant, ...]:
    found = formula.variants
    every = [] if manner == "plain" else [each for each in formula.operator.variants if not each.shows_as_nan]
    found += tuple(each for each in every if each.cause.name == manner and not overrides(each, found))
    return found + tuple(each for each in every if each.cause.grade == "lossy" and not overrides(each, found))


@dataclass
class Piece:
    target: View
    replay: Replay  # says where the cuts are
    _maps: dict[Any, Any] = field(default_factory=dict)  # of elements, which many definitions share

    def is_leaf(self, view: View) -> bool:
        return view.value.is_given or self.replay.covers(view)

    def reads(self, value: Value, edits: Edits) -> list[View]:
        formula = edits.get(value, value.formula)
        return list(formula.views.values()) if formula else value.sources

    def steps(self, edits: Edits) -> list[Value]:
        def parents(value: Value) -> Iterator[Value]:
            return (each.value for each in self.reads(value, edits) if not self.is_leaf(each))

        return [] if self.is_leaf(self.target) else ancestry(self.target.value, parents)

    @cached_property
    def own_steps(self) -> list[Value]:
        return self.steps({})

    @cached_property
    def leaves(self) -> list[View]:
        views = [self.target, *(view for value in self.own_steps for view in self.reads(value, {}))]
        return [each for each in dict.fromkeys(views) if self.is_leaf(each) and each.value.is_float]

    def places(self, view: View) -> Array:
        if view not in self._maps:
            self._maps[view] = to_numpy(positions(view))
        return self._maps[view]

    def moved(self, value: Value) -> tuple[Array, Array]:
        """For each element of a copy, its place among the sources' elements, or -1 and its own value.

        The call runs twice, on two numberings of the elements. What stays the same comes from no source.
        """
        if value not in self._maps:
            first, second = (self._numbered(value, start) for start in (0, 2**40))
            is_copied = second - np.where(np.isfinite(first), first, 0) == 2**40
            with np.errstate(over="ignore"):
                fills = np.where(is_copied, 0, first).astype(value.stored).astype(np.float64)
            self._maps[value] = np.where(is_copied, first, -1), fills
        return self._maps[value]

    def _numbered(self, value: Value, start: int) -> Array:
        def numbered(each: Any) -> Any:
            nonlocal start
            if not isinstance(each, View):
                return torch.float64 if isinstance(each, torch.dtype) else each
            if not each.value.is_float:
                return self.replay.tensor(each)
            start += each.size
            return torch.arange(start - each.size, start, dtype=torch.float64).view(each.shape)

        assert value.call
        call = value.call.with_arguments(numbered)
        if value.name in ORDERINGS:
            indices = self.replay.call(value).run()[1]
            return to_numpy(call.args[0].gather(call.named["dim"], indices))
        return to_numpy(list(tensors_in(call.preserved().run()))[value.position])


class Composition:
    """Raises `Untranslated` if a step has no definition.

    With `widened`, the leaves are read in that dtype, so that rounding them is part of the budget.
    """

    def __init__(
        self, piece: Piece, edits: Edits, manner: Manner, narrow: DType, widened: DType | None
    ) -> None:
        self._piece, self._manner, self._narrow, self._widened = piece, manner, narrow, widened
        self._leaves: dict[View, Input] = {}
        self._partial: dict[Value, Input] = {}
        self._balls: dict[Value, Ball] = {}
        self.applicable: dict[Value, list[Variant]] = {}
        for value in piece.steps(edits):
            ball = self._step(value, edits.get(value, value.formula))
            if cut := piece.replay.cuts.get(value):
                self._partial[value] = Input(value.shape, (), self._dtype(value))
                ball = chosen(to_numpy(cut.known), self._partial[value], ball)
            self._balls[value] = ball
        self.root = self._read(piece.target)

    def inputs(self, replay: Replay) -> dict[Ball, Array]:
        arrays = {ball: replay.array(view) for view, ball in self._leaves.items()}
        arrays |= {ball: to_numpy(replay.cuts[value].data) for value, ball in self._partial.items()}
        return {ball: array.astype(ball.dtype, copy=False) for ball, array in arrays.items()}

    def _dtype(self, value: Value) -> DType:
        if not value.is_float:
            return np.dtype(str(value.dtype).removeprefix("torch."))
        return max(value.stored, self._widened or value.stored, key=lambda each: FORMATS[each].precision)

    def _read(self, view: View) -> Ball:
        if self._piece.is_leaf(view):
            return self._leaves.setdefault(view, Input(view.shape, (), self._dtype(view.value)))
        return gathered(self._balls[view.value], self._piece.places(view))

    def _step(self, value: Value, formula: Formula | None) -> Ball:
        if formula:
            try:
                ball = self._computed(value, formula)
            except (ValueError, IndexError) as error:
                raise Untranslated(f"{value.name}: {error}") from None
            if ball.size != prod(value.shape):
                raise Untranslated(f"{value.name}: its definition gives shape {ball.shape}")
            return ball.reshape(value.shape)
        if value.moves:
            return self._copied(value)
        if value.sources:
            raise Untranslated(f"{value.name}: {value.gap}")
        made = constant(self._piece.replay.array(View(value)).astype(np.float64))  # such as a range
        return made + one_rounding_of(made)

    def _computed(self, value: Value, formula: Formula) -> Ball:
        arguments = {**formula.arguments, **{name: self._read(view) for name, view in formula.views.items()}}
        arguments = dict(formula.prepare(arguments)) if formula.prepare else arguments
        name = formula.operator.name
        if arguments.get("training"):  # or their updates would be results too
            arguments |= {"running_mean": None, "running_var": None}
        if name == "cast":  # the piece's steps all round to its narrowest format
            result = arguments["x"] + one_rounding_of(arguments["x"])
        elif OPERATORS.get(name) is formula.operator:
            with tracing(trace := Trace(self._narrow, _variants(formula, self._manner))):
                result = part(name, **arguments)
            self.applicable[value] = trace.applicable
        else:
            result = formula.operator.definition(**arguments)
        return formula.finish(result) if formula.finish else result

    def _copied(self, value: Value) -> Ball:
        places, fills = self._piece.moved(value)
        ball, start = constant(fills) if (places < 0).any() else None, 0
        for view in (each for each in value.sources if each.value.is_float):
            is_own = (places >= start) & (places < start + view.size)
            if is_own.any():
                ball = chosen(is_own, gathered(self._read(view), np.where(is_own, places - start, 0)), ball)
            start += view.size
        return constant(fills) if ball is None else ball
