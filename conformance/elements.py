"""Calls of an elementwise operator that are made from one element of another call."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from conformance.calls import mapped
from conformance.cases import Sample
from conformance.references.ball import Shape
from conformance.references.formats import Array
from conformance.truths import Place


def _filled(sample: Sample, place: Place, reshaped: Callable[[Shape], Shape]) -> Sample:
    call = sample.call
    shape = np.broadcast_shapes(*(array.shape for array in call.flat))
    # The gradient of a broadcast operand has fewer axes than the call.
    element = (0,) * (len(shape) - len(place.element)) + place.element

    def fill(array: Array) -> Array:
        return np.full(reshaped(array.shape), np.broadcast_to(array, shape)[element], array.dtype)

    arrays = {name: fill(value) for name, value in call.arrays.items() if not isinstance(value, list)}
    return sample.with_arrays(arrays, cotangent=mapped(fill, call.cotangent) if call.gradient else None)


def everywhere(sample: Sample, place: Place) -> Sample:
    """The same shapes, so that a library takes the same path, and one that compiles need not again."""
    return _filled(sample, place, lambda shape: shape)


def alone(sample: Sample, place: Place) -> Sample:
    return _filled(sample.relaid({}), place, lambda shape: (1,) if shape else ())


def has_elements(sample: Sample) -> bool:
    sizes = [array.size for array in sample.call.flat]
    return sample.call.operator.elementwise and min(sizes, default=0) > 0 and max(sizes) > 1
