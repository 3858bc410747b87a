"""Value recipes: the kinds of data that expose faults, derived from the dtype and filled in bulk.

Values come from raw PCG64 bits by exactly specified arithmetic, so a seed gives the same arrays on
every platform and NumPy version. Changing what a recipe makes must raise VERSION.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, TypeVar

import numpy as np

from conformance.references.ball import Shape
from conformance.references.formats import FORMATS, Array, DType

VERSION = 3

T = TypeVar("T")


class Recipe(NamedTuple):
    fill: Callable[[Source, int], Array]
    ordinariness: float  # how likely such values are in practice, which ranks findings
    kinds: str  # "f" for floats, "i" for integers; after a "+", or if empty, only for operators that name it
    extreme: bool  # its squares leave the dtype's range, which in float64 only Arb can follow


RECIPES: dict[str, Recipe] = {}
ROLES: dict[str, Callable[[Source, Shape], Array]] = {}  # how each kind of operand is filled


def recipe(ordinariness: float, kinds: str = "f", *, extreme: bool = False) -> Callable[[Any], Any]:
    def register(fill: Callable[[Source, int], Array]) -> Any:
        assert fill.__name__ not in RECIPES, f"Two recipes are named {fill.__name__}."
        RECIPES[fill.__name__] = Recipe(fill, ordinariness, kinds, extreme)
        return fill

    return register


def recipes_for(own: Sequence[str], is_float: bool) -> list[str]:
    """Those that every operator gets, and then an operator's own."""
    kind = "f" if is_float else "i"
    common = [name for name, each in RECIPES.items() if kind in each.kinds and "+" not in each.kinds]
    return common + [name for name in own if kind in (RECIPES[name].kinds or "f")]


def role(fill: Callable[[Source, Shape], Array]) -> Callable[[Source, Shape], Array]:
    name = fill.__name__.removeprefix("_")
    assert name not in ROLES, f"Two roles are named {name}."
    ROLES[name] = fill
    return fill


class Source:
    """The random bits of one value set."""

    def __init__(
        self, seed: tuple[int, ...], dtype: DType, chosen: Recipe, params: Mapping[str, Any] | None = None
    ) -> None:
        self._bits = np.random.PCG64(seed)
        self.recipe, self.params = chosen, params or {}
        self.first: Array | None = None
        self.arrays: dict[str, Any] = {}  # the operands that are filled so far
        self._use(dtype)

    def in_dtype(self, dtype: DType) -> Source:
        """For an operand with a dtype of its own. It draws on the same bits."""
        other = copy(self)
        other._use(dtype)
        if self.is_float != other.is_float and ("f" if other.is_float else "i") not in self.recipe.kinds:
            other.recipe = RECIPES["small_integers"]
        return other

    def _use(self, dtype: DType) -> None:
        self.dtype = dtype
        if dtype.kind == "b":
            self.precision, self.largest = 1, 1.0
        elif self.is_float:
            self.format = FORMATS[dtype]
            self.precision, self.largest = self.format.precision, self.format.largest
        else:
            self.precision, self.largest = np.iinfo(dtype).max.bit_length(), float(np.iinfo(dtype).max)

    @property
    def is_float(self) -> bool:
        return self.dtype in FORMATS

    def raw(self, count: int) -> Array:
        return self._bits.random_raw(count)

    def uniform(self, count: int) -> Array:
        return (self.raw(count) >> np.uint64(11)) * 2.0**-53

    def bell(self, count: int) -> Array:
        """Centred, with a spread near 1, and every digit in use at every magnitude."""
        a, b, c = self.uniform(3 * count).reshape(3, count)
        return np.asarray((a - b) * (1.1 + 3.3 * c * c))

    def whole(self, count: int, low: int, high: int) -> Array:
        return np.floor(self.uniform(count) * (high + 1 - low)) + low

    def integer(self, low: int, high: int) -> int:
        return low + int(self._bits.random_raw()) % (max(high, low) + 1 - low)

    def pick(self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def among(self, count: int, *options: float) -> Array:
        return np.array(options)[self.raw(count) % np.uint64(len(options))]

    def place(self, count: int) -> slice:
        """One position: the first, the last or any."""
        position = self.pick(0, count - 1, self.integer(0, count - 1))
        return slice(position, position + 1)

    def stored(self, values: Array, shape: Shape, dtype: DType | None = None) -> Array:
        dtype = dtype or self.dtype
        if dtype.kind in "iu" and values.dtype.kind == "f":
            limits = np.iinfo(dtype)
            values = np.clip(np.rint(values), limits.min, np.nextafter(float(limits.max + 1), 0))
        with np.errstate(over="ignore"):
            return values.astype(dtype).reshape(shape)

    def nudged(self, values: Array, steps: Array) -> Array:
        """Non-zero values, moved by that many representable numbers."""
        bits = self.stored(values, values.shape).view(f"i{self.dtype.itemsize}")
        return (bits + (steps * (values != 0)).astype(bits.dtype)).view(self.dtype)

    def values(self, shape: Shape) -> Array:
        with np.errstate(over="ignore"):
            values = self.stored(self.recipe.fill(self, math.prod(shape)), shape)
        self.first = values if self.first is None else self.first
        return values

    def cotangent(self, shape: Shape, dtype: DType) -> Array:
        count = math.prod(shape)
        kind = self.pick("ones", "dense", "dense", "dense", "dense", "dense", "sparse", "last")
        values = np.ones(count) if kind == "ones" else self.bell(count)
        if kind in ("sparse", "last"):  # as when only some results are used
            values[:-1] *= self.uniform(count)[:-1] < (0.4 if kind == "sparse" else 0)
        return self.stored(values, shape, dtype)


@recipe(1.0)
def ordinary(source: Source, count: int) -> Array:
    return source.bell(count)


@recipe(1.0)
def positive(source: Source, count: int) -> Array:
    return source.uniform(count) * source.pick(1.0, 10.0, 100.0)


@recipe(1.0, "fi")
def pixels(source: Source, count: int) -> Array:
    return source.whole(count, 0, 255)


@recipe(1.0, "fi")
def small_integers(source: Source, count: int) -> Array:
    return source.whole(count, -4, 4) * source.pick(1, 1, 5, 25)


@recipe(0.9, "fi")
def ramp(source: Source, count: int) -> Array:
    return (
        np.arange(count) % min(source.largest, 2.0**40) * (source.pick(1.0, 0.1) if source.is_float else 1.0)
    )


@recipe(0.85, "fi")
def constant(source: Source, count: int) -> Array:
    return np.full(count, source.pick(0.1, 1.0, 253.0, 1000.0, 0.7, 100 * source.uniform(1)[0]))


@recipe(0.8, "fi")
def offset(source: Source, count: int) -> Array:
    """A spread of about 1, around an offset that uses up a quarter to a half of the digits."""
    return source.bell(count) + 1.37 * 2.0 ** source.integer(source.precision // 4, source.precision // 2)


@recipe(0.6, "fi")
def large_offset(source: Source, count: int) -> Array:
    digits = source.integer(source.precision // 2, source.precision - 3)
    return source.whole(count, 0, 4) + source.pick(1, -1) * np.floor(1.22 * 2.0**digits)


@recipe(0.8)
def near_epsilon(source: Source, count: int) -> Array:
    """A variance, or a norm, of the size of the usual epsilons."""
    return source.bell(count) * source.pick(1e-2, 3e-3, 1e-3, 1e-4)


@recipe(0.5)
def below_epsilon(source: Source, count: int) -> Array:
    return source.bell(count) * source.pick(1e-6, 1e-8, 3e-9, 1e-12)


@recipe(0.8, "fi")
def spike(source: Source, count: int) -> Array:
    values = source.bell(count)
    values[source.place(count)] = source.pick(1, -1) * 2.0 ** source.integer(5, source.precision)
    return values


@recipe(0.8, "fi")
def sparse(source: Source, count: int) -> Array:
    return np.where(source.uniform(count) < 0.7, 0.0, 3 * source.bell(count))


@recipe(0.7, "fi")
def zeros(source: Source, count: int) -> Array:
    return source.among(count, 0.0, -0.0)


@recipe(0.8)
def ties(source: Source, count: int) -> Array:
    """Exactly halfway between two integers, tenths, hundredths, tens or hundreds."""
    return (2 * source.whole(count, -8, 7) + 1) * source.among(count, 0.5, 0.5, 0.5, 0.25, 0.125, 5.0, 50.0)


@recipe(0.5)
def beside_ties(source: Source, count: int) -> Array:
    halves = source.among(count, 0.5, -0.5, 1.5, 2.5, -3.5, 2.0 ** (source.precision - 1), 0.15, 2.675)
    return source.nudged(halves, source.whole(count, -1, 1))


@recipe(0.4)
def adjacent(source: Source, count: int) -> Array:
    base = source.pick(1.0, 0.1, 1000.0, 2.0**source.precision)
    return source.nudged(np.full(count, base), source.whole(count, 0, source.pick(1, 2, 7)))


@recipe(0.6, "fi")
def halves(source: Source, count: int) -> Array:
    """Partial sums grow and then cancel."""
    return np.where(np.arange(count) < count // 2, 1, -1) * source.pick(2.0, 0.1, 300.0)


@recipe(0.5)
def wide(source: Source, count: int) -> Array:
    reach = min(source.format.max_exponent // 4, 40)
    return np.ldexp(source.bell(count), source.whole(count, -reach, reach).astype(np.int32))


@recipe(0.3, extreme=True)
def root_of_largest(source: Source, count: int) -> Array:
    return source.bell(count) * math.sqrt(source.largest) * source.pick(0.25, 1.2, 8.0)


@recipe(0.3, extreme=True)
def root_of_smallest(source: Source, count: int) -> Array:
    return (
        source.bell(count)
        * math.sqrt(source.format.smallest_normal)
        * source.pick(2.0, 0.3, 2.0**-source.precision)
    )


@recipe(0.2, "fi", extreme=True)
def largest(source: Source, count: int) -> Array:
    shares = source.pick((0.6,), (1.0, 0.5, 0.6), (1.0, -1.0, 0.5, -0.6))
    return source.among(count, *shares) * source.largest


@recipe(0.15, extreme=True)
def subnormal(source: Source, count: int) -> Array:
    return (
        source.bell(count) * source.format.smallest_normal * source.pick(4.0, 0.25, 64 * source.format.unit)
    )


@recipe(0.5)
def one_nan(source: Source, count: int) -> Array:
    values = source.bell(count)
    values[source.place(count)] = np.nan
    return values


@recipe(0.4)
def infinite(source: Source, count: int) -> Array:
    values = source.bell(count)
    for _ in range(source.pick(1, 1, 2)):
        values[source.place(count)] = source.pick(np.inf, -np.inf)
    return values


@recipe(0.4, "i")
def any_bits(source: Source, count: int) -> Array:
    return source.raw(count).astype(source.dtype)


@recipe(0.85, "")
def fraction(source: Source, count: int) -> Array:
    """A constant whose partial sums all round, which drifts most. Long float cases ask for it by name."""
    return np.full(count, source.pick(0.1, 0.7))


@role
def _values(source: Source, shape: Shape) -> Array:
    return source.values(shape)


@role
def _partner(source: Source, shape: Shape) -> Array:
    """A second operand: of the same kind as the first, a copy of it, or ordinary."""
    kind = source.integer(0, 3)
    if kind == 0 and source.first is not None and source.first.size:
        return source.stored(np.resize(source.first, shape), shape)
    return source.stored(3 * source.bell(math.prod(shape)), shape) if kind == 1 else source.values(shape)


@role
def _weights(source: Source, shape: Shape) -> Array:
    count = math.prod(shape)
    kind = source.integer(0, 9)
    if kind < 2:
        return source.values(shape)
    values = source.whole(count, -1 if kind == 2 else 0, 3) if kind < 5 else source.uniform(count) * 4 + 0.5
    return source.stored(values, shape)


@role
def _centres(source: Source, shape: Shape) -> Array:
    """A supplied mean: zero, or a value of the data."""
    if source.first is None or not source.first.size or source.integer(0, 2) == 0:
        return np.zeros(shape, source.dtype)
    return np.resize(source.first, shape)


@role
def _spreads(source: Source, shape: Shape) -> Array:
    count = math.prod(shape)
    values = source.pick(
        source.among(count, 1.0, 2.0), source.among(count, 0.0, 3.0, -2.0), source.uniform(count) * 60 + 0.01
    )
    return source.stored(values, shape)
