"""Pair what the model returns with what its port returns. A caller relies on their places and axes too."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from conformance.pairing.dataflow import View
from conformance.pairing.distances import distance
from conformance.pairing.hearings import Claim
from conformance.pairing.layouts import Layout, nearest_layout, squeezed
from conformance.pairing.matching import NEAR, Matcher
from conformance.references.formats import FORMATS, Array


class Counterpart(NamedTuple):
    label: str  # of the port's result
    layout: Layout
    distance: float


def _is_float(array: Array) -> bool:
    return array.dtype in FORMATS or array.dtype.kind == "c"


def paired(matcher: Matcher) -> dict[str, Counterpart]:
    """By the label of PyTorch's result. Values decide, and then labels."""
    options = []
    for (ours, view), (theirs, array) in product(matcher.graph.outputs.items(), matcher.run.results.items()):
        if array.size == view.size and array.dtype.kind != "c" and _is_float(array) == view.value.is_float:
            found = nearest_layout(array, matcher.replay.array(view), matcher.history, keeps_axes=True)
            options.append((ours, Counterpart(theirs, *found)))
    pairs: dict[str, Counterpart] = {}
    for ours, each in sorted(
        options, key=lambda x: (x[1].distance > NEAR, x[0] != x[1].label, x[1].distance)
    ):
        if ours not in pairs and all(each.label != taken.label for taken in pairs.values()):
            pairs[ours] = each
    return pairs


def _named(label: str) -> str:
    return f"result {label}" if label else "the result"


def absence(matcher: Matcher, label: str, pairs: dict[str, Counterpart]) -> Claim:
    view, taken = matcher.graph.outputs[label], {each.label for each in pairs.values()}
    free = {theirs: each for theirs, each in matcher.run.results.items() if theirs not in taken}
    if not free:
        return Claim("", "result-left-out", f"Only PyTorch returns {_named(label)}, of shape {view.shape}.")
    array = free.get(label, next(iter(free.values())))
    cause, ours, theirs = "other-shape", f"shape {view.shape}", f"shape {array.shape}"
    if array.shape == view.shape:
        cause, ours, theirs = (
            "other-dtype",
            f"dtype {str(view.value.dtype).removeprefix('torch.')}",
            str(array.dtype),
        )
    return Claim("", cause, f"PyTorch returns {_named(label)} with {ours}, and the port with {theirs}.")


def misplacements(matcher: Matcher, label: str, found: Counterpart, any_axes: bool) -> Iterator[Claim]:
    """Unless `any_axes`, the port keeps PyTorch's axes, or moves the channels last."""
    results, view = matcher.run.results, matcher.graph.outputs[label]
    array = results[found.label]
    if found.label != label and label in results and results[label].shape == array.shape:
        yield Claim("", "result-order", f"PyTorch's {_named(label)} is the port's {_named(found.label)}.")
    if not (any_axes or _has_usual_axes(matcher, view, array, found.distance)):
        text = (
            f"PyTorch returns {_named(label)} with shape {view.shape}, and the port with shape {array.shape}"
        )
        yield Claim(
            "", "result-axes", text + " and its axes in another order" * (array.shape == view.shape) + "."
        )


def _has_usual_axes(matcher: Matcher, view: View, array: Array, nearest: float) -> bool:
    usual = [array, np.moveaxis(array, -1, 1)] if array.ndim >= 3 else [array]
    return any(
        nearest > NEAR or distance(each, matcher.replay.array(view)) <= NEAR
        for each in usual
        if squeezed(each.shape) == squeezed(view.shape)
    )
