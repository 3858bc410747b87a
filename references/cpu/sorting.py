"""Our own sort, so that the reference owes nothing to the libraries whose sorts it judges."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit

from conformance.references.cpu.jobs import thread_count
from conformance.references.formats import FORMATS, Array

_INSERTION = 48  # rows up to this length are sorted by insertion
_THREADED = 2**16


@njit(cache=True, inline="always")
def _key(bits: int, sign: int, infinity: int) -> int:
    """An unsigned integer that orders as the value does. `infinity` is zero for integer dtypes."""
    word = np.uint64(bits)
    if infinity == 0:
        return word ^ sign  # type: ignore[return-value]
    size = word & (sign - np.uint64(1))
    if size > infinity:  # every NaN is last
        return sign + infinity + np.uint64(1)  # type: ignore[return-value]
    return sign - size if word & sign else sign + size  # type: ignore[return-value]


@njit(cache=True, nogil=True)
def _sort_rows(rows: Array, sign: int, infinity: int) -> None:
    """Stable and in place: least significant digit first, skipping digits that all keys share."""
    length, digits = rows.shape[1], rows.itemsize
    spare, counts = np.empty(length, rows.dtype), np.empty((digits, 256), np.int64)
    for row in rows:
        if length <= _INSERTION:
            for end in range(1, length):
                moving, at = row[end], end
                while at and _key(row[at - 1], sign, infinity) > _key(moving, sign, infinity):
                    row[at] = row[at - 1]
                    at -= 1
                row[at] = moving
            continue
        counts.fill(0)
        for at in range(length):
            key = _key(row[at], sign, infinity)
            for digit in range(digits):
                counts[digit, np.uint8(key >> np.uint64(8 * digit))] += 1
        source, target, in_spare = row, spare, False
        for digit in range(digits):
            places, shift = counts[digit], np.uint64(8 * digit)
            if places[np.uint8(_key(source[0], sign, infinity) >> shift)] == length:
                continue
            start = 0
            for bucket in range(256):
                places[bucket], start = start, start + places[bucket]
            for at in range(length):
                byte = np.uint8(_key(source[at], sign, infinity) >> shift)
                target[np.uint64(places[byte])] = source[at]
                places[byte] += 1
            source, target, in_spare = target, source, not in_spare
        if in_spare:
            for at in range(length):
                row[at] = spare[at]


@njit(cache=True, nogil=True)
def _rank_rows(rows: Array, ordered: Array, ranks: Array, sign: int, infinity: int) -> None:
    length = rows.shape[1]
    taken = np.empty(length, np.int64)
    for row in range(len(rows)):
        taken.fill(0)
        for at in range(length):
            key, low, span = _key(rows[row, at], sign, infinity), 0, length
            while span > 1:
                half = span // 2
                low += half * (_key(ordered[row, low + half - 1], sign, infinity) < key)
                span -= half
            ranks[row, at] = low + taken[low]
            taken[low] += 1


def _on_rows(function: Callable[..., None], like: Array, *tables: Array) -> None:
    dtype = like.dtype
    sign = np.uint64(0 if dtype.kind == "u" else 1 << (8 * dtype.itemsize - 1))
    infinity = np.uint64(np.array(np.inf, dtype).view(f"u{dtype.itemsize}") if dtype in FORMATS else 0)
    if like.size < _THREADED:
        function(*tables, sign, infinity)
        return
    threads = thread_count()
    with ThreadPoolExecutor(threads) as pool:
        pieces = (np.array_split(table, threads) for table in tables)
        list(pool.map(lambda *piece: function(*piece, sign, infinity), *pieces))


def _rows(x: Array) -> Array:
    return x.view(f"u{x.itemsize}").reshape(-1, x.shape[-1])


def order(x: Array, axis: int, gives: str) -> Array:
    """The sorted values, or each element's place among them."""
    moved = np.moveaxis(x, axis, -1)
    result = values = moved.copy(order="C")
    if gives == "ranks":
        result = np.empty(values.shape, np.int64)
    if x.size:
        _on_rows(_sort_rows, x, _rows(values))
        if gives == "ranks":
            _on_rows(
                _rank_rows, x, _rows(moved.copy(order="C")), _rows(values), result.reshape(-1, x.shape[axis])
            )
    return np.moveaxis(result, -1, axis)
