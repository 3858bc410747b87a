"""The ways in which a port may have other arrays: badly copied weights, or a shuffled input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from conformance.pairing.dataflow import Graph, Value, View, ancestry
from conformance.pairing.distances import distance
from conformance.pairing.hearings import Account, Claim
from conformance.pairing.layouts import layouts
from conformance.pairing.pieces import Piece
from conformance.references.formats import FORMATS, Array

_ROLES = {
    "weight": ("kernel", "scale", "embedding"),
    "running_mean": ("mean",),
    "running_var": ("var",),
}
_MOST_LAYOUTS, _MOST_FUSED = 12, 4


def _weights(graph: Graph, piece: Piece) -> dict[str, View]:
    """Also those that reach it through a copy, as an embedding's table does."""

    def copied(value: Value) -> Iterator[Value]:
        return (each.value for each in value.sources if each.value.is_float)

    given = (leaf.value for leaf in piece.leaves if leaf.value.is_given)
    names = (each.weight for value in given for each in ancestry(value, copied))
    return {name: graph.weights[name] for name in names if name}


def _with(arrays: Mapping[View, Array], name: str, cause: str, explanation: str, remedy: str) -> Account:
    claim = Claim(name.rpartition(".")[0], cause, explanation, remedy)
    return Account((claim,), arrays={view: (lambda _, array=array: array) for view, array in arrays.items()})


def _transposed(name: str, view: View, weight: Array) -> Iterator[Account]:
    short = name.rpartition(".")[2]
    remedy = "Flax keeps a kernel as (in, out) and PyTorch as (out, in), and a square one fits either way."
    for first, second in combinations(range(weight.ndim), 2):
        if weight.shape[first] == weight.shape[second] > 1:
            axes = f" in its axes {first} and {second}" * (weight.ndim > 2)
            text = f"The port uses {short} transposed{axes}."
            yield _with({view: weight.swapaxes(first, second)}, name, "transposed-weight", text, remedy)
    if weight.ndim == 2 and 1 < min(weight.shape) < max(weight.shape):
        count, rest = divmod(max(weight.shape), min(weight.shape))
        for turned in range(count if not rest and count <= _MOST_FUSED else 0):
            blocks = np.split(weight, count, axis := int(np.argmax(weight.shape)))
            blocks[turned] = blocks[turned].T
            text = f"The port uses square {turned + 1} of the {count} in {short} transposed."
            yield _with({view: np.concatenate(blocks, axis)}, name, "transposed-weight", text, remedy)
    if weight.ndim > 2:
        flipped = np.flip(weight, tuple(range(2, weight.ndim)))
        advice = "Flip it. For Flax's ConvTranspose, pass transpose_kernel=True."
        yield _with({view: flipped}, name, "kernel-flipped", f"The port uses {short} mirrored.", advice)
    if weight.ndim >= 2:
        flax_order = (*range(2, weight.ndim), 1, 0)
        poured = weight.reshape([weight.shape[axis] for axis in flax_order]).transpose(np.argsort(flax_order))
        text = f"The port's copy of {short} was reshaped, where it had to be transposed."
        yield _with({view: poured}, name, "reshaped-weight", text, f"Use weight.permute{flax_order}.")


def _ported(piece: Piece, ours: Mapping[str, View], theirs: Mapping[str, Array]) -> Iterator[Account]:
    """All of the port's own weights at once, with its kernel in each layout that fits."""
    pairs = {}
    for name, view in ours.items():
        short = name.rpartition(".")[2]
        alike = {key: each for key, each in theirs.items() if each.size == view.size}
        named = [
            each for key, each in alike.items() if key.rpartition(".")[2] in (short, *_ROLES.get(short, ()))
        ]
        if len(found := named or list(alike.values())) == 1:
            pairs[name] = found[0]
    options = {name: [*a, *b] for name in pairs for a, b in [layouts(pairs[name].shape, ours[name].shape)]}
    for turn in range(min(max(map(len, options.values()), default=0), _MOST_LAYOUTS)):
        arrays = {
            name: options[name][turn % len(options[name])].arranged(each, ours[name].shape)
            for name, each in pairs.items()
        }
        unlike = [
            name
            for name, each in arrays.items()
            if distance(each, piece.replay.array(ours[name])) > FORMATS[each.dtype].unit
        ]
        if unlike:
            text = (
                f"The port has other values for {' and '.join(name.rpartition('.')[2] for name in unlike)}."
            )
            changed = {ours[name]: arrays[name] for name in unlike}
            yield _with(changed, unlike[0], "other-weights", text, "Copy them from the PyTorch model.")


def weight_accounts(graph: Graph, piece: Piece, port_weights: Mapping[str, Array]) -> Iterator[Account]:
    ours = _weights(graph, piece)
    for name, view in ours.items():
        yield from _transposed(name, view, piece.replay.array(view))
    yield from _ported(piece, ours, port_weights)


def order_accounts(module: str, view: View, given: Array) -> Iterator[Account]:
    """The input has PyTorch's values, but the layer takes them for other positions."""
    exact, others = layouts(given.shape, view.shape)
    text = "Its input has the right values in another order, which its weights do not allow for."
    remedy = "Look for a reshape that needed a transpose first, as in flattening NHWC or merging heads."
    for layout in [*exact, *others][:_MOST_LAYOUTS]:
        arrays = {view: lambda sight, layout=layout: layout.arranged(sight.fed, view.shape)}
        yield Account((Claim(module, "input-order", text, remedy),), arrays=arrays)


def exchanges(module: str, piece: Piece) -> Iterator[Account]:
    """Layers whose weights were swapped are each tied to the other's counterpart, and agree with it."""
    wholes = dict.fromkeys(View(leaf.value) for leaf in piece.leaves if not leaf.value.is_given)
    for first, second in combinations(filter(piece.replay.covers, wholes), 2):
        if first.shape == second.shape and first.value.module != second.value.module:
            names = " and ".join(each.value.module for each in (first, second))
            text = f"The port uses the results of {names} the other way round."
            pairs = (first, second), (second, first)
            arrays = {own: lambda sight, other=other: sight.replay.array(other) for own, other in pairs}
            yield Account(
                (Claim(module, "swapped-layers", text, "See that each has its own weights."),), arrays=arrays
            )
