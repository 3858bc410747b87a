"""Inputs on which the order of a sum cannot matter, because every partial sum is exact.

The any-order budget of a long sum is wide enough to hide a wrong ddof, a dropped tail or a one-pass
variance. So a run grants it only to an implementation that passes the tight budget on these.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from conformance.calls import leaves, mapped
from conformance.cases import Sample
from conformance.recipes import RECIPES, Source
from conformance.references.formats import FLOAT32, Array

_EXACT_UP_TO = 2**FLOAT32.precision
_PERIOD = 37  # pairs: prime to every lane count, and short, so that a witness packs small
_LARGEST_SPIKE = 2**10


def _balanced(source: Source, length: int, nonzero: int) -> Array:
    """Small integers that sum to zero, in pairs so that the partial sums stay small too."""
    line = np.zeros(length)
    pairs = min(length, max(nonzero, 2)) // 2
    sizes = np.resize(source.among(_PERIOD, 1.0, -1.0, 2.0, -2.0), pairs)
    line[: 2 * pairs : 2], line[1 : 2 * pairs : 2] = sizes, -sizes
    return line


def _filled(source: Source, like: Array, offset: int, spiked: bool) -> Array:
    """Balanced along every axis, so that the mean is `offset` whichever axes are reduced."""
    if not like.size or not like.ndim:
        return np.full_like(like, offset)
    longest = like.shape.index(max(like.shape))
    lines = [np.ones(1) if extent == 1 else (-1.0) ** np.arange(extent) for extent in like.shape]
    for line in lines:
        line[-1] -= line.sum() if len(line) > 1 else 0
    others = like.size // like.shape[longest]
    lines[longest] = line = _balanced(source, like.shape[longest], _EXACT_UP_TO // 16 // others)
    if spiked and len(line) > 3:
        spike = min(_LARGEST_SPIKE // 2 ** math.ceil(math.log2(others) / 2), 2 ** (source.precision - 2))
        line[-1], line[0] = spike, line[0] + line[-1] - spike
    return source.stored(reduce(np.multiply.outer, lines) + offset, like.shape)


def order_proof_samples(sample: Sample) -> Iterator[Sample]:
    """The same call around zero with a spike last, and around the largest offset that keeps sums exact."""
    call = sample.call
    if not call.inputs:
        return
    first = call.inputs[0]
    source = Source((first.size,), first.dtype, RECIPES["ordinary"])
    count = sum(each.size for each in leaves(next(iter(call.arrays.values()))))
    room = min(_EXACT_UP_TO // 2 // max(count, 1), 2 ** min(source.precision - 1, 11))
    offsets = [0, room] if len(call.arrays) == 1 and room > 4 else [0]
    for offset in offsets:

        def fill(like: Array, offset: int = offset) -> Array:
            return _filled(source, like, offset, spiked=not offset)

        arrays = dict(call.arrays)  # labels, masks and grids keep their meaning
        for name in arrays.keys() & {*call.operator.differentiable, "mean", "stddev"}:
            plain = np.zeros_like if name == "mean" else np.ones_like
            arrays[name] = mapped(fill if name in call.operator.inputs else plain, arrays[name])
        params = {**call.params, **({"mean": float(offset)} if call.params.get("mean") is not None else {})}
        cotangent = (
            mapped(
                lambda like: source.stored(source.among(like.size, 1.0, -1.0, 2.0), like.shape, like.dtype),
                call.cotangent,
            )
            if call.gradient
            else None
        )
        own = call.operator.order_proof(
            {**arrays, **params, **({"cotangent": cotangent} if call.gradient else {})}
        )
        if own is None:
            return
        arrays = {name: own.get(name, value) for name, value in arrays.items()}
        cotangent = own.get("cotangent", cotangent)
        yield replace(sample, ordinariness=0.9).with_arrays(arrays, params=params, cotangent=cotangent)
