"""Values and layouts for a signature, within a kernel's limits."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.cases import Sample, filled
from conformance.checking.limits import EVERYTHING, USUAL_LARGEST, Limits, confined
from conformance.checking.patterns import has_logits
from conformance.recipes import RECIPES, Source, recipes_for
from conformance.references.formats import DTYPES, FORMATS, Array
from conformance.signatures import Layout, Signature


def recipe_names(limits: Limits, dtype: str, gradient: bool) -> list[str]:
    names = recipes_for(limits.operator.recipes, DTYPES[dtype] in FORMATS)
    if not limits.has_usual_values(limits.operator.inputs[0]):
        return names
    # What NaN does to a gradient depends on the formula, and a loss shows it before the backward pass.
    left_out = ("infinite", "one_nan") if gradient else ("infinite",)
    return [name for name in names if name not in left_out and not RECIPES[name].extreme]


def other_layouts(rank: int) -> list[Layout]:
    """The usual ways in which an array of this rank is not contiguous."""
    transposed = Layout((*range(rank - 2), rank - 1, rank - 2))
    heads_first = Layout((*range(rank - 3), rank - 2, rank - 3, rank - 1))
    channels_last = Layout((0, *range(2, rank), 1))
    every = [Layout(step=2), Layout(gap=8), transposed, heads_first, channels_last]
    return every[: (0, 1, 3, 4, 5)[min(rank, 4)]]


@np.errstate(invalid="ignore")
def _usual(array: Array, masks: bool, gradient: bool) -> Array:
    """NaN stays in a forward case, and -inf where it masks."""
    if array.dtype not in FORMATS or float(np.abs(array).max(initial=0)) <= USUAL_LARGEST:
        return array
    values = array.astype(np.float64)
    is_beyond = (np.abs(values) > USUAL_LARGEST) & ~(masks & (values == -np.inf))
    is_nan = np.isnan(values) & gradient
    if not (is_beyond | is_nan).any():
        return array
    largest = min(USUAL_LARGEST, FORMATS[array.dtype].largest)
    return np.where(is_beyond, np.copysign(largest, values), np.where(is_nan, 1, values)).astype(array.dtype)


def within(limits: Limits, sample: Sample) -> Sample:
    arrays: dict[str, Any] = dict(sample.call.arrays)
    for name, array in arrays.items():
        if limits.has_usual_values(name):
            arrays[name] = _usual(array, name == "mask" or has_logits(limits.operator), sample.call.gradient)
        bounds = limits.range_of(name, sample.call)
        if array.dtype == sample.call.dtype:
            arrays[name] = confined(arrays[name], bounds)
        elif bounds != EVERYTHING:  # labels lose their meaning if they are scaled
            arrays[name] = np.clip(array, *bounds).astype(array.dtype)
    is_same = all(arrays[name] is array for name, array in sample.call.arrays.items())
    return sample if is_same else sample.with_arrays(arrays)


def sample_of(
    limits: Limits, signature: Signature, dtype: str, recipe: str, seed: int, gradient: bool = False
) -> Sample:
    source = Source((seed,), DTYPES[dtype], RECIPES[recipe], signature.params)
    sample = filled(limits.operator, signature, source, gradient)
    return within(limits, sample)
