"""Values and operands that are hard for reductions, order statistics and scans."""

import math

import numpy as np

from conformance.recipes import Source, recipe, role
from conformance.references.ball import Shape
from conformance.references.formats import Array

_FEW_FACTORS = 24  # their product stays in float64's range, for all but the extreme recipes


@recipe(0.6, "+f")
def rise_and_fall(source: Source, count: int) -> Array:
    """Whole numbers that sum to almost nothing, while each half of a long array has a large sum."""
    return np.where(np.arange(count) < count // 2, 1, -1) * source.pick(1.0, 3.0, 100.0)


@recipe(0.8, "+f")
def idle_stretches(source: Source, count: int) -> Array:
    """Positive values and then zeros, along which a running sum must stand still."""
    period = max(count // source.pick(1, 2, 5), 2)
    return np.where(np.arange(count) % period < period // 2, source.uniform(count), 0.0)


@recipe(0.9, "+f")
def missing(source: Source, count: int) -> Array:
    values = source.bell(count) + source.pick(0.0, 0.0, 100.0)
    return np.where(source.uniform(count) < source.pick(0.1, 0.3, 0.7), np.nan, values)


@recipe(0.5, "+f")
def missing_stretch(source: Source, count: int) -> Array:
    """It may take in whole lines, and an infinity may lie beside it."""
    values = source.bell(count)
    values[source.place(count)] = source.pick(1.0, 1.0, np.inf, -np.inf)
    values[: source.pick(count, count // 2, count - 1)] = np.nan
    return values


@recipe(0.8, "+f")
def masked_start(source: Source, count: int) -> Array:
    """Logarithms of probabilities, of which the first and some others are zero."""
    values = np.where(source.uniform(count) < source.pick(0.0, 0.3), -np.inf, 3 * source.bell(count))
    values[: source.pick(1, 1, 2, count // 2, count)] = -np.inf
    return values


@recipe(0.8, "+f")
def log_likelihoods(source: Source, count: int) -> Array:
    """Close to one another, and mostly beyond the range of exp."""
    return source.bell(count) + source.pick(-1e4, -800.0, -110.0, -20.0, 12.0, 90.0, 720.0)


@recipe(0.6, "+f")
def log_probabilities(source: Source, count: int) -> Array:
    """Their exponentials sum to about 1, so the logarithm of the sum is about 0."""
    return source.bell(count) / 8 - math.ceil(count.bit_length() * 0.69 * 8 - 4) / 8


@recipe(0.7, "+fi")
def on_edges(source: Source, count: int) -> Array:
    """The edges of a histogram's bins, and their neighbours."""
    bins = source.params.get("bins", 10)
    low, high = source.params.get("range") or source.pick((0, 1), (0, bins), (-3, 4), (0, 10 * bins))
    values = low + (high - low) * source.whole(count, 0, bins) / bins
    values[:1], values[1:2] = low, high
    return source.nudged(values, source.among(count, 0, 0, 0, 1, -1)) if source.is_float else values


@role
def _kept(source: Source, shape: Shape) -> Array:
    """A mask. Most hide what is not finite, as masks are used to."""
    count = math.prod(shape)
    mask = (source.uniform(count) < source.pick(0.5, 0.5, 0.5, 0.9, 0.9, 0.1)).reshape(shape)
    if not source.integer(0, 5):
        return np.asarray(mask)
    is_finite = np.isfinite(source.arrays["x"])
    lead = is_finite.ndim - len(shape)
    copies = tuple(axis for axis, extent in enumerate((1,) * lead + shape) if extent == 1)
    return np.asarray(mask & is_finite.all(copies).reshape(shape))


@role
def _factors(source: Source, shape: Shape) -> Array:
    """A long product of any recipe is 0 or infinite. So most of its factors are near 1, or odd."""
    values = source.values(shape).reshape(-1)
    count = values.size
    if not source.is_float:
        return (values | values.dtype.type(source.integer(0, 1))).reshape(shape)
    if count <= _FEW_FACTORS:
        return values.reshape(shape)
    drift = source.pick(source.bell(count) / math.sqrt(count), np.full(count, 4 / count))
    mild = source.stored((1 + drift / 2) * source.among(count, 1, source.pick(1, -1)), (count,))
    is_kept = (source.uniform(count) < 3 / count) | ~np.isfinite(values)
    return np.where(is_kept, values, mild).reshape(shape)


@role
def _observations(source: Source, shape: Shape) -> Array:
    """Variables of one recipe. Some are copies of the first, up to a factor, or do not vary."""
    values = source.values(shape)
    kind = source.integer(0, 5)
    if len(shape) < 2 or not values.size or kind > 1:
        return values
    rows = values if source.params.get("rowvar", True) else values.T
    with np.errstate(all="ignore"):
        last = rows[0].astype(np.float64) * source.pick(3.0, -0.7) if kind else source.uniform(1) * 9
    rows[-1] = source.stored(last, last.shape)
    return values


@role
def _abscissae(source: Source, shape: Shape) -> Array:
    """Points that mostly increase, evenly or not, and may start far from zero."""
    count = math.prod(shape)
    steps = source.pick(source.uniform(count), np.ones(count), source.bell(count)).reshape(shape)
    axis = source.params.get("axis", -1) if len(shape) > 1 else 0
    points = (steps * source.pick(1.0, 3.0, -2.0)).cumsum(axis)
    return source.stored(points + source.pick(0, 0, 100), shape)
