"""Operators that compute. Each formula has at most one irrational factor, so cancellation is exact."""

import functools
import math
from fractions import Fraction

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from oracle.exact import Exact, exact, is_integer, ties_even

BLOCK = 4096


class Reduction:
    """The shapes of one reduction. Exact results keep the reduced axes until they are rounded."""

    def __init__(self, shape, axis=None, keepdims=False):
        self.axes = tuple(range(len(shape))) if axis is None else normalize_axis_tuple(axis, len(shape))
        self.count = math.prod(shape[a] for a in self.axes)
        self.kept = tuple(1 if a in self.axes else n for a, n in enumerate(shape))
        self.shape = self.kept if keepdims else tuple(n for a, n in enumerate(shape) if a not in self.axes)

    def result(self, value, dtype):
        return np.broadcast_to(value.to(dtype), self.kept).reshape(self.shape).copy()

    def cotangent(self, g):
        return exact(np.reshape(g, self.kept))


def float_dtype(*arrays):
    dtype = np.result_type(*arrays)
    return np.dtype(float) if is_integer(dtype) else dtype


def sum_dtype(x):
    return {"i": np.int64, "u": np.uint64}.get(x.dtype.kind, x.dtype)


def spread_over(value, x):
    return np.broadcast_to(value.to(x.dtype), x.shape).copy()


def summed_onto(value, x):
    """The gradient of an input that was broadcast to the shape of `value`."""
    padded = (1,) * (len(value.shape) - x.ndim) + x.shape
    return value.sum(tuple(a for a, n in enumerate(padded) if n == 1)).to(x.dtype).reshape(x.shape)


def freedom(count, ddof):
    return exact(max(count - Fraction(ddof), 0))


def total(x, axis=None, keepdims=False):
    over = Reduction(x.shape, axis, keepdims)
    return over.result(exact(x).sum(over.axes), sum_dtype(x))


def total_gradient(g, x, **options):
    return (spread_over(Reduction(x.shape, **options).cotangent(g), x),)


def mean(x, axis=None, keepdims=False):
    over = Reduction(x.shape, axis, keepdims)
    return over.result(exact(x).sum(over.axes) / over.count, float_dtype(x))


def mean_gradient(g, x, **options):
    over = Reduction(x.shape, **options)
    return (spread_over(over.cotangent(g) / over.count, x),)


class Spread:
    def __init__(self, x, axis=None, ddof=0, keepdims=False):
        self.over = over = Reduction(x.shape, axis, keepdims)
        values = exact(x)
        self.deviation = values - values.sum(over.axes) / over.count
        self.freedom = freedom(over.count, ddof)
        self.variance = (self.deviation * self.deviation).sum(over.axes) / self.freedom


def var(x, **options):
    spread = Spread(x, **options)
    return spread.over.result(spread.variance, float_dtype(x))


def var_gradient(g, x, **options):
    spread = Spread(x, **options)
    return ((spread.deviation * (spread.over.cotangent(g) * 2 / spread.freedom)).to(x.dtype),)


def std(x, **options):
    spread = Spread(x, **options)
    return spread.over.result(spread.variance.sqrt(), float_dtype(x))


def std_gradient(g, x, **options):
    spread = Spread(x, **options)
    factor = spread.over.cotangent(g) / (spread.freedom * spread.variance.sqrt())
    return (scaled(spread.deviation, factor, -0.0, x.dtype),)


def scaled(values, factor, shift, dtype):
    """values * factor + shift, rounded. In blocks, because a root makes each element 4,096 bits long."""
    out = np.empty(values.shape, dtype)
    shift = exact(shift)
    for start in range(0, out.size, BLOCK):
        left, right = (part.block(out.shape, start, start + BLOCK) for part in (values, factor))
        out.flat[start : start + BLOCK] = (left * right + shift).saturated(dtype)
    return out


def cumsum(x, axis=None):
    return exact(x.ravel() if axis is None else x).cumsum(axis).to(sum_dtype(x))


def cumsum_gradient(g, x, axis=None):
    return (np.flip(exact(np.flip(g, axis)).cumsum(axis).to(x.dtype), axis).reshape(x.shape),)


def rounded(x, decimals=0):
    unit = Fraction(10) ** -int(decimals)
    return ((exact(x) / unit).rint(ties_even) * unit).to(x.dtype)


def rounded_gradient(g, x, decimals=0):
    return (np.zeros(x.shape, x.dtype),)


def factors(x, y):
    """Views as (..., i, k, 1) and (..., 1, k, j), and the shape of the product."""
    left, right = x[None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"Cannot multiply shapes {x.shape} and {y.shape}.")
    columns = y.shape[-1:] if y.ndim > 1 else ()
    shape = np.broadcast_shapes(x.shape[:-2], y.shape[:-2]) + x.shape[-2:-1] + columns
    return left[..., None], right[..., None, :, :], shape


def matmul(x, y):
    left, right, shape = factors(x, y)
    return (exact(left) * right).sum((-2,)).to(np.result_type(x, y)).reshape(shape)


def matmul_gradient(g, x, y):
    left, right, _ = factors(x, y)
    g = Reduction(np.broadcast_shapes(left.shape, right.shape), -2).cotangent(g)
    return summed_onto(g * right, left).reshape(x.shape), summed_onto(g * left, right).reshape(y.shape)


class Weighted:
    def __init__(self, x, weights, axis=None, keepdims=False):
        self.over = over = Reduction(x.shape, axis, keepdims)
        # Where each weight lies against x. The gradient goes back by the same map.
        self.places = np.arange(weights.size).reshape(weights.shape)
        if weights.shape != x.shape:
            if axis is None or weights.shape != tuple(x.shape[a] for a in over.axes):
                raise ValueError(f"Weights of shape {weights.shape} do not fit shape {x.shape}.")
            shape = [n if a in over.axes else 1 for a, n in enumerate(x.shape)]
            self.places = self.places.transpose(np.argsort(over.axes)).reshape(shape)
        self.weights = np.asarray(weights.ravel()[self.places])
        self.total = exact(self.weights).sum(over.axes)
        if (self.total.sign == 0).any():
            raise ZeroDivisionError("The weights sum to zero.")
        self.average = (exact(x) * self.weights).sum(over.axes) / self.total


def average(x, weights=None, returned=False, **options):
    over = Reduction(x.shape, **options)
    if weights is None:
        value, weight = mean(x, **options), exact(over.count)
    else:
        weighted = Weighted(x, weights, **options)
        value, weight = over.result(weighted.average, float_dtype(x, weights)), weighted.total
    return (value, over.result(weight, value.dtype)) if returned else value


def average_gradient(g, x, weights=None, returned=False, **options):
    if weights is None:
        return mean_gradient(g, x, **options)
    weighted = Weighted(x, weights, **options)
    share = weighted.over.cotangent(g) / weighted.total
    dweights = np.empty(weights.size, weights.dtype)
    dweights[weighted.places] = summed_onto(share * (exact(x) - weighted.average), weighted.weights)
    return (share * weighted.weights).to(x.dtype), dweights.reshape(weights.shape)


class Side:
    """One operand of a cosine, broadcast, with its squared norm after clamping."""

    def __init__(self, x, shape, axes, eps):
        self.values = exact(np.broadcast_to(x, shape))
        square, floor = (self.values * self.values).sum(axes), Fraction(max(eps, 0)) ** 2
        self.clamped = (square - floor).sign < 0
        self.square = square.replace(self.clamped, floor)


def cosine_terms(x, y, axis=-1, eps=0, keepdims=False):
    shape = np.broadcast_shapes(x.shape, y.shape)
    over = Reduction(shape, axis, keepdims)
    left, right = (Side(operand, shape, over.axes, eps) for operand in (x, y))
    return over, left, right, (left.values * right.values).sum(over.axes)


def cosine_similarity(x, y, **options):
    over, left, right, dot = cosine_terms(x, y, **options)
    return over.result(dot / (left.square * right.square).sqrt(), float_dtype(x, y))


def cosine_similarity_gradient(g, x, y, **options):
    over, left, right, dot = cosine_terms(x, y, **options)

    def gradient(own, other):
        # (y |x|² - x (x·y)) / (|x|³ |y|). With the whole divisor under the root, the rows that
        # broadcasting adds up have powers of two for denominators.
        direction = other.values * own.square - own.values * dot.replace(own.clamped, 0)
        root = (own.square * own.square * own.square * other.square).reciprocal().sqrt()
        return direction * (over.cotangent(g) * root)

    return summed_onto(gradient(left, right), x), summed_onto(gradient(right, left), y)


class Pool:
    """Samples that `normalize` gives the same statistics. `mean` and `stddev` have an entry per sample."""

    def __init__(self, samples, mean, stddev, axis=None, ddof=0, eps=0, scale=1, shift=0, dtype=None):
        self.samples, self.shift = samples, shift
        self.dtype = np.dtype(dtype or ("float32" if is_integer(samples[0].dtype) else samples[0].dtype))
        self.own_mean, self.own_stddev = mean[0] is None, stddev[0] is None
        tensors = [given for given in (mean[0], stddev[0]) if np.ndim(given)]
        if axis is None and tensors:
            axis = tuple(a for a, n in enumerate(tensors[0].shape) if n == 1)
        self.reductions = [Reduction(x.shape, axis) for x in samples]
        self.count = sum(over.count for over in self.reductions)
        self.freedom = freedom(self.count, ddof)

        values = [exact(x) for x in samples]
        if self.own_mean:
            self.deviations = self.centred(values)
        else:
            self.deviations = [x - given for x, given in zip(values, mean, strict=True)]
        if self.own_stddev:
            self.variance = self.sum(d * d for d in self.deviations) / self.freedom + eps
            divisors = [self.variance.sqrt().replace(self.count <= ddof, 0)] * len(samples)
        else:
            divisors = [(exact(s) * s + eps).sqrt() if eps else exact(s) for s in stddev]
        self.gains = [(exact(scale) / divisor).replace(divisor.sign == 0, 0) for divisor in divisors]

    def sum(self, terms):
        sums = (term.sum(over.axes) for term, over in zip(terms, self.reductions, strict=True))
        return functools.reduce(Exact.__add__, sums)

    def centred(self, terms):
        centre = self.sum(terms) / self.count
        return [term - centre for term in terms]

    def outputs(self):
        pairs = zip(self.deviations, self.gains, strict=True)
        return [scaled(deviation, gain, self.shift, self.dtype) for deviation, gain in pairs]

    def gradients(self, cotangents):
        """k (g - mean g - d Σ(g d) / ((N - ddof) (variance + eps))), less the terms of given statistics."""
        terms = [exact(g) for g in cotangents]
        if self.own_mean:
            terms = self.centred(terms)
        # A lone element is its own mean, and N <= ddof sets k to 0: neither output depends on the variance.
        if self.own_stddev and self.freedom.sign > 0 and not (self.own_mean and self.count == 1):
            pairs = list(zip(terms, self.deviations, strict=True))
            # The output jumps at a zero divisor, where this is NaN.
            slope = self.sum(g * d for g, d in pairs) / (self.freedom * self.variance)
            terms = [g - d * slope for g, d in pairs]
        return [scaled(g, k, -0.0, x.dtype) for g, k, x in zip(terms, self.gains, self.samples, strict=True)]


def as_list(value, count=1):
    return value if isinstance(value, list) else [value] * count


def each_pool(action, x, mean=None, stddev=None, batch=False, **options):
    """Calls action(pool, which samples) and arranges the results as x is."""
    samples = as_list(x)
    mean, stddev = as_list(mean, len(samples)), as_list(stddev, len(samples))
    groups = [slice(None)] if batch and samples else [slice(i, i + 1) for i in range(len(samples))]
    results = [out for g in groups for out in action(Pool(samples[g], mean[g], stddev[g], **options), g)]
    return results if isinstance(x, list) else results[0]


def normalize(x, **options):
    return each_pool(lambda pool, _: pool.outputs(), x, **options)


def normalize_gradient(g, x, **options):
    return (each_pool(lambda pool, group: pool.gradients(as_list(g)[group]), x, **options),)


OPERATORS = {
    "sum": (total, total_gradient),
    "mean": (mean, mean_gradient),
    "var": (var, var_gradient),
    "std": (std, std_gradient),
    "cumsum": (cumsum, cumsum_gradient),
    "round": (rounded, rounded_gradient),
    "matmul": (matmul, matmul_gradient),
    "average": (average, average_gradient),
    "cosine_similarity": (cosine_similarity, cosine_similarity_gradient),
    "normalize": (normalize, normalize_gradient),
}
