"""The founding operators, as a kernel author would write them."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from summations import PAIRWISE

FOUNDING = (
    *("sum", "mean", "var", "std", "average", "cumsum", "sort", "round"),
    *("matmul", "cosine_similarity", "normalize", "slice", "crop"),
)


class Rows:
    """Views an array as a matrix with one row per result of a reduction."""

    def __init__(self, shape, axis=None, keepdims=False):
        self.axes = tuple(range(len(shape))) if axis is None else normalize_axis_tuple(axis, len(shape))
        kept = [a for a in range(len(shape)) if a not in self.axes]
        self.shape, self.order = shape, [*kept, *self.axes]
        self.reduced = tuple(shape[a] for a in self.axes)
        self.matrix = math.prod(shape[a] for a in kept), math.prod(self.reduced)
        self.result = [n if a in kept else 1 for a, n in enumerate(shape) if keepdims or a in kept]

    def of(self, x):
        return np.broadcast_to(x, self.shape).transpose(self.order).reshape(self.matrix)

    def back(self, rows):
        moved = np.broadcast_to(rows, self.matrix).reshape([self.shape[a] for a in self.order])
        return moved.transpose(np.argsort(self.order))


def is_integer(dtype):
    return np.issubdtype(dtype, np.integer)


def inexact(*arrays):
    dtype = np.result_type(*arrays)
    return np.dtype(np.float64) if is_integer(dtype) else dtype


def away_from_zero(values):
    whole = np.trunc(values)
    return np.where(abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def nearest_index(position):
    return math.floor(position + Fraction(1, 2)) if position >= 0 else -nearest_index(-position)


def single(fraction):
    return Fraction(float(np.float32(fraction)))


def source_indices(begin, end, length, policy):
    """What each position of the window reads; -1 stands for the fill."""
    index = np.arange(begin, end)
    inside = (index >= 0) & (index < length)
    if end < begin or (policy == "error" and not (begin >= 0 and end <= length)):
        raise ValueError(f"Bad window [{begin}, {end}) for extent {length}.")
    if policy in ("pad", "constant"):
        return np.where(inside, index, -1)
    if policy == "trim_to_shape" or inside.all():
        return index[inside]
    if length == 0:
        raise ValueError("Nothing to extend.")
    if policy in ("edge", "clamp"):
        return index.clip(0, length - 1)
    if policy == "wrap":
        return index % length
    repeat = {"reflect": 1, "reflect_1001": 1, "reflect_101": 0}[policy]
    period = max(2 * (length - 1 + repeat), 1)
    return np.minimum(index % period, period - repeat - index % period)


class Implementation:
    """The founding operators, over one way to add. The small methods are the steps that variants replace."""

    operators = FOUNDING

    def __init__(self, summation=PAIRWISE, narrowest=np.float32):
        self.summation, self.narrowest = summation, narrowest

    def forward(self, operator, arguments):
        return self.run(operator, operator, **arguments)

    def backward(self, operator, arguments, cotangent):
        return self.run(operator, f"{operator}_backward", cotangent, **arguments)

    @np.errstate(all="ignore")
    def run(self, operator, method, /, *cotangent, **arguments):
        if operator not in self.operators or "where" in arguments:
            raise NotImplementedError(operator)
        return getattr(self, method)(*cotangent, **arguments)

    def load(self, x, *dtypes):
        """Widens x to the working precision, which is wide enough for `dtypes` too."""
        return np.asarray(x, np.result_type(np.promote_types(self.narrowest, x.dtype), *dtypes))

    def store(self, values, dtype):
        if is_integer(dtype):
            return self.saturate(self.whole(np.asarray(values, np.float64)), dtype)
        if values.dtype == np.float64 and np.dtype(dtype).itemsize == 2:
            # A cast may pass through float32, and so round twice.
            info = ml_dtypes.finfo(dtype)
            quantum = np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant
            values = np.ldexp(np.rint(np.ldexp(values, -quantum)), quantum)
        return np.array(values, dtype)

    def whole(self, values):
        return away_from_zero(values)

    def saturate(self, values, dtype):
        info = np.iinfo(dtype)
        # The largest int64 is no float64, so clipping alone would overflow.
        inside = np.nan_to_num(values).clip(info.min, info.max).astype(dtype)
        return np.where(values >= info.max, info.max, inside)

    def total(self, rows):
        """Sums the last axis, and keeps it."""
        if not rows.shape[-1]:
            return np.zeros((*rows.shape[:-1], 1), rows.dtype)
        return self.summation.total(rows)[..., None]

    def centre(self, rows):
        return self.total(rows) / rows.shape[-1]

    def column(self, g, *dtypes):
        return self.load(g, *dtypes).reshape(-1, 1)

    def unbroadcast(self, values, shape):
        padded = (1,) * (values.ndim - len(shape)) + shape
        view = Rows(values.shape, [a for a, n in enumerate(padded) if n == 1])
        return self.total(view.of(values)).reshape(shape)

    def sum(self, x, **options):
        view = Rows(x.shape, **options)
        if is_integer(x.dtype):
            return view.of(x).sum(-1).reshape(view.result)
        return self.store(self.total(view.of(self.load(x))), x.dtype).reshape(view.result)

    def sum_backward(self, g, x, **options):
        return (self.store(Rows(x.shape, **options).back(self.column(g)), x.dtype),)

    def mean(self, x, **options):
        view = Rows(x.shape, **options)
        return self.store(self.centre(view.of(self.load(x, inexact(x)))), inexact(x)).reshape(view.result)

    def mean_backward(self, g, x, **options):
        view = Rows(x.shape, **options)
        return (self.store(view.back(self.column(g) / view.matrix[1]), x.dtype),)

    def moments(self, rows):
        """The mean, and the sum of squared deviations from it."""
        mean = self.centre(rows)
        return mean, self.total(np.square(rows - mean))

    def freedom(self, count, ddof):
        return max(count - float(ddof), 0.0)

    def spread(self, x, ddof=0, **options):
        view = Rows(x.shape, **options)
        rows = view.of(self.load(x, inexact(x)))
        mean, squares = self.moments(rows)
        freedom = self.freedom(rows.shape[1], ddof)
        return view, rows - mean, freedom, squares / freedom

    def var(self, x, **options):
        view, _, _, variance = self.spread(x, **options)
        return self.store(variance, inexact(x)).reshape(view.result)

    def var_backward(self, g, x, **options):
        view, deviation, freedom, _ = self.spread(x, **options)
        return (self.store(view.back(2 * self.column(g) / freedom * deviation), x.dtype),)

    def std(self, x, **options):
        view, _, _, variance = self.spread(x, **options)
        return self.store(np.sqrt(variance), inexact(x)).reshape(view.result)

    def std_backward(self, g, x, **options):
        view, deviation, freedom, variance = self.spread(x, **options)
        return (self.store(view.back(self.column(g) / (freedom * np.sqrt(variance)) * deviation), x.dtype),)

    def cumsum(self, x, axis=None):
        if is_integer(x.dtype):
            return np.cumsum(x, axis)
        if axis is None:
            x, axis = x.ravel(), 0
        view = Rows(x.shape, axis)
        return self.store(view.back(self.summation.scan(view.of(self.load(x)))), x.dtype)

    def cumsum_backward(self, g, x, axis=None):
        return (np.flip(self.cumsum(np.flip(g, axis), axis), axis).reshape(x.shape),)

    def order(self, x, axis):
        return np.argsort(x if is_integer(x.dtype) else self.load(x), axis, kind="stable")

    def sort(self, x, axis=-1):
        return np.take_along_axis(x, self.order(x, axis), axis)

    def sort_backward(self, g, x, axis=-1):
        return (np.take_along_axis(g, np.argsort(self.order(x, axis), axis), axis).reshape(x.shape),)

    def product(self, x, y):
        out = np.empty((*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]), x.dtype)
        step = max(2**20 // max(y.size, 1), 1)  # bounds the memory that the products take
        for i in range(0, x.shape[-2], step):
            terms = x[..., i : i + step, None, :] * y.mT[..., None, :, :]
            out[..., i : i + step, :] = self.total(terms)[..., 0]
        return out

    def matrices(self, x, y):
        return self.load(np.atleast_2d(x), y.dtype), self.load(y[:, None] if y.ndim == 1 else y, x.dtype)

    def matmul(self, x, y):
        dtype = np.result_type(x, y)
        if is_integer(dtype):
            return np.asarray(x @ y)
        added = (-2,) * (x.ndim == 1) + (-1,) * (y.ndim == 1)
        return self.store(self.product(*self.matrices(x, y)), dtype).squeeze(added)

    def matmul_backward(self, g, x, y):
        a, b = self.matrices(x, y)
        g = self.load(g).reshape(*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        sides = (self.product(g, b.mT), a, x), (self.product(a.mT, g), b, y)
        return tuple(self.store(self.unbroadcast(d, m.shape), v.dtype).reshape(v.shape) for d, m, v in sides)

    def rint(self, values):
        return np.rint(values)

    def round(self, x, decimals=0):
        builtin = np.frompyfunc(lambda value: round(value, decimals), 1, 1)
        if is_integer(x.dtype):
            return np.array(builtin(x.astype(object)) % 2**64, np.uint64).astype(x.dtype)
        values = self.load(x)
        info = np.finfo(values.dtype)
        if 10 ** abs(decimals) > int(info.max):
            return self.store(np.array(builtin(x.astype(np.float64)), np.float64), x.dtype)
        power = float(10 ** abs(decimals))
        there, back = (np.multiply, np.divide) if decimals >= 0 else (np.divide, np.multiply)
        scaled = there(values, power)
        # A value this large has no fraction to lose, and may have overflowed.
        return self.store(
            np.where(abs(scaled) < 2 / info.eps, back(self.rint(scaled), power), values), x.dtype
        )

    def round_backward(self, g, x, decimals=0):
        return (np.zeros(x.shape, x.dtype),)

    def weighted(self, x, weights, view):
        rows, w = view.of(self.load(x, inexact(x, weights))), self.load(weights, inexact(x, weights))
        if weights.shape not in (x.shape, view.reduced):
            raise ValueError("The weights fit neither x nor its reduced axes.")
        as_rows = view.of if weights.shape == x.shape else lambda array: array.reshape(1, -1)
        w = as_rows(w)
        weight = self.total(w)
        # Rounding can hide a zero sum, or fake one, so the doubtful rows are added exactly.
        cleared = abs(weight) > w.shape[1] * np.finfo(w.dtype).eps * self.total(abs(w))
        for row in as_rows(weights)[~cleared[:, 0] & np.isfinite(w).all(1)]:
            if sum(map(Fraction, row.tolist())) == 0:
                raise ZeroDivisionError("The weights sum to zero.")
        return rows, w, weight, self.total(rows * w) / weight

    def average(self, x, weights=None, returned=False, **options):
        view = Rows(x.shape, **options)
        if weights is None:
            value, weight = self.mean(x, **options), np.float64(view.matrix[1])
        else:
            _, _, weight, value = self.weighted(x, weights, view)
            value = self.store(value, inexact(x, weights)).reshape(view.result)
        weight = self.store(np.broadcast_to(weight, (value.size, 1)), value.dtype).reshape(value.shape)
        return (value, weight) if returned else value

    def average_backward(self, g, x, weights=None, returned=False, **options):
        if weights is None:
            return self.mean_backward(g, x, **options)
        view = Rows(x.shape, **options)
        rows, w, weight, value = self.weighted(x, weights, view)
        share = self.column(g) / weight
        dw = share * (rows - value)
        dw = view.back(dw) if weights.shape == x.shape else self.total(dw.T).reshape(weights.shape)
        return self.store(view.back(share * w), x.dtype), self.store(dw, weights.dtype)

    def norm(self, x, view):
        return np.sqrt(self.total(np.square(view.of(x))))

    def cosine_divisor(self, x_norm, y_norm, eps):
        return np.maximum(x_norm, eps) * np.maximum(y_norm, eps)

    def cosine(self, x, y, eps=0, axis=-1, keepdims=False):
        view = Rows(np.broadcast_shapes(x.shape, y.shape), axis, keepdims)
        x, y = (self.load(operand, inexact(x, y)) for operand in (x, y))
        a, b, a_norm, b_norm = view.of(x), view.of(y), self.norm(x, view), self.norm(y, view)
        value = self.total(a * b) / self.cosine_divisor(a_norm, b_norm, eps)
        return view, value, (a, a_norm), (b, b_norm)

    def cosine_similarity(self, x, y, **options):
        view, value, _, _ = self.cosine(x, y, **options)
        return self.store(value, inexact(x, y)).reshape(view.result)

    def cosine_similarity_backward(self, g, x, y, eps=0, **options):
        view, value, left, right = self.cosine(x, y, eps, **options)

        def gradient(operand, own, own_norm, other, other_norm):
            along = np.where(own_norm < eps, 0, value * (own / own_norm))
            rows = self.column(g) * (other / np.maximum(other_norm, eps) - along) / np.maximum(own_norm, eps)
            return self.store(self.unbroadcast(view.back(rows), operand.shape), operand.dtype)

        return gradient(x, *left, *right), gradient(y, *right, *left)

    def inverse_stddev(self, variance, eps):
        return 1 / np.sqrt(variance + eps)

    def normalize_rows(self, rows, g, mean, stddev, ddof=0, eps=0, scale=1, shift=0):
        """The output, or with a cotangent the gradient."""
        freedom = self.freedom(rows.shape[1], ddof)
        if mean is None and stddev is None:
            centre, squares = self.moments(rows)
        else:
            centre = self.centre(rows) if mean is None else mean
            squares = self.total(np.square(rows - centre))
        if stddev is None:
            inverse = self.inverse_stddev(squares / freedom, eps) if freedom else np.zeros_like(squares)
        else:
            inverse = self.inverse_stddev(np.square(stddev), eps) if eps else 1 / stddev
        divided_by_zero = np.isinf(inverse) if stddev is None or eps else stddev == 0
        inverse = np.where(divided_by_zero, 0, inverse)
        if g is None:
            return (rows - centre) * (scale * inverse) + shift
        direction = g - self.centre(g) if mean is None else g
        if stddev is None and freedom:
            standard = (rows - centre) * inverse
            direction = direction - standard * (self.total(g * standard) / freedom)
        return scale * inverse * direction

    def normalize_pool(self, samples, axis=None, dtype=None, **options):
        """Joins the rows of samples, each an (x, cotangent, mean, stddev), so that they share statistics."""
        x, g, *statistics = samples[0]
        dtype = np.dtype(dtype or (np.float32 if is_integer(x.dtype) else x.dtype))
        working = self.load(x, dtype).dtype
        for tensor in statistics:
            if axis is None and np.ndim(tensor):
                axis = [a for a, n in enumerate(tensor.shape) if n == 1]
        views = [Rows(sample[0].shape, axis) for sample in samples]

        def joined(parts):
            if parts[0] is None:
                return None
            return np.hstack([v.of(np.asarray(p, working)) for v, p in zip(views, parts, strict=True)])

        rows = self.normalize_rows(*map(joined, zip(*samples, strict=True)), **options)
        pieces = np.hsplit(rows, np.cumsum([view.matrix[1] for view in views])[:-1])
        dtype = dtype if g is None else x.dtype
        return [self.store(view.back(piece), dtype) for view, piece in zip(views, pieces, strict=True)]

    def normalize(self, x, g=None, mean=None, stddev=None, batch=False, **options):
        count = len(x) if isinstance(x, list) else 1
        columns = (part if isinstance(part, list) else [part] * count for part in (x, g, mean, stddev))
        samples = list(zip(*columns, strict=True))
        pools = [samples] if batch and samples else [[sample] for sample in samples]
        results = [out for pool in pools for out in self.normalize_pool(pool, **options)]
        return results if isinstance(x, list) else results[0]

    def normalize_backward(self, g, x, **options):
        return (self.normalize(x, g, **options),)

    def anchor(self, position):
        return nearest_index(position)

    def slice_window(self, length, **given):
        def position(name, default):
            return (
                single(given[f"rel_{name}"]) * length if f"rel_{name}" in given else given.get(name, default)
            )

        start = position("start", 0)
        return self.anchor(start), nearest_index(position("end", start + position("shape", length - start)))

    def crop_window(self, length, shape, position=0.5, rounding="round"):
        size = int(shape) or length
        begin = (int if rounding == "truncate" else nearest_index)(single(position) * (length - size))
        return begin, begin + size

    def gather(self, window, x, axis=None, out_of_bounds="error", fill=0, **given):
        given = {name: np.ravel(value).tolist() for name, value in given.items() if value is not None}
        axes = range(max(map(len, given.values()), default=0)) if axis is None else axis
        fill = np.asarray(fill) if isinstance(fill, int) else np.float64(fill)
        fits = is_integer(x.dtype) and is_integer(fill.dtype)  # float64 would spoil a long integer
        fill = fill.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if fits else self.store(fill, x.dtype)
        for i, a in enumerate(normalize_axis_tuple(axes, x.ndim)):
            bounds = window(x.shape[a], **{name: value[i % len(value)] for name, value in given.items()})
            border = np.full((*x.shape[:a], 1, *x.shape[a + 1 :]), fill, x.dtype)
            x = np.concatenate([x, border], a).take(source_indices(*bounds, x.shape[a], out_of_bounds), a)
        return x

    def scatter(self, window, g, x, fill=0, **options):
        sources = self.gather(window, np.arange(x.size).reshape(x.shape), fill=-1, **options).ravel()
        sources, g = sources[sources >= 0], self.load(g).ravel()[sources >= 0]
        g, reads = g[np.argsort(sources, kind="stable")], np.bincount(sources, minlength=x.size)
        starts, dx = np.cumsum(reads) - reads, np.empty(x.size, g.dtype)
        for count in np.unique(reads):
            dx[reads == count] = self.total(g[starts[reads == count, None] + np.arange(count)])[:, 0]
        return (self.store(dx, x.dtype).reshape(x.shape),)

    def slice(self, x, **options):
        return self.gather(self.slice_window, x, **options)

    def slice_backward(self, g, x, **options):
        return self.scatter(self.slice_window, g, x, **options)

    def crop(self, x, **options):
        return self.gather(self.crop_window, x, **options)

    def crop_backward(self, g, x, **options):
        return self.scatter(self.crop_window, g, x, **options)
