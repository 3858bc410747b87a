"""Values that are arranged along one axis, as the faults of a blocked kernel need them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Literal

import numpy as np

from conformance.calls import mapped
from conformance.cases import Sample
from conformance.catalogue.softmax import VANISHING
from conformance.declarations import Operator
from conformance.recipes import Source
from conformance.references.arithmetic import TIGHT_EXTRA_ROUNDINGS
from conformance.references.ball import Scan, Sum, walk
from conformance.references.formats import FLOAT32, FORMATS, Array
from conformance.references.primitives import ADD
from conformance.references.truth import Undecided
from conformance.trials import references_for
from conformance.truths import Reference

_MOST_TERMS = 2**22  # that are worked out to see whether their order matters

Lines = Callable[[Array], Array]  # on float64 values, with the axis last


def has_logits(operator: Operator) -> bool:
    return any(name.startswith(("logits_", "log_likelihoods")) for name in operator.recipes)


def axis_of(array: Array, length: int) -> int | None:
    return next((axis for axis in reversed(range(array.ndim)) if array.shape[axis] == length), None)


def along(array: Array, length: int, change: Lines) -> Array:
    """An array that has no such axis, or holds no floats, stays as it is."""
    axis = axis_of(array, length)
    if axis is None or array.dtype not in FORMATS:
        return array
    lines = np.moveaxis(array.astype(np.float64), axis, -1)
    with np.errstate(all="ignore"):
        return np.moveaxis(np.broadcast_to(change(lines), lines.shape), -1, axis).astype(array.dtype)


def data_names(sample: Sample, length: int) -> list[str]:
    """The arrays with such an axis whose values are free, unlike those of labels, masks and weights."""
    call = sample.call
    free = [name for name in call.operator.inputs if name in (call.operator.differentiable or call.arrays)]
    values = sample.values
    return [
        name
        for name in [*free, "cotangent"]
        if isinstance(values.get(name), np.ndarray) and axis_of(values[name], length) is not None
    ]


def changed(sample: Sample, length: int, changes: dict[str, Lines]) -> Sample:
    values = {
        name: mapped(lambda array: along(array, length, changes[name]), value) if name in changes else value  # noqa: B023
        for name, value in sample.values.items()
    }
    cotangent = values.pop("cotangent", None)
    return sample.with_arrays(values, cotangent=cotangent)


def _with_spike(place: int, lines: Array) -> Array:
    lines[..., place] = 3 * math.sqrt(lines.shape[-1])
    return lines


def _masked(is_hidden: Array, lines: Array) -> Array:
    return np.where(is_hidden, -np.inf, lines)


def _slope(lines: Array) -> Array:
    return np.linspace(0, 12, lines.shape[-1])


def _swamped(lines: Array) -> Array:
    """One term, and then a great many that add up to as much. A narrow accumulator loses them."""
    terms = (1 + np.abs(lines) / 8) / lines.shape[-1]
    terms[..., 0] = 1
    return terms


def _arrangements(source: Source, eps: float) -> list[Lines]:
    def scales(lines: Array) -> Array:
        return 2.0 ** source.whole(lines.size // lines.shape[-1], -14, 6).reshape(*lines.shape[:-1], 1)

    def cancelling(lines: Array) -> Array:
        count = lines.shape[-1]
        return np.where(np.arange(count) < count // 2, 1, -1) * (np.abs(lines) > 0.1) * (2 + lines / 8)

    return [
        lambda lines: _with_spike(-1, lines),
        lambda lines: lines + _slope(lines),  # each block raises the running maximum
        lambda lines: -3 - np.abs(lines),  # so that zeros in the padding stand out
        lambda lines: lines * math.sqrt(eps),
        lambda lines: lines * scales(lines),
        _swamped,
        cancelling,
        lambda lines: _with_spike(0, lines),
        lambda lines: lines - _slope(lines),
        lambda lines: lines - 200,
        lambda lines: lines * 300 + 3 * VANISHING,
        lambda lines: lines * eps,
        lambda lines: (
            -min(source.largest / 2, 2.0**30) * (1 + np.abs(lines) / 8)
        ),  # below the usual sentinels
        lambda lines: np.where(_slope(lines) < 8, VANISHING, lines),
        lambda lines: np.sqrt(_swamped(lines)) * np.sign(lines),
        lambda lines: np.log(_swamped(lines)),
    ]


def arranged(base: Sample, length: int, source: Source) -> Iterator[Sample]:
    """`base` holds ordinary values. The arrays take turns at holding the pattern."""
    if not (names := data_names(base, length)):
        return
    call = base.call
    eps = call.params.get("eps", getattr(call.operator.parameters.get("eps"), "default", 0)) or 1e-5
    for is_hidden in (np.arange(length) < 2 * length // 3, np.arange(length) >= length // 3):  # whole blocks
        mask = call.arrays.get("mask")
        if isinstance(mask, np.ndarray) and mask.shape[-1:] == (length,):
            values = ~is_hidden if mask.dtype.kind == "b" else np.where(is_hidden, -np.inf, 0)
            yield base.with_arrays(
                {**call.arrays, "mask": np.broadcast_to(values, mask.shape).astype(mask.dtype)}
            )
        elif {"logits_masked", "masked_start"}.intersection(call.operator.recipes):
            yield changed(base, length, {names[0]: partial(_masked, is_hidden)})
    for turn, change in enumerate(_arrangements(source, eps)):
        for name in dict.fromkeys([names[0], names[turn % len(names)]]):
            changes = dict.fromkeys(names, np.abs) if change is _swamped else {}
            yield replace(changed(base, length, changes | {name: change}), ordinariness=0.8)


def _few(places: list[int], rest: float, paired: bool) -> Lines:
    def change(lines: Array) -> Array:
        kept = np.full_like(lines, rest)
        kept[..., places] = lines[..., places]
        if paired:
            kept[..., places[1::2]] = -lines[..., places[::2]]
        return kept

    return change


def _first_harmless(candidates: list[Sample]) -> Iterator[Sample]:
    pairs = zip(candidates, references_for(candidates), strict=True)
    return islice((replace(each, ordinariness=0.8) for each, truth in pairs if is_order_harmless(truth)), 1)


def sparse(base: Sample, length: int, where: Literal["last", "apart"]) -> Iterator[Sample]:
    """Rows in which so few elements count that no order of a sum matters, if the operator has such.

    They are for errors that a long sum's budget would hide. At the end of a row they leave running
    moments no room either.
    """
    if names := data_names(base, length):
        places = np.linspace(length - 4 if where == "last" else 0, length - 1, 4).astype(int).tolist()
        others = dict.fromkeys(names, _few(places, 0, False))
        kinds = (_few(places, VANISHING, False), _few(places, 0, False), _few(places, 0, True))
        ordered = kinds if has_logits(base.call.operator) else kinds[::-1]
        yield from _first_harmless([changed(base, length, others | {names[0]: kind}) for kind in ordered])


def nearly_constant(base: Sample, length: int) -> Iterator[Sample]:
    """Whole numbers, equal but for one pair, where E[x²] - E[x]² has nothing left."""
    if names := data_names(base, length):
        stored = FORMATS.get(base.call.dtype, FLOAT32)
        others = dict.fromkeys(names, _few(list(range(length - 4, length)), 0, False))

        def around(count: int) -> Sample:
            """As high as lets a sum of so many be exact."""
            line = np.full(
                length, float(min(2**FLOAT32.precision // count, 2**stored.precision) * 3 // 4 | 1)
            )
            line[-2:] += (1, -1)
            return changed(base, length, others | {names[0]: lambda lines: line})

        yield from _first_harmless([around(length), around(base.call.inputs[0].size)])


def is_order_harmless(reference: Reference) -> bool:
    """Whether the tight budget holds for every order of the definition's sums on this input.

    An addition errs by no more than its term, nor than a rounding of the sum of all their sizes. And
    whole numbers add up exactly while the format can count them.
    """
    graph, truth = reference.truth()
    unit = (graph.working or FLOAT32).unit
    for node in walk(*graph.outputs):
        if not isinstance(node, Sum | Scan) or node.primitive is not ADD:
            continue
        count = node.operands[0].count(node.along)
        if count - 1 <= (granted := TIGHT_EXTRA_ROUNDINGS + math.log2(count)):
            continue
        if node.operands[0].size > _MOST_TERMS:
            return False
        try:
            sizes = np.abs(np.asarray(truth.rounded(node.operands[0], np.dtype(np.float32), narrow=True)))
        except Undecided:
            return False
        mass = sizes.sum(node.along, np.float64, keepdims=True)
        is_few = np.minimum(sizes, mass * unit).sum(node.along, keepdims=True) <= granted * mass * unit
        is_whole = (sizes == np.rint(sizes)).all(node.along, keepdims=True) & (mass <= 1 / FLOAT32.unit)
        if not (is_few | is_whole).all():
            return False
    return True
