"""Judge many small answers to one signature in a single pass, since a pass costs mostly its start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from conformance.calls import Call
from conformance.graphs import Graph
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Ball, Reshape
from conformance.references.formats import Array
from conformance.references.stacking import stacked
from conformance.references.truth import Comparison, Truth, is_settled

LARGEST = 2**11  # elements of one call, beyond which the start no longer matters


class _Twin(NamedTuple):
    inputs: list[Ball | None]
    outputs: list[Ball]


_twins: WeakKeyDictionary[Graph, dict[int, _Twin]] = WeakKeyDictionary()


def _twin(graph: Graph, count: int) -> _Twin:
    twins = _twins.setdefault(graph, {})
    if count not in twins:
        made = stacked(graph.outputs, count)
        outputs = [made[output] for output in graph.outputs]
        outputs = [
            each if isinstance(each, Reshape) else each.broadcast_to((count, *each.shape[1:]))
            for each in outputs
        ]
        twins[count] = _Twin([made.get(each) for each in graph.inputs], outputs)
    return twins[count]


class Stack:
    """The calls share a signature, and the answers their shapes and dtypes."""

    def __init__(self, calls: Sequence[Call], answers: Sequence[Sequence[Array]]) -> None:
        self.count = len(calls)
        self.inputs = [np.array(arrays) for arrays in zip(*(call.flat for call in calls), strict=True)]
        self.got = [np.array(arrays) for arrays in zip(*answers, strict=True)]
        self._glances: dict[tuple[Graph, Arithmetic], list[tuple[Array, Array, list[int]]]] = {}

    def comparisons(
        self, graph: Graph, arithmetic: Arithmetic, position: int
    ) -> tuple[Comparison, ...] | None:
        """Those of one answer, or None if it needs more precision than the rest."""
        if (graph, arithmetic) not in self._glances:
            twin = _twin(graph, self.count)
            truth = Truth(
                {
                    node: array
                    for node, array in zip(twin.inputs, self.inputs, strict=True)
                    if node is not None
                }
            )
            answers = (
                truth.glance(output, got, arithmetic)
                for output, got in zip(twin.outputs, self.got, strict=True)
            )
            self._glances[graph, arithmetic] = [
                (ulps, flags, np.bitwise_or.reduce(flags.reshape(self.count, -1), axis=1).tolist())
                for ulps, flags in answers
            ]
        found = tuple(
            Comparison(ulps[position, ...], flags[position, ...], unions[position])
            for ulps, flags, unions in self._glances[graph, arithmetic]
        )
        return found if all(is_settled(each.union) for each in found) else None
