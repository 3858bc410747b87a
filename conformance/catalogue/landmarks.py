"""Where functions of one variable go wrong, as recipes, and roles that keep values inside a domain.

A call is graded as a whole, so each recipe holds one kind of value, and one fault cannot hide another.
"""

import math
from collections.abc import Callable

import numpy as np

from conformance.recipes import Source, recipe, role
from conformance.references.ball import Shape
from conformance.references.formats import Array

_GAMMA_ZEROS = (1.0, 2.0, -2.4570247382208006, -2.7476826467274127, -3.14358088834998, -3.955294284858598)
_DIGAMMA_ZEROS = (1.4616321449683622, -0.5040830082644554, -1.5734984731623904, -2.6107208684441447)


def _signs(source: Source, count: int) -> Array:
    return source.among(count, 1.0, -1.0)


def _spaced(source: Source, count: int, low: float, high: float) -> Array:
    """One value from each of `count` equal parts of the range, in any order."""
    places = np.argsort(source.raw(count)) + source.uniform(count)
    return np.asarray(low + places * ((high - low) / max(count, 1)))


def _binades(source: Source, count: int, low: int, high: int) -> Array:
    """From 2**low to 2**high, as far as the dtype's normal numbers go."""
    top = source.format.max_exponent
    exponents = np.floor(_spaced(source, count, max(low, 1 - top), min(high, top + 1)))
    return np.minimum(np.ldexp(1 + source.uniform(count), exponents.astype(np.int32)), source.largest)


def _beside(source: Source, count: int, *centres: float) -> Array:
    """At every distance from the centres that the dtype can show."""
    distances = _binades(source, count, -source.precision, -3) * _signs(source, count)
    return np.asarray(source.among(count, *centres) * (1 + distances))


@recipe(0.9, "")
def near_zero(source: Source, count: int) -> Array:
    return _binades(source, count, -source.precision - 12, -3) * _signs(source, count)


@recipe(0.3, "", extreme=True)
def small_binades(source: Source, count: int) -> Array:
    return _binades(source, count, 4 - source.format.max_exponent, -source.precision) * _signs(source, count)


@recipe(0.8, "")
def middle_binades(source: Source, count: int) -> Array:
    return _binades(source, count, 0, source.precision + 2) * _signs(source, count)


@recipe(0.3, "", extreme=True)
def large_binades(source: Source, count: int) -> Array:
    return _binades(source, count, source.precision, source.format.max_exponent + 1) * _signs(source, count)


@recipe(0.2, "", extreme=True)
def barely_normal(source: Source, count: int) -> Array:
    """Halving one of these gives a subnormal."""
    return _spaced(source, count, 1, 4) * source.format.smallest_normal * _signs(source, count)


@recipe(0.9, "")
def right_tail(source: Source, count: int) -> Array:
    """Where a function that saturates comes within an ulp of its limit, in any dtype."""
    return 2 + _spaced(source, count, 0, 6.2) ** 2


@recipe(0.9, "")
def left_tail(source: Source, count: int) -> Array:
    return np.asarray(-right_tail(source, count))


@recipe(0.6, "", extreme=True)
def far_tails(source: Source, count: int) -> Array:
    reach = -math.log(source.format.smallest) + 8
    return _spaced(source, count, reach / 3, reach) * _signs(source, count)


@recipe(0.5, "", extreme=True)
def log_of_largest(source: Source, count: int) -> Array:
    """exp overflows here, and half of it does so a little later."""
    return (math.log(source.largest) + _spaced(source, count, -1, 1)) * _signs(source, count)


@recipe(0.5, "", extreme=True)
def exponent_limits(source: Source, count: int) -> Array:
    top = source.format.max_exponent
    return source.among(count, top + 1, 1 - top, 2 - top - source.precision) + source.whole(count, -8, 8) / 4


@recipe(0.9, "")
def whole_numbers(source: Source, count: int) -> Array:
    return np.floor(_spaced(source, count, -32, 64))


@recipe(0.9, "")
def powers_of_two(source: Source, count: int) -> Array:
    return np.ldexp(1.0, np.frexp(_binades(source, count, -32, 32))[1] - 1)


@recipe(0.9, "")
def powers_of_ten(source: Source, count: int) -> Array:
    most = min(len(str(int(source.largest))) - 1, 22)
    return source.among(count, *(float(f"1e{exponent}") for exponent in range(-4, most + 1)))


@recipe(0.8, "")
def perfect_powers(source: Source, count: int) -> Array:
    roots = source.whole(count, 1, min(2 ** (source.precision // 3), 1000))
    return roots * roots * np.where(source.uniform(count) < 0.5, roots, 1)


@recipe(0.7, "")
def half_integers(source: Source, count: int) -> Array:
    return (np.floor(_binades(source, count, 0, source.precision - 1)) + 0.5) * _signs(source, count)


@recipe(0.7, "")
def quarter_turns(source: Source, count: int) -> Array:
    turns = np.floor(_binades(source, count, 0, source.precision // 2 + 3))
    return turns * (math.pi / 2) * _signs(source, count)


@recipe(0.8, "")
def inside_one(source: Source, count: int) -> Array:
    return (1 - _binades(source, count, -source.precision, -3)) * _signs(source, count)


@recipe(0.8, "")
def outside_one(source: Source, count: int) -> Array:
    return (1 + _binades(source, count, 1 - source.precision, -3)) * _signs(source, count)


@recipe(0.8, "")
def around_half(source: Source, count: int) -> Array:
    return _beside(source, count, 0.5)


def _kinks(source: Source) -> list[float]:
    bounds = (source.params.get(name, 1.0) for name in ("min_val", "max_val"))
    return [1.0, -1.0, 3.0, -3.0, *(bound for bound in bounds if math.isfinite(bound))]


@recipe(0.7, "")
def on_kinks(source: Source, count: int) -> Array:
    return source.among(count, 0.0, -0.0, *_kinks(source))


@recipe(0.7, "")
def beside_kinks(source: Source, count: int) -> Array:
    return _beside(source, count, *_kinks(source))


@recipe(0.8, "")
def gamma_zeros(source: Source, count: int) -> Array:
    return _beside(source, count, *_GAMMA_ZEROS[:2], _DIGAMMA_ZEROS[0])


@recipe(0.5, "")
def negative_gamma_zeros(source: Source, count: int) -> Array:
    return _beside(source, count, *_GAMMA_ZEROS[2:], *_DIGAMMA_ZEROS[1:])


@recipe(0.5, "")
def beside_gamma_poles(source: Source, count: int) -> Array:
    poles = -np.floor(_binades(source, count, 0, source.precision // 3))
    return source.nudged(
        poles, np.floor(_binades(source, count, 0, source.precision // 2)) * _signs(source, count)
    )


@recipe(0.5, "")
def domain_edges(source: Source, count: int) -> Array:
    return source.among(count, 0.0, -0.0, 1.0, -1.0)


@recipe(0.4, "")
def beyond_domains(source: Source, count: int) -> Array:
    return source.among(count, -0.3, -1.5, 2.5, -1000.5)


@recipe(0.4, "")
def infinities(source: Source, count: int) -> Array:
    return _signs(source, count) * np.inf


@recipe(0.3, "")
def nans(source: Source, count: int) -> Array:
    return source.among(count, np.nan, -np.nan)


@recipe(0.4, "")
def axes_and_horizons(source: Source, count: int) -> Array:
    """For two operands, whose special cases come in pairs."""
    return source.among(count, 0.0, -0.0, 2.0, -2.0, np.inf, -np.inf)


_ON_PURPOSE = (domain_edges, beyond_domains, infinities, axes_and_horizons)


def _folded(source: Source, shape: Shape, fold: Callable[[Array], Array]) -> Array:
    """Most recipes know nothing of domains, and would mostly test that NaN comes out."""
    values = source.values(shape)
    if source.recipe.fill in _ON_PURPOSE or not source.is_float:
        return values
    with np.errstate(all="ignore"):
        return source.stored(np.asarray(fold(values.astype(np.float64))), shape)


def _inverted_beyond_one(x: Array) -> Array:
    return np.where(abs(x) > 1, 1 / x, x)


@role
def _from_zero(source: Source, shape: Shape) -> Array:
    return _folded(source, shape, np.abs)


@role
def _from_minus_one(source: Source, shape: Shape) -> Array:
    return _folded(source, shape, lambda x: np.where(x < -1, -x, x))


@role
def _from_one(source: Source, shape: Shape) -> Array:
    return _folded(source, shape, lambda x: abs(x) + (abs(x) < 1))


@role
def _within_one(source: Source, shape: Shape) -> Array:
    return _folded(source, shape, _inverted_beyond_one)


@role
def _zero_to_one(source: Source, shape: Shape) -> Array:
    return _folded(source, shape, lambda x: abs(_inverted_beyond_one(x)))


EVERYWHERE = (
    "near_zero",
    "small_binades",
    "middle_binades",
    "large_binades",
    "barely_normal",
    "infinities",
    "nans",
)
TAILS = ("right_tail", "left_tail", "far_tails", "log_of_largest")
EDGES = ("inside_one", "outside_one", "domain_edges", "beyond_domains")
KINKS = ("on_kinks", "beside_kinks")
GAMMA = ("gamma_zeros", "negative_gamma_zeros", "beside_gamma_poles", "whole_numbers", "half_integers")
