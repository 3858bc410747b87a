"""Values on and beside the boundaries that rounding, casts and exponents have."""

import math

import numpy as np

from conformance.recipes import Source, recipe, role
from conformance.references.ball import Shape
from conformance.references.formats import DTYPES, FLOAT64, FORMATS, Array, Format


def _beside(source: Source, values: Array) -> Array:
    """Each as it is, or the next number up or down."""
    held = np.clip(values, -source.largest / 2, source.largest / 2)
    return source.nudged(held, source.whole(len(values), -1, 1))


@recipe(0.5, "+f")
def beside_whole_numbers(source: Source, count: int) -> Array:
    """Also where fractions end, and where 32-bit and 64-bit integers do."""
    last = 2.0 ** (source.precision - 1)
    sizes = source.among(count, 1, 2, 3, 100, last / 2, last, last + 1, 2 * last, 2.0**31, 2.0**32, 2.0**63)
    return _beside(source, sizes * source.among(count, 1, -1))


@recipe(0.4, "+f")
def across_binades(source: Source, count: int) -> Array:
    """Normal numbers of any exponent, on and beside powers of two and between them."""
    reach = source.format.max_exponent
    digits = np.where(source.uniform(count) < 0.5, 1.0, 1 + source.uniform(count)) * source.among(
        count, 1, -1
    )
    return _beside(source, np.ldexp(digits, source.whole(count, 2 - reach, reach - 1).astype(np.int32)))


def _midpoints(source: Source, count: int, target: Format, exponents: Array) -> Array:
    """Halfway between two values of the target, in the binades of these exponents."""
    sizes = np.ldexp(1 + source.uniform(count), exponents.astype(np.int32))
    gaps = np.maximum(np.ldexp(2 * target.unit, exponents.astype(np.int32)), target.smallest)
    return np.asarray((np.floor(sizes / gaps) + 0.5) * gaps * source.among(count, 1, -1))


@recipe(0.5, "+fi")
def beside_cast_ties(source: Source, count: int) -> Array:
    """As near as the input's dtype allows, so that a format in between would round onto the tie."""
    target = FORMATS.get(DTYPES[source.params["dtype"]])
    if target is None:
        return source.whole(count, 0, 126) + source.among(count, 0.0, 0.5, 0.75, -0.75)
    if source.is_float:
        return _beside(source, _midpoints(source, count, target, source.whole(count, -4, 6)))
    top = min(source.precision - 1, target.max_exponent)
    ties = _midpoints(source, count, target, source.whole(count, min(target.precision + 1, top), top))
    return source.stored(ties, (count,)) + source.stored(source.whole(count, -1, 1), (count,))


@recipe(0.3, "+f")
def beside_cast_overflow(source: Source, count: int) -> Array:
    dtype = DTYPES[source.params["dtype"]]
    if target := FORMATS.get(dtype):
        edges = [target.largest + share * target.gap(target.largest) for share in (0, 0.5, 0.5, 1, -0.5)]
        edges += [-edge for edge in edges]
    else:
        limits = np.iinfo(dtype.name)
        edges = [limits.min, limits.max, limits.max // 2 + 1]
    values = np.clip(source.among(count, *map(float, edges)), -source.largest, source.largest)
    return source.nudged(values, source.whole(count, -1, 1))


@recipe(0.2, "+f")
def beside_cast_underflow(source: Source, count: int) -> Array:
    target = FORMATS.get(DTYPES[source.params["dtype"]], source.format)
    halves = source.pick(8, 2**target.precision)
    values = source.whole(count, -halves, halves) * max(target.smallest / 2, source.format.smallest)
    values = source.stored(values, (count,)).astype(np.float64)
    return source.nudged(values, source.whole(count, -1, 1))


@recipe(0.7, "+f")
def beside_half_steps(source: Source, count: int) -> Array:
    """Between two levels, up to and past those of 8 bits."""
    return _beside(source, (source.whole(count, -140, 270) + 0.5) * source.params["scale"])


@role
def _shifts(source: Source, shape: Shape) -> Array:
    """Small; or such that results span the range, whatever x is; or as large as the dtype holds."""
    count, x = math.prod(shape), source.arrays["x"]
    stored = FORMATS.get(x.dtype, FLOAT64)
    reach = stored.max_exponent
    own = np.frexp(np.resize(x, count).astype(np.float64))[1] if x.size else 0
    anywhere = source.whole(count, 3 - reach, reach + 2) - own
    lowest = source.whole(count, -reach - stored.precision, 2 - reach) - own
    vast = source.among(count, 2**31 - 1, -(2**31), 2**16, -(2**16) + 1, 5000, 0)
    small = source.whole(count, -10, 10)
    return source.stored(source.pick(small, small, anywhere, anywhere, anywhere, lowest, vast), shape)
