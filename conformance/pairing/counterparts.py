"""Which part of the PyTorch model each call of a Flax module stands for, by weights, names and order.

Values decide where they can. A counterpart says where to look first, and where to look if they are far apart.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any

import ml_dtypes
import numpy as np

from conformance.errors import UsageError, unknown_name
from conformance.pairing.dataflow import Graph, ModuleCall, View
from conformance.pairing.ports import PortCall, PortRun
from conformance.pairing.replaying import Replay
from conformance.references.formats import Array

Print = tuple[int, int, int]


def _fingerprint(array: Array) -> Print | None:
    """The same for any order of the elements and any usual dtype. Ones and zeros tell nothing."""
    bits = array.astype(ml_dtypes.bfloat16).view(np.uint16)
    if bits.min() == bits.max():
        return None
    return bits.size, int(bits.sum(dtype=np.uint64)), int((bits * bits).sum(dtype=np.uint64))


def _plain(name: str) -> str:
    """`layers.0` in one library is `layers_0` in the other."""
    return re.sub(r"[\W_]", "", name.lower())


def _count(weights: Mapping[str, Any]) -> int:
    return sum(each.size for each in weights.values())


def _weighted_steps(graph: Graph) -> Iterator[ModuleCall]:
    """A product with a weight is a layer too, though a function makes it, as inside nn.MultiheadAttention."""
    for value in graph.values:
        if value.formula and not value.formula.operator.elementwise:
            views = value.formula.views.values()
            if weights := {each.value.weight: each for each in views if each.value.weight}:
                inputs = [each for each in views if not each.value.weight]
                yield ModuleCall(value.module, inputs[:1], [View(value)], weights)


def _by_order(graph: Graph, run: PortRun) -> dict[PortCall, ModuleCall]:
    ours = [each for each in graph.calls if each.is_leaf and each.weights and each.outputs]
    theirs = [each for each in run.calls if each.is_leaf and each.weights and each.outputs]

    def sizes(calls: Iterable[ModuleCall | PortCall]) -> list[tuple[int, int]]:
        return [(_count(each.weights), each.outputs[0].size) for each in calls]

    blocks = SequenceMatcher(None, sizes(ours), sizes(theirs), autojunk=False).get_matching_blocks()
    return {theirs[b + n]: ours[a + n] for a, b, size in blocks for n in range(size)}


def _by_hand(graph: Graph, run: PortRun, match: Mapping[str, str]) -> dict[str, str]:
    if not (isinstance(match, Mapping) and all(isinstance(x, str) for pair in match.items() for x in pair)):
        raise UsageError("match takes the names of modules, as in match={'fc': 'Dense_0'}.")
    chosen = {theirs.replace("/", "."): ours for ours, theirs in match.items()}
    for kind, names, calls in (("PyTorch", chosen.values(), graph.calls), ("Flax", chosen, run.calls)):
        known = [each.name for each in calls]
        for name in (name for name in names if name not in known):
            raise unknown_name(f"{kind} module that runs", name, known)
    return chosen


def counterparts(graph: Graph, run: PortRun, match: Mapping[str, str]) -> list[list[ModuleCall]]:
    """For each of the port's calls, the likeliest first."""
    replay, steps = Replay(), list(_weighted_steps(graph))
    views = {view for call in (*graph.calls, *steps) for view in call.weights.values()}
    ours = {view: _fingerprint(replay.array(view)) for view in views}
    arrays = {id(each): each for call in run.calls for each in call.weights.values()}
    theirs = {key: _fingerprint(np.asarray(each)) for key, each in arrays.items()}
    shared = set(ours.values()) & set(theirs.values()) - {None}
    prints = {
        call: {ours[each] for each in call.weights.values()} & shared for call in (*graph.calls, *steps)
    }
    by_order, by_hand = _by_order(graph, run), _by_hand(graph, run, match)

    def likeliest(call: PortCall) -> list[ModuleCall]:
        if call.name in by_hand:
            return [each for each in graph.calls if each.name == by_hand[call.name]]
        own = {theirs[id(each)] for each in call.weights.values()} & shared
        alike = [each for each in graph.calls if own and prints[each] == own]
        # Wrappers hold the same weights as what they wrap.
        alike.sort(key=lambda each: each.is_leaf != call.is_leaf)
        found = [each for each in alike if _count(each.weights) == _count(call.weights)]
        found += [each for each in steps if call.is_leaf and own and prints[each] == own]
        found += [each for each in alike if not call.is_leaf]
        named = [each for each in graph.calls if _plain(each.name) == _plain(call.name)]

        def may_be(other: ModuleCall) -> bool:
            return prints[other] == own or _count(other.weights) == _count(call.weights)

        guesses = (*named, *filter(None, [by_order.get(call)]))
        found += [each for each in guesses if not call.is_leaf or may_be(each)]
        return list(dict.fromkeys(found))

    return list(map(likeliest, run.calls))
