"""Our own sort, so that the reference owes nothing to the libraries whose sorts it judges."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numba import njit

from conformance.references.cpu.threads import on_all_cores
from conformance.references.formats import FORMATS, Array

_SHORT = 40  # rows up to this length are sorted by counting the smaller keys
_TASK = 2**16  # elements


@njit(cache=True, inline="always")
def _to_keys(row: Array, sign: int, infinity: int) -> None:
    """Unsigned integers that order as the values do, with every NaN last. `infinity` is 0 for integers."""
    for at in range(len(row)):
        word = np.uint64(row[at])
        size = word & (sign - np.uint64(1))
        is_negative = infinity and word & sign and size <= infinity
        row[at] = ~word if is_negative else word | sign if infinity else word ^ sign


@njit(cache=True, inline="always")
def _from_keys(row: Array, sign: int, infinity: int) -> None:
    for at in range(len(row)):
        key = np.uint64(row[at])
        row[at] = ~key if infinity and not key & sign else key ^ sign


@njit(cache=True, inline="always")
def _sort_keys(row: Array, spare: Array, counts: Array) -> None:
    """Least significant byte first, skipping bytes that all keys share."""
    length = len(row)
    source, target, in_spare = row, spare, False
    if length <= _SHORT:
        for at in range(length):
            place = 0
            for other in range(length):
                place += (row[other] < row[at]) | ((row[other] == row[at]) & (other < at))
            spare[np.uint64(place)] = row[at]
        in_spare = True
    else:
        counts.fill(0)
        for at in range(length):
            for digit in range(row.itemsize):
                counts[digit, np.uint8(np.uint64(row[at]) >> np.uint64(8 * digit))] += 1
        for digit in range(row.itemsize):
            places, shift = counts[digit], np.uint64(8 * digit)
            if places[np.uint8(np.uint64(source[0]) >> shift)] == length:
                continue
            start = np.uint64(0)
            for bucket in range(256):
                places[bucket], start = start, start + places[bucket]
            for at in range(length):
                key = source[at]
                byte = np.uint8(np.uint64(key) >> shift)
                place = places[byte]
                target[place], places[byte] = key, place + np.uint64(1)
            source, target, in_spare = target, source, not in_spare
    for at in range(length if in_spare else 0):
        row[at] = spare[at]


@njit(cache=True, nogil=True)
def _sort_rows(rows: Array, sign: int, infinity: int) -> None:
    spare, counts = np.empty(rows.shape[1], rows.dtype), np.empty((rows.itemsize, 256), np.uint64)
    for row in rows:
        _to_keys(row, sign, infinity)
        _sort_keys(row, spare, counts)
        _from_keys(row, sign, infinity)


@njit(cache=True, nogil=True)
def _rank_rows(rows: Array, ordered: Array, ranks: Array, sign: int, infinity: int) -> None:
    length = rows.shape[1]
    taken = np.empty(length, np.int64)
    for row in range(len(rows)):
        _to_keys(rows[row], sign, infinity)
        _to_keys(ordered[row], sign, infinity)
        taken.fill(0)
        for at in range(length):
            low, span = 0, length
            while span > 1:
                half = span // 2
                low += half * (ordered[row, low + half - 1] < rows[row, at])
                span -= half
            ranks[row, at] = low + taken[low]
            taken[low] += 1


def _on_rows(function: Callable[..., None], like: Array, *tables: Array) -> None:
    dtype, length = like.dtype, like.shape[-1]
    bits = f"u{dtype.itemsize}"
    sign = np.uint64(0 if dtype.kind == "u" else 1 << (8 * dtype.itemsize - 1))
    infinity = np.uint64(np.array(np.inf, dtype).view(bits) if dtype in FORMATS else 0)
    rows = [table.view(f"u{table.itemsize}").reshape(-1, length) for table in tables]
    step = max(_TASK // length, 1)
    starts = range(0, like.size // length, step)
    on_all_cores(
        lambda start: function(*(each[start : start + step] for each in rows), sign, infinity), starts
    )


def order(x: Array, axis: int, gives: str) -> Array:
    moved = np.moveaxis(x, axis, -1)
    result = values = moved.copy(order="C")
    if gives == "ranks":
        result = np.empty(values.shape, np.int64)
        if x.dtype in FORMATS:  # zeros are equal whatever their sign, and so are NaNs
            values[values == 0], values[np.isnan(values)] = 0, np.nan
        moved = values.copy()
    if x.size:
        _on_rows(_sort_rows, values, values)
        if gives == "ranks":
            _on_rows(_rank_rows, values, moved, values, result)
    return np.moveaxis(result, -1, axis)


def sorter(x: Array, axis: int, gives: str, out: Array) -> Callable[[], object]:
    return lambda: np.copyto(out, order(x, axis, gives))
