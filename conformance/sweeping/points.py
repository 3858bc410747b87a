"""The inputs of a sweep: all of them, a stratified sample, or the neighbours of some."""

from __future__ import annotations

from itertools import product

import numpy as np

from conformance.references.formats import FORMATS, Array, DType
from conformance.sweeping.functions import Function, Points

BATCH = 2**17  # points of a sample in one call
ORDINARY_BINADES = 8  # on either side of 1
_STRATA_BITS = 16


def bits_of(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def total_bits(function: Function) -> int:
    return 8 * function.dtype.itemsize * len(function.swept)


def every(function: Function) -> Points:
    """Each bit pattern, NaNs too, or each pair of them."""
    dtype, inputs = function.dtype, len(function.swept)
    patterns = np.indices([256**dtype.itemsize] * inputs, f"u{dtype.itemsize}")
    return patterns.reshape(inputs, -1).view(dtype)


def _across_patterns(dtype: DType, random: np.random.Generator) -> Array:
    """One from each of 2¹⁶ equal runs of bit patterns, so that every binade gets as many."""
    strata = np.arange(2**_STRATA_BITS, dtype=np.uint64) << np.uint64(64 - _STRATA_BITS)
    words = strata | random.integers(2 ** (64 - _STRATA_BITS), size=strata.size, dtype=np.uint64)
    return (words >> np.uint64(64 - 8 * dtype.itemsize)).astype(f"u{dtype.itemsize}").view(dtype)


def _ordinary(dtype: DType, count: int, random: np.random.Generator) -> Array:
    binades = (np.arange(count) % (2 * ORDINARY_BINADES)) - ORDINARY_BINADES
    return np.ldexp(random.uniform(1, 2, count) * random.choice([-1, 1], count), binades).astype(dtype)


def _edges(function: Function) -> Points:
    stored = FORMATS[function.dtype]
    sizes = [0, stored.smallest, stored.smallest_normal, 0.5, 1, 2, stored.largest, np.inf]
    values = [*sizes, *(-float(size) for size in sizes), np.nan]
    return np.array(list(product(values, repeat=len(function.swept)))).T.astype(function.dtype)


def _nudged(values: Array, reach: int, random: np.random.Generator) -> Array:
    """By up to `reach` bit patterns."""
    bits = bits_of(values)
    return (bits + random.integers(-reach, reach + 1, bits.shape).astype(bits.dtype)).view(values.dtype)


def stratified(function: Function, random: np.random.Generator) -> Points:
    """Half cover the whole format, and half the sizes that programs mostly meet. Inputs pair at random."""
    dtype, half = function.dtype, BATCH // 2
    wide = np.stack([random.permutation(_across_patterns(dtype, random)) for _ in function.swept])
    ordinary = np.stack([random.permutation(_ordinary(dtype, half, random)) for _ in function.swept])
    if len(function.swept) > 1:  # chance would give neither operands that cancel nor whole exponents
        eighth = half // 8
        signs = random.choice([-1, 1], eighth).astype(dtype)
        for part in (wide, ordinary):
            part[1, :eighth] = _nudged(part[0, :eighth] * signs, 4, random)
        ordinary[1, eighth : 2 * eighth] = np.rint(ordinary[1, eighth : 2 * eighth].astype(np.float64))
    edges = _edges(function)
    ordinary[:, -edges.shape[1] :] = edges
    return np.concatenate([wide, ordinary], axis=1)


def around(centres: Points, each: int, reach: int, random: np.random.Generator) -> Points:
    return _nudged(np.repeat(centres, each, axis=1), reach, random)
