"""Make a failing sample smaller and plainer, deterministically, for as long as it shows the same thing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.calls import leaves, mapped
from conformance.cases import Sample, with_cotangent
from conformance.elements import alone, everywhere, has_elements
from conformance.errors import UsageError
from conformance.graphs import graph_of
from conformance.references.ball import Refused
from conformance.references.formats import FORMATS, Array
from conformance.truths import Place

# A new shape or parameter costs a compilation in some libraries; new values cost next to nothing.
_SIGNATURE_ATTEMPTS = 10

Change = Callable[[Sample], Sample | None]


def _rebuilt(
    sample: Sample, change: Callable[[Array], Array], params: dict[str, object] | None = None
) -> Sample | None:
    """None if the call no longer makes sense."""
    call = sample.call
    arrays = {name: mapped(change, value) for name, value in call.arrays.items()}
    smaller = sample.with_arrays(arrays, params=call.params if params is None else params, cotangent=None)
    try:
        graph_of(smaller.call)
    except UsageError:
        return None
    except Refused:
        return None if call.gradient else smaller
    if not call.gradient:
        return smaller
    old = iter([change(each) for each in leaves(call.cotangent)])
    return replace(
        smaller,
        call=with_cotangent(smaller.call, lambda shape, dtype: np.resize(next(old), shape).astype(dtype)),
    )


def _cut(extent: int, kept: slice, sample: Sample) -> Sample | None:
    """Every axis of this extent is cut alike, which keeps operands in step without knowing the operator."""
    return _rebuilt(
        sample,
        lambda array: np.asarray(array[tuple(kept if n == extent else slice(None) for n in array.shape)]),
    )


def _without(name: str, sample: Sample) -> Sample | None:
    return _rebuilt(
        sample, lambda array: array, {key: value for key, value in sample.call.params.items() if key != name}
    )


def _signature_changes(sample: Sample) -> Iterator[tuple[object, Change]]:
    if any(not array.flags.c_contiguous for array in sample.call.inputs):
        yield "layout", lambda sample: sample.relaid({})
    if sample.threads > 1:
        yield "threads", lambda sample: replace(sample, threads=1)
    for extent in sorted({n for array in sample.call.inputs for n in array.shape if n > 1}, reverse=True):
        for size in dict.fromkeys(size for size in (1, 2, extent // 16, extent // 2) if 0 < size < extent):
            if size > 1 or extent < 64:
                yield (extent, size), partial(_cut, extent, slice(size))
        yield (extent, "end"), partial(_cut, extent, slice(extent // 2, None))
    if "keepdims" in sample.call.params:
        yield "keepdims", partial(_without, "keepdims")


def _with_digits(digits: int, array: Array) -> Array:
    if array.dtype not in FORMATS or array.size > 2**10:
        return array
    with np.errstate(over="ignore"):
        return (
            np.array([float(f"{float(each):.{digits}g}") for each in array.flat])
            .astype(array.dtype)
            .reshape(array.shape)
        )


def _periodic(period: int, array: Array) -> Array:
    return np.resize(array.flat[:period], array.shape)


def _value_changes(sample: Sample) -> Iterator[tuple[object, Change]]:
    if any(array.size > 16 for array in sample.call.inputs):
        for period in (1, 2, 7, 61, 509):  # a short period keeps a long witness short to write down
            yield (
                period,
                partial(_rebuilt, change=partial(_periodic, period)),
            )
    for digits in (1, 2, 4, 6):
        yield (digits,), partial(_rebuilt, change=partial(_with_digits, digits))


def shrink(
    sample: Sample, still_shows: Callable[[Sample], bool], place: Place | None = None, enough: int = 0
) -> Sample:
    """`place` is the element that shows most. Inputs of `enough` elements in all keep their shapes."""
    if place and has_elements(sample):
        for narrowed in (alone, everywhere):
            if still_shows(candidate := narrowed(sample, place)):
                return _with_plainer_values(candidate, still_shows)
    return _with_plainer_values(_with_plainer_signature(sample, still_shows, enough), still_shows)


def _with_plainer_signature(sample: Sample, still_shows: Callable[[Sample], bool], enough: int) -> Sample:
    tried: set[object] = set()
    for _ in range(_SIGNATURE_ATTEMPTS + sample.call.size.bit_length() // 2):
        key, change = next(
            (each for each in _signature_changes(sample) if each[0] not in tried), (None, None)
        )
        if change is None or sum(array.size for array in sample.call.inputs) <= enough:
            break
        tried.add(key)
        if (candidate := change(sample)) and still_shows(candidate):
            sample = candidate
    return sample


def _with_plainer_values(sample: Sample, still_shows: Callable[[Sample], bool]) -> Sample:
    for _, change in _value_changes(sample):
        candidate = change(sample)
        if (
            candidate
            and any(
                a.tobytes() != b.tobytes() for a, b in zip(candidate.call.flat, sample.call.flat, strict=True)
            )
            and still_shows(candidate)
        ):
            sample = candidate
    return sample
