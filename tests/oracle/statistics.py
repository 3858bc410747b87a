"""Reductions, order statistics and scans."""

import math
from fractions import Fraction
from functools import partial, reduce
from itertools import accumulate
from operator import mul

import numpy as np

from oracle import rows
from oracle.formulas import INT64, each_of, formula, inexact, objects, of, promoted, widened
from oracle.functions import logaddexp, sqrt
from oracle.real import picked, real, total, undefined
from oracle.rows import along, largest, or_nan, reduced, smallest

KEPT, WIDENED = of(promoted, "x"), of(widened, "x")
PICKING = {
    "lower": lambda n, q: math.floor((n - 1) * q),
    "higher": lambda n, q: math.ceil((n - 1) * q),
    "nearest": lambda n, q: round((n - 1) * q),
    "inverted_cdf": lambda n, q: math.ceil(n * q) - 1,
    "closest_observation": lambda n, q: round(n * q) - 1,
}
# Where in the sorted row each method reads, from 0 (Hyndman and Fan, 1996).
POSITIONS = PICKING | {
    "midpoint": lambda n, q: Fraction(math.floor((n - 1) * q) + math.ceil((n - 1) * q), 2),
    "averaged_inverted_cdf": lambda n, q: Fraction(math.floor(n * q) + math.ceil(n * q) - 1, 2),
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": lambda n, q: n * q - Fraction(1, 2),
    "weibull": lambda n, q: (n + 1) * q - 1,
    "linear": lambda n, q: (n - 1) * q,
    "median_unbiased": lambda n, q: (n + Fraction(1, 3)) * q - Fraction(2, 3),
    "normal_unbiased": lambda n, q: (n + Fraction(1, 4)) * q - Fraction(5, 8),
}


def reduction(name, function, skips_nan=False, needs_elements=False, **declared):
    def apply(x, axis=None, keepdims=False, where=None, **options):
        if needs_elements and any(x.shape[a] == 0 for a in rows.axes_of(x, axis)):
            raise ValueError(f"{name} of nothing has no value.")
        if where is not None:
            x = each_of(lambda value, keep: value if keep else None, x, np.broadcast_to(where, x.shape))

        def of_row(row):
            return function([v for v in row if v is not None and not (skips_nan and v.is_nan)], **options)

        return reduced(of_row, x, axis, keepdims)

    formula(name, **declared)(apply)


def nanvar(row, ddof=0):
    return rows.variance(row, ddof) if len(row) > ddof else undefined(*row)


def first(extreme):
    def index(row):
        best = extreme(row)
        return next(i for i, x in enumerate(row) if x == best or x.is_nan)

    return index


def quantile(row, q=0.5, method="linear"):
    if not 0 <= q <= 1:
        raise ValueError(f"The quantile {q} is outside [0, 1].")
    if not row or any(x.is_nan for x in row):
        return undefined(*row)
    row = sorted(row)
    below, share = divmod(min(max(POSITIONS[method](len(row), Fraction(q)), 0), len(row) - 1), 1)
    if not share:
        return picked(row[below], row)
    return (1 - share) * picked(row[below], row) + share * picked(row[below + 1], row)


def quantile_dtype(arguments):
    return (promoted if arguments.get("method") in PICKING else inexact)(arguments["x"])


reduction("sum", total, dtype=WIDENED)
reduction("mean", rows.mean)
reduction("var", rows.variance)
reduction("std", lambda row, ddof=0: sqrt(rows.variance(row, ddof)))
reduction("max", largest, needs_elements=True, dtype=KEPT)
reduction("min", smallest, needs_elements=True, dtype=KEPT)
reduction("ptp", lambda row: largest(row) - smallest(row), needs_elements=True, dtype=KEPT)
reduction("argmax", first(largest), needs_elements=True, gradients=(), dtype=lambda _: INT64)
reduction("argmin", first(smallest), needs_elements=True, gradients=(), dtype=lambda _: INT64)
reduction("nansum", total, skips_nan=True, dtype=WIDENED)
reduction("nanmean", rows.mean, skips_nan=True)
reduction("nanvar", nanvar, skips_nan=True)
reduction("nanstd", lambda row, ddof=0: sqrt(nanvar(row, ddof)), skips_nan=True)
reduction("nanmax", or_nan(largest), skips_nan=True, needs_elements=True, dtype=KEPT)
reduction("nanmin", or_nan(smallest), skips_nan=True, needs_elements=True, dtype=KEPT)
reduction("median", quantile)
reduction("nanmedian", quantile, skips_nan=True)
reduction("quantile", quantile, dtype=quantile_dtype)
reduction("nanquantile", quantile, skips_nan=True, dtype=quantile_dtype)
reduction("vector_norm", lambda row, ord=2: rows.norm(row, ord))
reduction("logsumexp", rows.logsumexp)


def wrapping_product(x, y):
    return real(x.fraction * y.fraction % 2**64)


def product(step):
    return lambda x, **options: reduced(lambda row: reduce(step, row, real(1)), x, **options)


def scan(step):
    def apply(x, axis=None):
        x, axis = (x.ravel(), 0) if axis is None else (np.atleast_1d(x), axis)
        return along(partial(accumulate, func=step), x, axis)

    return apply


formula("prod", dtype=WIDENED, on_integers=product(wrapping_product))(product(mul))
formula("cumprod", dtype=WIDENED, on_integers=scan(wrapping_product))(scan(mul))
formula("cummax", dtype=KEPT)(scan(lambda x, y: largest([x, y])))
formula("logcumsumexp")(scan(logaddexp))


def co_moments(x, rowvar):
    if x.ndim not in (1, 2):
        raise ValueError(f"Variables come as one or two axes, not {x.ndim}.")
    variables = x[None] if x.ndim == 1 else x if rowvar else x.T
    deviations = variables - each_of(lambda mean: mean.fixed, reduced(rows.mean, variables, 1, True))
    return reduced(total, deviations[:, None] * deviations, 2), variables.shape[1]


@formula()
def cov(x, ddof=1, rowvar=True):
    moments, count = co_moments(x, rowvar)
    return (moments / max(count - real(ddof), real(0))).squeeze()


@formula()
def corrcoef(x, rowvar=True):
    moments, _ = co_moments(x, rowvar)
    spreads = each_of(sqrt, moments.diagonal())
    return (moments / spreads / spreads[:, None]).squeeze()


@formula(gradients=(), dtype=lambda _: INT64)
def histogram(x, bins=10, range=None):
    values = list(x.flat)
    low, high = map(real, range or ((smallest(values), largest(values)) if values else (0, 1)))
    if bins < 1 or not (low.is_finite and high.is_finite and low <= high):
        raise ValueError(f"There are no {bins} bins from {low} to {high}.")
    if low == high:
        low, high = low - 0.5, high + 0.5
    edges = objects([low + (high - low) * i / bins for i in np.arange(1, bins).tolist()])
    inside = objects([value for value in values if low <= value <= high])
    return np.bincount(np.searchsorted(edges, inside, side="right"), minlength=bins)


@formula(gradients=("y",), dtype=of(inexact, "y", "x"))
def trapezoid(y, x=None, dx=1.0, axis=-1):
    def between_neighbours(function, values):
        lines = np.moveaxis(values, axis if values.ndim > 1 else 0, -1)
        return each_of(function, lines[..., :-1], lines[..., 1:])

    widths = dx if x is None else between_neighbours(lambda a, b: b - a, x)
    return reduced(total, between_neighbours(lambda a, b: (a + b) / 2, y) * widths, -1)
